# Alert rules for Prometheus. They take the agents' scrape job to be named longshore.
groups:
  - name: longshore
    rules:
      - alert: LongshoreDown
        expr: up{job="longshore"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The agent on {{ $labels.instance }} does not answer, so nothing there is restarted."
      - alert: LongshoreDegraded
        expr: longshore_docker_up == 0 or longshore_store_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost Docker or its store. Run: longshore status"
      - alert: LongshoreDaemonNotReady
        expr: longshore_daemon_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Daemon {{ $labels.name }} is not ready. Run: longshore why {{ $labels.name }}"
      - alert: LongshoreServiceShort
        expr: longshore_service_ready_tasks < longshore_service_desired_tasks
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Service {{ $labels.name }} lacks tasks. Run: longshore why {{ $labels.name }}"
      - alert: LongshoreCrashLoop
        expr: increase(longshore_restarts_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} keeps failing. Run: longshore logs --previous {{ $labels.name }}"
      - alert: LongshoreOutOfMemory
        expr: increase(longshore_oom_kills_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} ran out of memory."
      - alert: LongshoreRolledBack
        expr: longshore_rolled_back == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} does not run what was last applied. Run: longshore why {{ $labels.name }}"
      - alert: LongshoreJobFailed
        expr: longshore_job_last_run_failed == 1
        labels: {severity: warning}
        annotations:
          summary: "The last run of job {{ $labels.name }} has failed. Run: longshore why {{ $labels.name }}"
      - alert: LongshoreCertificateMissing
        expr: longshore_certificate_missing == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.host }} has no valid certificate. Run: longshore routes"
      - alert: LongshoreCertificateFailing
        expr: longshore_certificate_failing == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.host }} cannot be renewed. Run: longshore routes"
      - alert: LongshoreDrainStuck
        expr: longshore_drain_stuck == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The drain of {{ $labels.instance }} is stuck. Run: longshore why"
