"""A node's Prometheus metrics. No label contains an email address."""

from prometheus_client import Counter, Gauge, Histogram

ACCEPTED = Counter("waybill_messages_accepted", "Messages accepted")
OUTCOMES = Counter(
    "waybill_attempts", "Attempts, by outcome", ["outcome", "provider", "source", "category"]
)
SESSIONS = Gauge("waybill_sessions_open", "Outgoing SMTP sessions", multiprocess_mode="livesum")
COMMITS = Histogram(
    "waybill_commit_seconds",
    "The time that the ledger takes to commit a batch",
    buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10),
)
BROKEN_CHAINS = Gauge(
    "waybill_chains_broken", "Chains that this node refuses to sign", multiprocess_mode="livemax"
)
LOOP_LAG = Histogram(
    "waybill_event_loop_lag_seconds",
    "How late the event loop woke a sleeping task",
    buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30),
)
CERTIFICATES = Gauge(
    "waybill_certificate_expiry_timestamp_seconds",
    "When the certificate that a listener shows expires",
    ["setting"],
    multiprocess_mode="livemin",
)
RELOAD_FAILED = Gauge(
    "waybill_reload_failed", "Whether the last reload was refused", multiprocess_mode="livemax"
)
DMARC_REPORTS = Counter("waybill_dmarc_reports", "DMARC aggregate reports, by result", ["result"])
DMARC_REPORTS.labels("malformed")  # so that the first one shows as an increase
TIMESTAMP_FAILING = Gauge(
    "waybill_timestamp_failing",
    "Whether the last request to the time-stamp authority failed",
    multiprocess_mode="livemax",
)
