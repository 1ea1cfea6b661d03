groups:
  - name: atlas-router
    rules:
      # Compose and the chart's PodMonitor name the job. Scraping by annotation puts all of a cluster's pods in one job,
      # and copies their labels.
      - alert: AtlasRouterDown
        expr: (up{job="atlas-router"} or up{app_kubernetes_io_name="atlas-router"}) == 0
        for: 2m
        annotations:
          summary: A replica cannot be scraped.
      # A pod that is gone has no `up` at all.
      - alert: AtlasRouterAbsent
        expr: absent(up{job="atlas-router"} or up{app_kubernetes_io_name="atlas-router"})
        for: 5m
        annotations:
          summary: Prometheus finds no replica. None runs, or its labels do not match these rules.
      - alert: AtlasRouterErrors
        expr: >-
          sum(rate(atlas_errors_total{cause=~"unavailable|overloaded|deadline_exceeded|internal"}[5m]))
          > 0.01 * (sum(rate(atlas_requests_total[5m])) or vector(0))
        for: 5m
        annotations:
          summary: Over 1% of requests fail, time out or are shed.
      - alert: AtlasRouterBilling
        expr: sum by (pair) (atlas_call_failures_total{cause=~"billing|denied"} - (atlas_call_failures_total offset 10m or 0 * atlas_call_failures_total)) > 0
        annotations:
          summary: "The upstream of {{ $labels.pair }} refuses its key, or is out of credit."
      - alert: AtlasRouterBudgetSpent
        expr: sum by (tenant) (rate(atlas_errors_total{cause="budget_spent"}[10m])) > 0
        annotations:
          summary: "{{ $labels.tenant }} has spent its monthly budget."
      - alert: AtlasRouterDrift
        expr: sum(rate(atlas_novel_requests_total[6h])) > 0.2 * sum(rate(atlas_requests_total[6h]))
        for: 1h
        annotations:
          summary: Over 20% of queries are unfamiliar. Export them, collect, and profile again.
      - alert: AtlasRouterDatabaseDown
        expr: atlas_database_up == 0
        for: 2m
        annotations:
          summary: Routing goes on, but spend is held in memory and tenants cannot change.
      # With fewer tasks in the control group, or a smaller gap, chance could do this.
      - alert: AtlasRouterCostsMoreThanControl
        expr: >-
          sum by (tenant) (increase(atlas_task_dollars{group="routed"}[1d])) / sum by (tenant) (increase(atlas_tasks_total{group="routed"}[1d]))
          > 1.2 * sum by (tenant) (increase(atlas_task_dollars{group="control"}[1d])) / sum by (tenant) (increase(atlas_tasks_total{group="control"}[1d]))
          and sum by (tenant) (increase(atlas_tasks_total{group="control"}[1d])) > 200
        for: 1h
        annotations:
          summary: "A routed task of {{ $labels.tenant }} costs a fifth more than one of its control group. Run compare."
      - alert: AtlasRouterTasksStuck
        expr: sum(increase(atlas_stuck_tasks_total[1h])) > 5 + 0.1 * sum(increase(atlas_tasks_total{kind="agent"}[1h]))
        annotations:
          summary: Over a tenth of agents' tasks get stuck, and are moved to another model.
      - alert: AtlasRouterTasksNotRecorded
        expr: sum(increase(atlas_steps_not_recorded_total[10m])) > 0
        annotations:
          summary: The database is too far behind, so compare and learn are missing tasks.
