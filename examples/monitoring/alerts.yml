# Prometheus alert rules. Add this file to rule_files, and scrape Caddy's /metrics.
# After a change: promtool test rules alerts_test.yml
groups:
  - name: caddy-sessions
    rules:
      - alert: SessionStoreDown
        expr: caddy_sessions_store_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} answers 503 to logged-in users. Run `caddy sessions health` there."

      # This covers memory, evictions, CPU, replicas, persistence and secrets,
      # and takes the finding's own severity.
      - alert: SessionStoreFinding
        expr: max by (job, code, severity) (caddy_sessions_findings{code!="store_down"}) > 0
        for: 2m
        annotations:
          summary: "Health reports {{ $labels.code }}. `caddy sessions health` says what to do."

      - alert: SessionLookupsFailing
        expr: |
          sum by (job, instance) (rate(caddy_sessions_lookups_total{outcome="error"}[5m]))
            / sum by (job, instance) (rate(caddy_sessions_lookups_total[5m])) > 0.01
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} fails over 1% of session look-ups. Check its way to the store."

      - alert: SessionStoreSlow
        expr: histogram_quantile(0.99, sum by (job, instance, le) (rate(caddy_sessions_store_duration_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} waits over 100 ms for 1% of its calls to the store. Check the store's load and network."

      # Short bursts come and go before SessionStoreFinding fires.
      - alert: SessionRedisEvicting
        expr: max by (job, server) (increase(caddy_sessions_redis_evicted_keys_total[15m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Redis at {{ $labels.server }} has evicted keys, which logs users out. Raise maxmemory."

      - alert: SessionRedisFillingUp
        expr: |
          max by (job, server) (
            predict_linear(caddy_sessions_redis_memory_used_bytes[1h], 4 * 3600) > caddy_sessions_redis_memory_max_bytes
              and caddy_sessions_redis_memory_used_bytes > caddy_sessions_redis_memory_max_bytes / 2
              and caddy_sessions_redis_memory_max_bytes > 0
          )
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Redis at {{ $labels.server }} is on course to be full within four hours. Raise maxmemory, or shorten idle_timeout."
