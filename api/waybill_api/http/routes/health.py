"""Liveness and readiness probes."""

from waybill_api.http.errors import unavailable
from waybill_api.http.resource import Resource, View
from waybill_api.services import Services
from waybill_engine import own_faults

resource = Resource("health")


class Health(View):
    status: str


@resource.route("GET /healthz", None)
async def alive(services: Services) -> Health:
    """Whether the process is alive."""
    return Health("ok")


@resource.route("GET /readyz", None)
async def ready(services: Services) -> Health:
    """Whether the node can accept mail: the database is available and the node is not draining."""
    if services.draining.is_set():
        raise unavailable("This node is draining.")
    if faults := own_faults.recent():
        raise unavailable(f"This node has a fault of its own ({'; '.join(faults)}).")
    stalled = services.ledger.statistics().stalled
    if stalled or not services.notifications.connected or not services.lease.current.valid:
        raise unavailable("The database is unavailable.")
    if not await services.connection_probe.connects():
        raise unavailable("This node cannot open a new connection to the database.")
    return Health("ready")
