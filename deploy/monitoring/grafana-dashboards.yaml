apiVersion: 1
providers:
  - { name: atlas-router, options: { path: /etc/grafana/dashboards } }
