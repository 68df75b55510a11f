"""Source addresses, and the pools from which a message gets one."""

import socket
from typing import NamedTuple
from uuid import UUID

from waybill_engine.config.settings import Settings, SourceSettings, WarmUpSettings
from waybill_engine.net.stream import is_local_shortage
from waybill_engine.routing.ramp import DEFAULT_CAPS, Ramp
from waybill_storage.accounts.accounts import Account

DEFAULT = "default"


class Source(NamedTuple):
    name: str
    hostname: str
    addresses: tuple[str, ...] = ()  # with none, the operating system chooses
    daily_cap: int | None = None
    ramps: tuple[tuple[str, Ramp], ...] = ()  # during a warm-up: by provider, and a default
    overflow: str | None = None

    @property
    def is_capped(self) -> bool:
        return bool(self.daily_cap or self.ramps)

    def address_for(self, peer: str) -> str | None:
        return next((ip for ip in self.addresses if (":" in ip) == (":" in peer)), None)

    def reaches(self, peer: str) -> bool:
        return not self.addresses or self.address_for(peer) is not None

    def is_here(self) -> bool:
        """Return whether this machine has the source's addresses now.

        A floating address may move.
        """
        try:
            for ip in self.addresses:
                with socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET) as probe:
                    probe.bind((ip, 0))
        except OSError as error:
            return is_local_shortage(error)  # which says nothing about the address
        return True


class Pool(NamedTuple):
    name: str = DEFAULT
    sources: tuple[str, ...] = (DEFAULT,)

    def source_for(self, message: UUID) -> str:
        return self.sources[message.int % len(self.sources)]


class Sources:
    def __init__(self, settings: Settings) -> None:
        self.reconfigure(settings)

    def reconfigure(self, settings: Settings) -> None:
        self._rules = settings.pools
        self._pools = {name: Pool(name, pool.sources) for name, pool in settings.pools.items()}
        pooled = {source for pool in self._pools.values() for source in pool.sources}
        rest = tuple(name for name in settings.sources if name not in pooled)
        self._pools.setdefault(DEFAULT, Pool(DEFAULT, rest or (DEFAULT,)))
        self.unbound = Source(DEFAULT, settings.hostname)
        self.by_name = {
            name: Source(
                name,
                source.hostname or settings.hostname,
                source.address,
                source.daily_cap,
                _ramps(source, settings.warm_up),
                source.overflow,
            )
            for name, source in settings.sources.items()
        }
        if DEFAULT in self._pools[DEFAULT].sources:
            self.by_name.setdefault(DEFAULT, self.unbound)

    def pool(self, name: str) -> Pool:
        """Return the pool of this name, or the default pool if it is no longer in the settings."""
        return self._pools.get(name) or self._pools[DEFAULT]

    def ramp(self, source: str, provider: str) -> Ramp | None:
        ramps = dict(self.by_name[source].ramps) if source in self.by_name else {}
        return ramps.get(provider.lower()) or ramps.get(DEFAULT)

    def overflow_of(self, source: str) -> tuple[str, ...]:
        """Return the sources that take the mail for which this one has no room."""
        pool = self.by_name[source].overflow if source in self.by_name else None
        return self.pool(pool).sources if pool else ()

    def with_overflow(self, pool: Pool) -> set[str]:
        return {name for source in pool.sources for name in (source, *self.overflow_of(source))}

    def pools_with(self, source: str) -> list[Pool]:
        return [pool for pool in self._pools.values() if source in pool.sources]

    def pool_for(self, account: Account, stream: str) -> Pool:
        """Return the pool for an account's stream.

        A pool that names both wins, then the one that the account was given, then one that names
        the account, then one that names the stream.
        """
        matches = [
            ((2 + 2 * bool(rule.streams)) if rule.accounts else 1, name)
            for name, rule in self._rules.items()
            if (rule.accounts or rule.streams)
            and _among(rule.accounts, account.name, account.ref.id)
            and _among(rule.streams, stream)
        ]
        if account.pool in self._pools:
            matches.append((3, account.pool))
        return self.pool(max(matches, key=lambda match: match[0])[1] if matches else DEFAULT)


def _ramps(source: SourceSettings, settings: WarmUpSettings) -> tuple[tuple[str, Ramp], ...]:
    caps = {DEFAULT: DEFAULT_CAPS, **source.ramp} if source.warm_up else {}
    return tuple((provider, Ramp(own, settings)) for provider, own in caps.items())


def _among(listed: tuple[str, ...], *names: str) -> bool:
    return not listed or any(a.strip().lower() == b.lower() for a in listed for b in names)
