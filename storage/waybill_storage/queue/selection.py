"""Selecting mail by account, key, tag, destination and stream. All that are given must match."""

from typing import Literal, NamedTuple
from uuid import UUID

from waybill_storage.db.database import Arguments


class Selection(NamedTuple):
    """None matches anything. A key needs its account, and a destination is in lower case."""

    account: int | None = None
    key_id: UUID | None = None
    tag: str | None = None
    destination: str | None = None
    stream: str | None = None
    restored: Literal[True] | None = None  # only the mail that a restore holds
    messages: tuple[tuple[int, UUID], ...] | None = None  # only these, each with its account

    def covers(self, other: "Selection") -> bool:
        return all(ours in (None, theirs) for ours, theirs in zip(self, other, strict=True))

    def condition(
        self,
        argument: Arguments,
        row: str = "q",
        domain: str = "q.domain",
        stream: str = "q.stream",
    ) -> str:
        """Return the SQL condition for a table `row` that has a message's account and id.

        `domain` and `stream` are SQL expressions. The defaults suit `queue q`.
        """
        its_message = f"from messages where account = {row}.account and id = {row}.id"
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
        if self.messages is not None:
            listed = argument.rows(self.messages, "integer uuid")
            terms.append(f"({row}.account, {row}.id) in (select * from {listed})")
        if self.restored:
            terms.append(f"{row}.hold in (select id from holds where reason = 'restored')")
        if self.stream is not None:  # a node of schema 11 leaves the queue's column null
            stored = f"coalesce({stream}, (select stream {its_message}))"
            terms.append(f"{stored} = {argument(self.stream)}")
        if self.key_id is not None:
            about_message.append(f"key_id = {argument(self.key_id)}")
        if self.tag is not None:
            about_message.append(f"{argument(self.tag)} = any (tags)")
        if about_message:
            terms.append(f"(select {' and '.join(about_message)} {its_message})")
        return " and ".join(terms)


EVERYTHING = Selection()
