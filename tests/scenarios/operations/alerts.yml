# For `promtool test rules`: a healthy job fires nothing, and one in trouble fires each rule.
rule_files: [../../../deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="waybill"}', values: 1x60}
      - {series: 'waybill_database_up{job="waybill"}', values: 1x60}
      - {series: 'waybill_oldest_due_seconds{job="waybill"}', values: 2x60}
      - {series: 'waybill_destinations_suspended{job="waybill"}', values: 0x60}
      - {series: 'waybill_sessions_open{job="waybill"}', values: 20x60}
      - {series: 'waybill_chains_broken{job="waybill"}', values: 0x60}
      - {series: 'waybill_timestamp_failing{job="waybill"}', values: 0x60}
      - {series: 'waybill_messages_accepted_total{job="waybill"}', values: 0+100x60}
      - {series: 'waybill_attempts_total{job="waybill",outcome="delivered"}', values: 0+99x60}
      - {series: 'waybill_attempts_total{job="waybill",outcome="bounced"}', values: 0+1x60}
      - {series: 'waybill_queue_messages{job="waybill",stream="other"}', values: 20000x60}
      - {series: 'waybill_accounts_held{job="waybill"}', values: 0x60}
      - {series: 'waybill_webhooks_failing{job="waybill"}', values: 0x60}
      - {series: 'waybill_certificate_expiry_timestamp_seconds{job="waybill"}', values: 900000x60}
      - {series: 'waybill_reload_failed{job="waybill"}', values: 0x60}
      - {series: 'waybill_domains_degraded{job="waybill"}', values: 0x60}
      - {series: 'waybill_source_listings{job="waybill"}', values: 0x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 1h, exp_samples: []}
  - interval: 1m
    input_series:
      - {series: 'up{job="waybill"}', values: 0x60}
      - {series: 'waybill_database_up{job="waybill",instance="a"}', values: 0x60}
      - {series: 'waybill_database_up{job="waybill",instance="b"}', values: 1x60}
      - {series: 'waybill_oldest_due_seconds{job="waybill"}', values: 0+60x60}
      - {series: 'waybill_destinations_suspended{job="waybill"}', values: 1x60}
      - {series: 'waybill_sessions_open{job="waybill"}', values: 2000x60}
      - {series: 'waybill_chains_broken{job="waybill"}', values: 1x60}
      - {series: 'waybill_timestamp_failing{job="waybill"}', values: 1x60}
      - {series: 'waybill_messages_accepted_total{job="waybill"}', values: 0+100x60}
      - series: 'waybill_attempts_total{job="waybill",outcome="bounced",category="reputation"}'
        values: 0+10x60
      - {series: 'waybill_queue_messages{job="waybill",stream="transactional"}', values: 20000x60}
      - {series: 'waybill_accounts_held{job="waybill"}', values: 1x60}
      - {series: 'waybill_webhooks_failing{job="waybill"}', values: 1x60}
      - {series: 'waybill_certificate_expiry_timestamp_seconds{job="waybill"}', values: 90000x60}
      - {series: 'waybill_reload_failed{job="waybill"}', values: 1x60}
      - {series: 'waybill_domains_degraded{job="waybill"}', values: 1x60}
      - {series: 'waybill_source_listings{job="waybill"}', values: 1x60}
      - {series: 'waybill_commit_seconds_bucket{job="waybill",le="0.5"}', values: 0x60}
      - {series: 'waybill_commit_seconds_bucket{job="waybill",le="1.0"}', values: 0+9x60}
      - {series: 'waybill_commit_seconds_bucket{job="waybill",le="+Inf"}', values: 0+9x60}
      - {series: 'waybill_event_loop_lag_seconds_bucket{job="waybill",le="0.05"}', values: 0x60}
      - {series: 'waybill_event_loop_lag_seconds_bucket{job="waybill",le="0.1"}', values: 0+9x60}
      - {series: 'waybill_event_loop_lag_seconds_bucket{job="waybill",le="+Inf"}', values: 0+9x60}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 1h
        exp_samples: [{labels: "{}", value: 20}]
