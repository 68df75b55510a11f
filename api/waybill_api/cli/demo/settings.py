"""The settings of the demo's node, which point it at the servers that the demo runs."""

from pathlib import Path

from waybill_api.cli.demo import names
from waybill_engine.config.load import load_settings
from waybill_engine.config.settings import Settings

_FILE = """
hostname = "{names.HOSTNAME}"
log.level = "error"  # the throttling is deliberate, and its warnings would bury the banner
http.listen = "127.0.0.1:{http_port}"
smtp.inbound = "127.0.0.1:0"
dns.nameservers = ["127.0.0.1:{dns_port}"]
webhooks.allow_networks = ["127.0.0.1"]

[delivery]
port = {smtp_port}
allow_networks = ["127.0.0.1"]
retry_schedule = ["15s", "30s", "1m", "5m"]
max_suspension = "30s"
max_age = "1h"

[destinations.calmpost]
mx_suffix = ["{names.HEALTHY_MX}"]

[destinations.busymail]
mx_suffix = ["{names.THROTTLING_MX}"]
max_connections = 5

# The other source is `default`, which binds no address. So 127.0.0.1 is enough for both.
[sources.new]
address = "127.0.0.1"
hostname = "{names.NEW_SOURCE_HOSTNAME}"
warm_up = true
ramp.default = [2000, 4000, 8000, 16000, 32000, 64000]
overflow = "default"

[pools.bulk]
sources = ["new"]
"""


def demo_settings(directory: Path, *, http_port: int, dns_port: int, smtp_port: int) -> Settings:
    """Ignore the visitor's own variables and file, which may name a real database or relay."""
    file = directory / "waybill.toml"
    file.write_text(
        _FILE.format(names=names, http_port=http_port, dns_port=dns_port, smtp_port=smtp_port)
    )
    return load_settings(file, {"WAYBILL_DATA_DIR": str(directory)})
