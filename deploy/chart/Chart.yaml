apiVersion: v2
name: atlas-router
description: Answers each query with the model and tool that are worth their price for it
version: 0.1.0
appVersion: 0.1.0
