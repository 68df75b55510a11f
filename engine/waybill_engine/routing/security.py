"""The TLS that a message needs on its way to one host."""

from collections.abc import Callable

from waybill_engine.routing.mx import Route
from waybill_engine.routing.resolver import Resolver
from waybill_engine.settings import Settings
from waybill_engine.smtp import tls
from waybill_engine.smtp.client import Result
from waybill_engine.smtp.tls import TlsPolicy
from waybill_storage.database import Database


class Security:
    def __init__(self, settings: Settings, resolver: Resolver, database: Database) -> None:
        self._ca_file = settings.delivery.ca_file

    async def policy(
        self, route: Route, host: str, note: Callable[[str], None]
    ) -> TlsPolicy | Result | None:
        """A result says why the host must be skipped, and None that TLS is not to be tried."""
        if route.smarthost:
            if route.smarthost.tls == "none":
                return None
            note("The smarthost must show a valid certificate")
            implicit = route.smarthost.tls == "implicit"
            return tls.verified(host, self._ca_file)._replace(implicit=implicit)
        if route.verify_tls:
            note("verify_tls is set: the host must show a valid certificate")
            return tls.verified(host, self._ca_file)
        if route.require_tls:
            note("require_tls is set: no mail goes in plaintext")
            return TlsPolicy(tls.opportunistic_context(), tls.ENCRYPTED)
        return TlsPolicy(tls.opportunistic_context())
