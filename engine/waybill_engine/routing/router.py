"""Where mail for a domain goes, and which peers may be dialled for it."""

from waybill_engine.routing import mx
from waybill_engine.routing.guard import may_dial
from waybill_engine.routing.mx import Exchanger, Route
from waybill_engine.routing.resolver import Resolver
from waybill_engine.settings import Settings
from waybill_engine.smtp.client import Result, Stage
from waybill_engine.smtp.connection import Peer
from waybill_engine.units import Endpoint

# Where test accounts' mail is queued. No address can have this for its domain.
SIMULATOR = "(simulator)"
SIMULATOR_HOST = "simulator.invalid"


class Router:
    def __init__(self, settings: Settings, resolver: Resolver, simulator: Endpoint) -> None:
        self._delivery = settings.delivery
        self._resolver = resolver
        self._simulator = simulator

    async def route(self, domain: str) -> Route:
        if domain == SIMULATOR:
            note = "A test account's mail goes to the simulator"
            return Route(domain, (Exchanger(0, SIMULATOR_HOST),), note=note)
        return await mx.find_route(self._resolver, domain)

    async def peers(self, route: Route, host: str) -> list[Peer] | Result:
        """The addresses of one of a route's hosts, or why none can be used."""
        if route.domain == SIMULATOR:
            return [Peer(host, self._simulator)]
        ips, failure = await mx.find_addresses(self._resolver, host)
        if allowed := [ip for ip in ips if may_dial(ip, self._delivery.allow_networks)]:
            return [Peer(host, Endpoint(ip, self._delivery.port)) for ip in allowed]
        if ips:
            problem = f"{host} is at {ips[0]}, which is not public or in delivery.allow_networks"
        elif route.implicit and not failure:
            return mx.no_such_domain(f"The domain {host} has neither an MX nor an address record")
        else:
            problem = failure or f"{host} has no address"
        return Result(Stage.DNS, error=f"No route: {problem}")
