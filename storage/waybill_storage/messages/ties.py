"""The streams and sending domains that a key or a webhook endpoint is tied to."""

from typing import NamedTuple

from waybill_storage.db.database import Arguments


class Ties(NamedTuple):
    """Slugs and domain names. None allows any."""

    streams: list[str] | None = None
    domains: list[str] | None = None

    def __bool__(self) -> bool:
        return self.streams is not None or self.domains is not None

    def has_stream(self, slug: str | None) -> bool:
        """None asks about every stream."""
        return self.streams is None or slug in self.streams

    def has_domain(self, name: str | None) -> bool:
        return self.domains is None or name in self.domains

    def includes(self, other: "Ties") -> bool:
        return all(
            ours is None or (theirs is not None and set(theirs) <= set(ours))
            for ours, theirs in zip(self, other, strict=True)
        )

    def including(self, bind: Arguments) -> str:
        """Return `includes` as an SQL condition, on a row that has `streams` and `domains`."""
        tied = {name: values for name, values in self._asdict().items() if values is not None}
        return " and ".join(
            ["true", *(f"{name} <@ {bind(values)}" for name, values in tied.items())]
        )

    def conditions(self, bind: Arguments, account: int) -> list[str]:
        """Return the SQL conditions on `messages m`. With one value, an index gives the order."""
        conditions = []
        if self.streams is not None:
            test = (
                bind(self.streams[0]) if len(self.streams) == 1 else f"any ({bind(self.streams)})"
            )
            conditions.append(f"m.stream = {test}")
        if self.domains is not None:
            ids = f"select id from domains where account = {bind(account)} "
            ids += f"and name = any ({bind(self.domains)})"
            test = f"({ids})" if len(self.domains) == 1 else f"any (array({ids}))"
            conditions.append(f"m.domain_id = {test}")
        return conditions


UNTIED = Ties()
