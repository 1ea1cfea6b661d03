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

  - name: Tasks
    interval: 1m
    input_series:
      - { series: 'atlas_tasks_total{tenant="worse",group="control",kind="agent"}', values: 0+5x180 }
      - { series: 'atlas_task_dollars{tenant="worse",group="control",kind="agent"}', values: 0+5x180 }
      - { series: 'atlas_tasks_total{tenant="worse",group="routed",kind="agent"}', values: 0+10x180 }
      - { series: 'atlas_task_dollars{tenant="worse",group="routed",kind="agent"}', values: 0+15x180 }
      - { series: 'atlas_tasks_total{tenant="better",group="control",kind="agent"}', values: 0+5x180 }
      - { series: 'atlas_task_dollars{tenant="better",group="control",kind="agent"}', values: 0+5x180 }
      - { series: 'atlas_tasks_total{tenant="better",group="routed",kind="agent"}', values: 0+50x180 }
      - { series: 'atlas_task_dollars{tenant="better",group="routed",kind="agent"}', values: 0+20x180 }
      - { series: atlas_stuck_tasks_total, values: 0+1x99 100+20x80 }
      - { series: atlas_steps_not_recorded_total, values: 0x169 1+1x10 }
    alert_rule_test:
      - { eval_time: 90m, alertname: AtlasRouterCostsMoreThanControl }
      - { eval_time: 90m, alertname: AtlasRouterTasksStuck }
      - { eval_time: 90m, alertname: AtlasRouterTasksNotRecorded }
      - eval_time: 3h
        alertname: AtlasRouterCostsMoreThanControl
        exp_alerts:
          - exp_labels: { tenant: worse }
            exp_annotations: { summary: A routed task of worse costs a fifth more than one of its control group. Run compare. }
      - eval_time: 3h
        alertname: AtlasRouterTasksStuck
        exp_alerts:
          - exp_annotations: { summary: "Over a tenth of agents' tasks get stuck, and are moved to another model." }
      - eval_time: 3h
        alertname: AtlasRouterTasksNotRecorded
        exp_alerts:
          - exp_annotations: { summary: "The database is too far behind, so compare and learn are missing tasks." }
