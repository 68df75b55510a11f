"""Prometheus metrics."""

import os

from prometheus_client import REGISTRY, CollectorRegistry, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from quart import Response, current_app

from waybill_api.http.resource import Resource
from waybill_api.services import Services
from waybill_engine.admin.gauges import ClusterGauges

resource = Resource("metrics")

_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


@resource.route("GET /metrics", None, media="text/plain")
async def read_metrics(services: Services) -> Response:
    """Metrics in Prometheus's text format, even while the database is unavailable."""
    if "waybill.gauges" not in current_app.extensions:
        current_app.extensions["waybill.gauges"] = ClusterGauges(services.database)
    gauges: ClusterGauges = current_app.extensions["waybill.gauges"]
    await gauges.refresh()
    registry = CollectorRegistry()
    if os.environ.get("PROMETHEUS_MULTIPROC_DIR"):
        MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    else:
        registry.register(REGISTRY)
    registry.register(gauges)
    return Response(generate_latest(registry), content_type=_FORMAT)
