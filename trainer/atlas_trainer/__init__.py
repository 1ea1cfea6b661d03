"""Trains a language model to plan for atlas-router, or to use one of its tools."""
