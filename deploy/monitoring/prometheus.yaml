global:
  scrape_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: atlas-router
    static_configs:
      - targets: ["router:9464"]
