# promtool test rules alerts.test.yaml
# Each series has the labels that one way of scraping gives it. The tests hold these to the chart and to prometheus.yaml.
rule_files: [alerts.yaml]
tests:
  - name: Compose
    interval: 1m
    input_series:
      - { series: 'up{job="atlas-router",instance="router:8080"}', values: 1x9 0x9 }
    alert_rule_test:
      - { eval_time: 9m, alertname: AtlasRouterDown }
      - { eval_time: 9m, alertname: AtlasRouterAbsent }
      - eval_time: 15m
        alertname: AtlasRouterDown
        exp_alerts:
          - exp_labels: { job: atlas-router, instance: "router:8080" }
            exp_annotations: &down { summary: A replica cannot be scraped. }

  - name: The chart's PodMonitor
    interval: 1m
    input_series:
      - { series: 'up{job="atlas-router",namespace="llm",pod="a"}', values: 1x19 }
      - { series: 'up{job="atlas-router",namespace="llm",pod="b"}', values: 1x9 0x9 }
    alert_rule_test:
      - eval_time: 15m
        alertname: AtlasRouterDown
        exp_alerts:
          - exp_labels: { job: atlas-router, namespace: llm, pod: b }
            exp_annotations: *down

  - name: The chart's pod annotations
    interval: 1m
    input_series:
      - series: 'up{job="kubernetes-pods",app_kubernetes_io_name="atlas-router",app_kubernetes_io_instance="prod",app_kubernetes_io_component="server"}'
        values: 1x9 0x9 stale
      - { series: 'up{job="kubernetes-pods",app_kubernetes_io_name="other"}', values: 0x30 }
    alert_rule_test:
      - { eval_time: 9m, alertname: AtlasRouterDown }
      - { eval_time: 9m, alertname: AtlasRouterAbsent }
      - eval_time: 15m
        alertname: AtlasRouterDown
        exp_alerts:
          - exp_labels:
              job: kubernetes-pods
              app_kubernetes_io_name: atlas-router
              app_kubernetes_io_instance: prod
              app_kubernetes_io_component: server
            exp_annotations: *down
      - eval_time: 30m
        alertname: AtlasRouterAbsent
        exp_alerts:
          - exp_annotations: { summary: "Prometheus finds no replica. None runs, or its labels do not match these rules." }
