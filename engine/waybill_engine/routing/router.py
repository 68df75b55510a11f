"""Where mail for a domain goes, and which peers may be dialled for it."""

import random
from typing import Any

from waybill_engine.config.providers import KNOWN, Providers
from waybill_engine.config.settings import Settings, Shortcut
from waybill_engine.config.units import HostPort
from waybill_engine.net.address_filter import may_dial
from waybill_engine.net.resolver import Resolver
from waybill_engine.routing import mx
from waybill_engine.routing.mx import Exchanger, Route
from waybill_engine.smtp.client import Result, Stage
from waybill_engine.smtp.client_connection import Peer

# Where test accounts' mail is queued. No address can have this for its domain.
SIMULATOR = "(simulator)"
SIMULATOR_HOST = "simulator.invalid"


class Router:
    def __init__(self, settings: Settings, resolver: Resolver, simulator: HostPort) -> None:
        self._resolver = resolver
        self._simulator = simulator
        self.reconfigure(settings)

    def reconfigure(self, settings: Settings) -> None:
        self.settings = settings
        self._providers = Providers(settings.destinations)
        self._some_provider_is_routed = any(
            table.smarthost and (table.mx_suffix or name in KNOWN)
            for name, table in settings.destinations.items()
        )

    async def route(self, domain: str) -> Route:
        if domain == SIMULATOR:
            note = "A test account's mail goes to the simulator"
            # Its transcripts are the first that people read, so they show the usual dialogue.
            return Route(domain, (Exchanger(0, SIMULATOR_HOST),), note=note, shortcuts=())
        if (
            self.settings.smarthosts
            and not self._some_provider_is_routed
            and (relayed := self._apply_settings(Route(domain))).smarthost
        ):
            return relayed  # a host that must relay may have no view of public DNS
        answer = await self._resolver.lookup(domain, "MX")
        route = mx.route_from(domain, answer)
        provider = self._providers.of(route.hosts[0]) if route.exchangers else None
        return self._apply_settings(route._replace(provider=provider))._replace(
            expires=answer.expires
        )

    def _apply_settings(self, route: Route) -> Route:
        """Apply the settings of the domain, or else of its provider, or else the default's."""
        names = (route.domain, (route.provider or "").lower(), "default")
        tables = [table for name in names if (table := self.settings.destinations.get(name))]

        def setting(name: str) -> Any:
            return next((v for table in tables if (v := getattr(table, name)) is not None), None)

        shortcuts = tuple(each for each in Shortcut if setting(each) is not False)
        smarthost = self.settings.smarthosts.get(setting("smarthost"))
        if smarthost and smarthost.address:
            exchanger = Exchanger(0, smarthost.address.host.lower().removesuffix("."))
            note = f"Mail for {route.domain} goes through the smarthost {smarthost.address}"
            return Route(
                route.domain,
                (exchanger,),
                note=note,
                provider=route.provider,
                smarthost=smarthost,
                shortcuts=shortcuts,
            )
        verify = bool(setting("verify_tls"))
        return route._replace(
            require_tls=verify or bool(setting("require_tls")),
            verify_tls=verify,
            shortcuts=shortcuts,
        )

    async def first_peer(self, route: Route, host: str) -> Peer | None:
        """Return one IPv4 address of an MX host. It nearly always works, and saves a query."""
        if route.smarthost or route.domain == SIMULATOR:
            return None
        delivery, answer = self.settings.delivery, await self._resolver.lookup(host, "A")
        ips = [r.address for r in answer.records if may_dial(r.address, delivery.allow_networks)]
        return Peer(host, HostPort(random.choice(ips), delivery.port)) if ips else None

    async def peers(self, route: Route, host: str) -> list[Peer] | Result:
        """Return the addresses of one of a route's hosts, or why none can be used."""
        if route.domain == SIMULATOR:
            return [Peer(host, self._simulator)]
        if route.smarthost and route.smarthost.address:  # configured, so not filtered
            ips, failure, ours = await mx.locate(self._resolver, host)
            port = route.smarthost.address.port
        else:
            found, failure, ours = await mx.find_addresses(self._resolver, host)
            port, networks = self.settings.delivery.port, self.settings.delivery.allow_networks
            ips = [ip for ip in found if may_dial(ip, networks)]
            if found and not ips:
                failure = (
                    f"{host} is at {found[0]}, which is not public or in delivery.allow_networks"
                )
        if ips:
            return [Peer(host, HostPort(ip, port)) for ip in ips]
        if route.implicit and not failure:
            return mx.no_such_domain(f"The domain {host} has neither an MX nor an address record")
        return Result(
            Stage.DNS, error=f"No route: {failure or f'{host} has no address'}", ours=ours
        )
