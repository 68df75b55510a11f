"""Which destination a domain belongs to, and the limits of each."""

from typing import NamedTuple

from waybill_engine.config.settings import DestinationSettings, Settings
from waybill_engine.config.units import Rate
from waybill_engine.routing.mx import Route


class DeliveryLimits(NamedTuple):
    connections: int = 10
    messages_per_connection: int = 100
    rate: Rate | None = None

    def amended(self, settings: DestinationSettings | None) -> "DeliveryLimits":
        if settings is None:
            return self
        return DeliveryLimits(
            settings.max_connections or self.connections,
            settings.max_messages_per_connection or self.messages_per_connection,
            settings.max_rate or self.rate,
        )


# Connections, and messages on each. These providers throttle a sender that takes more.
_CAUTIOUS = {"Google": (5, 50), "Microsoft": (5, 50), "Yahoo": (10, 20)}

MAX_NAME_LENGTH = 500


class Placement(NamedTuple):
    """A domain's destination, that destination's limits, and the domain's own within them."""

    destination: str
    limits: DeliveryLimits
    domain_limits: DeliveryLimits
    hosts: str  # comma-separated

    @property
    def in_words(self) -> str:
        connections = min(self.limits.connections, self.domain_limits.connections)
        rates = (f"max_rate {rate}" for rate in (self.domain_limits.rate, self.limits.rate) if rate)
        return " and ".join([f"max_connections {connections}", *rates])


def place(route: Route, settings: Settings) -> Placement:
    """Return the destination that a route belongs to, and the limits that apply."""
    configured = settings.destinations
    default = DeliveryLimits().amended(configured.get("default"))
    hosts = ",".join(sorted(route.hosts))
    if route.provider and not route.smarthost:
        if cautious := _CAUTIOUS.get(route.provider):
            default = DeliveryLimits(
                min(default[0], cautious[0]), min(default[1], cautious[1]), default.rate
            )
        shared = default.amended(configured.get(route.provider.lower()))
        own = shared._replace(rate=None).amended(configured.get(route.domain))
        return Placement(route.provider, shared, own, hosts)
    name = hosts[:MAX_NAME_LENGTH] or route.domain
    if route.smarthost:
        shared = default.amended(configured.get(name))
        own = shared._replace(rate=None).amended(configured.get(route.domain))
        return Placement(name, shared, own, hosts)
    own = default.amended(configured.get(route.domain))
    # A domain that is allowed more than the default must be able to use it.
    shared = default._replace(connections=max(default.connections, own.connections), rate=None)
    return Placement(name, shared, own, hosts)
