"""Which destination a domain belongs to, and the limits of each."""

from typing import NamedTuple

from waybill_engine.delivery.providers import Providers
from waybill_engine.routing.mx import Route
from waybill_engine.settings import DestinationSettings, Settings
from waybill_engine.units import Rate


class Limits(NamedTuple):
    connections: int = 10
    messages_per_connection: int = 100
    rate: Rate | None = None

    def amended(self, settings: DestinationSettings | None) -> "Limits":
        if settings is None:
            return self
        return Limits(
            settings.max_connections or self.connections,
            settings.max_messages_per_connection or self.messages_per_connection,
            settings.max_rate or self.rate,
        )


class Placement(NamedTuple):
    """A domain's destination, that destination's limits, and the domain's own within them."""

    destination: str
    provider: str | None
    limits: Limits
    domain_limits: Limits


def place(route: Route, settings: Settings) -> Placement:
    configured = settings.destinations
    default = Limits().amended(configured.get("default"))
    own = default.amended(configured.get(route.domain))
    # A domain that is allowed more than the default must be able to use it.
    shared = default._replace(connections=max(default.connections, own.connections), rate=None)
    return Placement(
        ",".join(sorted(route.hosts)) or route.domain, Providers(configured).of(route), shared, own
    )
