# In each test, node or server "a" has the fault and "b" does not.
rule_files:
  - alerts.yml
tests:
  - interval: 1m
    input_series:
      - {series: 'caddy_sessions_store_up{instance="a"}', values: 1 0 0 0}
      - {series: 'caddy_sessions_store_up{instance="b"}', values: 1 1 1 0}
    alert_rule_test:
      - alertname: SessionStoreDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: a answers 503 to logged-in users. Run `caddy sessions health` there.

  - interval: 1m
    input_series:
      - {series: 'caddy_sessions_findings{instance="a",code="memory_high",severity="warning"}', values: 1x5}
      - {series: 'caddy_sessions_findings{instance="a2",code="memory_high",severity="warning"}', values: 1x5}
      - {series: 'caddy_sessions_findings{instance="b",code="store_down",severity="critical"}', values: 1x5}
    alert_rule_test:
      - alertname: SessionStoreFinding
        eval_time: 3m
        exp_alerts:
          - exp_labels: {code: memory_high, severity: warning}
            exp_annotations:
              summary: Health reports memory_high. `caddy sessions health` says what to do.

  - interval: 1m
    input_series:
      - {series: 'caddy_sessions_lookups_total{instance="a",outcome="hit"}', values: 0+1000x10}
      - {series: 'caddy_sessions_lookups_total{instance="a",outcome="error"}', values: 0+20x10}
      - {series: 'caddy_sessions_lookups_total{instance="b",outcome="hit"}', values: 0+1000x10}
      - {series: 'caddy_sessions_lookups_total{instance="b",outcome="error"}', values: 0+5x10}
    alert_rule_test:
      - alertname: SessionLookupsFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: a fails over 1% of session look-ups. Check its way to the store.

  - interval: 1m
    input_series:
      - {series: 'caddy_sessions_store_duration_seconds_bucket{instance="a",le="0.1"}', values: 0+90x15}
      - {series: 'caddy_sessions_store_duration_seconds_bucket{instance="a",le="0.25"}', values: 0+100x15}
      - {series: 'caddy_sessions_store_duration_seconds_bucket{instance="a",le="+Inf"}', values: 0+100x15}
      - {series: 'caddy_sessions_store_duration_seconds_bucket{instance="b",le="0.1"}', values: 0+999x15}
      - {series: 'caddy_sessions_store_duration_seconds_bucket{instance="b",le="0.25"}', values: 0+1000x15}
      - {series: 'caddy_sessions_store_duration_seconds_bucket{instance="b",le="+Inf"}', values: 0+1000x15}
    alert_rule_test:
      - alertname: SessionStoreSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: a waits over 100 ms for 1% of its calls to the store. Check the store's load and network.

  - interval: 1m
    input_series:
      - {series: 'caddy_sessions_redis_evicted_keys_total{server="a"}', values: 7 7 9 9 9}
      - {series: 'caddy_sessions_redis_evicted_keys_total{server="b"}', values: 7 7 7 7 7}
    alert_rule_test:
      - alertname: SessionRedisEvicting
        eval_time: 4m
        exp_alerts:
          - exp_labels: {server: a, severity: warning}
            exp_annotations:
              summary: Redis at a has evicted keys, which logs users out. Raise maxmemory.

  - interval: 1m
    input_series:
      - {series: 'caddy_sessions_redis_memory_used_bytes{server="a"}', values: 600+2x60}
      - {series: 'caddy_sessions_redis_memory_max_bytes{server="a"}', values: 1000x60}
      - {series: 'caddy_sessions_redis_memory_used_bytes{server="b"}', values: 800x60}
      - {series: 'caddy_sessions_redis_memory_max_bytes{server="b"}', values: 1000x60}
      - {series: 'caddy_sessions_redis_memory_used_bytes{server="unlimited"}', values: 600+2x60}
      - {series: 'caddy_sessions_redis_memory_max_bytes{server="unlimited"}', values: 0x60}
    alert_rule_test:
      - alertname: SessionRedisFillingUp
        eval_time: 1h
        exp_alerts:
          - exp_labels: {server: a, severity: warning}
            exp_annotations:
              summary: Redis at a is on course to be full within four hours. Raise maxmemory, or shorten idle_timeout.
