# Alert rules for a scrape job named router2g. docs/reference.md describes the series.
# The thresholds are starting points: fit them to your traffic.
groups:
  - name: router2g
    rules:
      - alert: Router2gDown
        expr: up{job="router2g"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
          description: Run `router2g status` there. If it runs, check the status address and credentials.

      - alert: Router2gUnhealthy
        expr: router2g_healthy == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} fails its health check"
          description: The body of /health gives the reason.

      - alert: Router2gMasterRestarting
        expr: changes(router2g_master_start_time_seconds[30m]) > 2
        labels: { severity: warning }
        annotations:
          summary: "The master of {{ $labels.instance }} keeps starting again"
          description: The router's log says how each one ended.

      - alert: Router2gBusDown
        expr: router2g_bus_connected == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has lost the bus"
          description: Apps that start, stop or move go unnoticed. The router's log has the cause.

      - alert: Router2gRoutesLost
        expr: router2g_routes < 0.5 * max_over_time(router2g_routes[30m])
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has lost more than half of its routes"
          description: Check that apps still send their heartbeats.

      - alert: Router2gRouteFailing
        expr: |
          sum by (job, route) (rate(router2g_requests_total{status=~"5.."}[5m]))
            / sum by (job, route) (rate(router2g_requests_total[5m])) > 0.05
          and sum by (job, route) (increase(router2g_requests_total{status=~"5.."}[5m])) >= 5
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.route }} answers {{ $value | humanizePercentage }} of requests with a 5xx"
          description: router2g_failures_total has the causes. If it has none, the app sends these itself.

      - alert: Router2gRoutesUnnamed
        expr: sum by (job, instance) (rate(router2g_requests_total{route="(other)"}[15m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Some routes of {{ $labels.instance }} have no series of their own"
          description: Alerts cannot name them. Raise metrics.max_routes, and reload.

      - alert: Router2gBackendSlow
        expr: histogram_quantile(0.95, sum by (job, route, le) (rate(router2g_backend_duration_seconds_bucket[5m]))) > 2.5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.route }} takes {{ $value | humanizeDuration }} to answer, at the 95th percentile"
          description: This is the backend's time. Leave routes that long-poll out of this rule.

      - alert: Router2gCertificateExpiring
        expr: router2g_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.file }} on {{ $labels.instance }} has less than 14 days left"
          description: Renew it and run `router2g reload`.

      - alert: Router2gCertificateAboutToExpire
        expr: router2g_certificate_expiry_timestamp_seconds - time() < 2 * 86400
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.file }} on {{ $labels.instance }} has expired, or will within 2 days"
          description: Renew it and run `router2g reload`.

      # A renewal is due with a third of the life left, or more. A quarter is 22 days of 90, and 36 hours of 6 days.
      - alert: Router2gRenewalOverdue
        expr: router2g_acme_renewal_life_left_ratio < 0.25
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.name }} on {{ $labels.instance }} is not renewed, with under a quarter of its life left"
          description: >-
            {{ with printf "router2g_acme_order_error_info{instance=%q,name=%q}" $labels.instance $labels.name | query
            }}{{ . | first | label "error" }}{{ else }}See `router2g certs`.{{ end }}

      - alert: Router2gRenewalAlmostTooLate
        expr: router2g_acme_renewal_life_left_ratio < 0.1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.name }} on {{ $labels.instance }} is not renewed, with under a tenth of its life left"
          description: >-
            {{ with printf "router2g_acme_order_error_info{instance=%q,name=%q}" $labels.instance $labels.name | query
            }}{{ . | first | label "error" }}{{ else }}See `router2g certs`.{{ end }}

      - alert: Router2gOrderFailing
        expr: router2g_acme_order_failures > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has failed for an hour to get a certificate for {{ $labels.name }}"
          description: >-
            {{ with printf "router2g_acme_order_error_info{instance=%q,name=%q}" $labels.instance $labels.name | query
            }}{{ . | first | label "error" }}{{ else }}See `router2g certs`.{{ end }}

      - alert: Router2gWorkersMissing
        expr: router2g_workers_responsive < router2g_workers_configured
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has only {{ $value }} responsive workers"
          description: The others are frozen or cannot start. See the router's log.

      - alert: Router2gWorkerDied
        expr: increase(router2g_worker_deaths_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A worker of {{ $labels.instance }} died, and its connections with it"
          description: Look for "a worker died" in the router's log, and for the kernel's OOM killer.

      - alert: Router2gWorkerFull
        expr: router2g_worker_full == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Worker {{ $labels.worker }} of {{ $labels.instance }} is at its file limit, and does not accept"
          description: Raise the limit on open files, or add workers.

      - alert: Router2gWorkerStalling
        expr: router2g_worker_loop_delay_seconds > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Worker {{ $labels.worker }} of {{ $labels.instance }} stalls for {{ $value | humanizeDuration }}"
          description: It is short of CPU. Check for a quota, or add cores or routers.
