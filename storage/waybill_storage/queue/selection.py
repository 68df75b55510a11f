"""Selecting mail by account, key, tag and destination. All that are given must match."""

from typing import NamedTuple
from uuid import UUID

from waybill_storage.db.database import Arguments


class Selection(NamedTuple):
    """None matches anything. A key needs its account, and a destination is in lower case."""

    account: int | None = None
    key_id: UUID | None = None
    tag: str | None = None
    destination: str | None = None

    def covers(self, other: "Selection") -> bool:
        return all(ours in (None, theirs) for ours, theirs in zip(self, other, strict=True))

    def condition(self, argument: Arguments, row: str, domain: str) -> str:
        """Return the SQL condition for a table `row` that has a message's account and id.

        `domain` is the SQL expression for the recipient's domain.
        """
        terms, about_message = ["true"], []
        if self.account is not None:
            terms.append(f"{row}.account = {argument(self.account)}")
        if self.destination is not None:
            # `goes_to` is asked once for each domain, and not for each message.
            name = f"{argument(self.destination)}::text"
            terms.append(
                f"{domain} in (select {name} union "
                f"select known.domain from placements known where goes_to(known.domain, {name}))"
            )
        if self.key_id is not None:
            about_message.append(f"key_id = {argument(self.key_id)}")
        if self.tag is not None:
            about_message.append(f"{argument(self.tag)} = any (tags)")
        if about_message:
            terms.append(
                f"(select {' and '.join(about_message)} from messages "
                f"where account = {row}.account and id = {row}.id)"
            )
        return " and ".join(terms)


EVERYTHING = Selection()
