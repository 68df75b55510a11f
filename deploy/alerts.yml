# Prometheus alert rules for Waybill, scraped as the job "waybill". See docs/monitoring.md.
groups:
  - name: waybill
    rules:
      - alert: WaybillDown
        expr: up{job="waybill"} == 0 or absent(up{job="waybill"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Waybill cannot be scraped {{ $labels.instance }}"

      - alert: WaybillDatabaseAway
        expr: waybill_database_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the database, so it takes no mail"

      - alert: WaybillChainBroken
        expr: waybill_chains_broken > 0
        labels: {severity: critical}
        annotations:
          summary: "Chains that {{ $labels.instance }} refuses to sign: {{ $value }}"

      - alert: WaybillTimestampsFail
        expr: max by (job) (waybill_timestamp_failing) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Checkpoints are not being time-stamped

      - alert: WaybillMailIsLate
        expr: max by (job) (waybill_oldest_due_seconds) > 900
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A message has been due for {{ $value | humanizeDuration }}"

      - alert: WaybillQueueUnread
        expr: waybill_database_up == 1 unless waybill_oldest_due_seconds
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read the queue's age within a scrape"

      - alert: WaybillNothingLeaves
        expr: |
          max by (job) (waybill_oldest_due_seconds) > 300
          and sum by (job) (rate(waybill_messages_accepted_total[15m])) > 0
          unless sum by (job) (rate(waybill_attempts_total{outcome="delivered"}[15m])) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Mail comes in and is due, and none is delivered"

      - alert: WaybillDestinationsSuspended
        expr: max by (job) (waybill_destinations_suspended) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Suspended destinations: {{ $value }}"

      - alert: WaybillReputationRefusals
        expr: |
          sum by (job, provider, source) (
            increase(waybill_attempts_total{category=~"reputation|authentication"}[30m])
          ) > 2
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.provider }} distrusts mail from the source {{ $labels.source }}"

      - alert: WaybillManyBounces
        expr: |
          sum by (job) (increase(waybill_attempts_total{outcome="bounced"}[1h]))
            / (sum by (job) (increase(waybill_attempts_total{outcome=~"delivered|bounced"}[1h])) > 100)
            > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the last hour's mail bounced"

      - alert: WaybillSlowCommits
        expr: |
          histogram_quantile(
            0.99, sum by (job, instance, le) (rate(waybill_commit_seconds_bucket[5m]))
          ) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 of commits on {{ $labels.instance }} is {{ $value | humanizeDuration }}"

      - alert: WaybillEventLoopLags
        expr: |
          histogram_quantile(
            0.99, sum by (job, instance, le) (rate(waybill_event_loop_lag_seconds_bucket[5m]))
          ) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 of loop lag on {{ $labels.instance }} is {{ $value | humanizeDuration }}"

      - alert: WaybillSessionsNearLimit
        # Nine tenths of the default delivery.max_sessions.
        expr: waybill_sessions_open > 1800
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} SMTP sessions open"

      - alert: WaybillQueueDeep
        expr: |
          max by (job, stream) (waybill_queue_messages{stream="transactional"}) > 10000
          or max by (job, stream) (waybill_queue_messages{stream="other"}) > 500000
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanize }} {{ $labels.stream }} messages are queued"

      - alert: WaybillAccountsHeld
        expr: max by (job) (waybill_accounts_held) > 0
        labels: {severity: warning}
        annotations:
          summary: "Accounts that the guard holds: {{ $value }}"

      - alert: WaybillWebhooksFailing
        expr: max by (job) (waybill_webhooks_failing) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Webhook endpoints that are failing: {{ $value }}"

      - alert: WaybillCertificateExpires
        expr: waybill_certificate_expiry_timestamp_seconds - time() < 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.setting }} on {{ $labels.instance }} expires in {{ $value | humanizeDuration }}"

      - alert: WaybillReloadRefused
        expr: waybill_reload_failed > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its new settings"

      - alert: WaybillDomainsDegraded
        expr: max by (job) (waybill_domains_degraded) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Sending domains that have lost a DNS record: {{ $value }}"

      - alert: WaybillSourceListed
        expr: max by (job) (waybill_source_listings) > 0
        labels: {severity: warning}
        annotations:
          summary: "Listings of source addresses on blocklists: {{ $value }}"
