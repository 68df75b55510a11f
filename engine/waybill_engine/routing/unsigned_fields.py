"""Which header fields to leave unsigned, because a smarthost on the way rewrites them."""

from waybill_engine.config.providers import KNOWN
from waybill_engine.config.settings import Settings


class UnsignedFields:
    """A message is signed before its MX is known, so any provider's smarthost may be on its way."""

    def __init__(self, settings: Settings) -> None:
        self._by_domain: dict[str, frozenset[bytes]] = {}
        self._otherwise: frozenset[bytes] = frozenset()
        for name, destination in settings.destinations.items():
            if destination.smarthost is None:
                continue
            smarthost = settings.smarthosts.get(destination.smarthost)
            fields = frozenset(f.encode() for f in (smarthost.unsigned_fields if smarthost else ()))
            self._by_domain[name] = fields
            if name == "default" or name in KNOWN or destination.mx_suffix:
                self._otherwise |= fields

    def of(self, domain: str) -> frozenset[bytes]:
        return self._by_domain.get(domain, self._otherwise)
