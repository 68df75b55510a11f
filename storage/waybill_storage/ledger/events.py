"""Reading the record, and adding account-level events to it."""

from collections.abc import Sequence
from datetime import datetime
from hashlib import sha256
from typing import NamedTuple
from uuid import UUID

from waybill_storage.db.connection import Statements
from waybill_storage.db.database import Arguments
from waybill_storage.ids import show_id, show_optional_id, show_time
from waybill_storage.ledger import chain
from waybill_storage.ledger.chain import AccountRef, NewEvent

PAGE_BYTES = 8 << 20


class Event(NamedTuple):
    seq: int
    id: UUID
    message: UUID | None
    type: str
    at: datetime
    detail: str | None
    detail_hash: bytes
    prev_hash: bytes
    hash: bytes
    erased: bool = False

    def digest(self, account_ref: AccountRef) -> bytes:
        return chain.digest(
            account=account_ref.id,
            at=show_time(self.at),
            detail_hash=self.detail_hash.hex(),
            id=show_id("evt", self.id),
            message=show_optional_id("msg", self.message),
            type=self.type,
        )

    def fault(self, account_ref: AccountRef) -> str | None:
        if not self.erased and sha256((self.detail or "").encode()).digest() != self.detail_hash:
            return f"the detail of event {self.seq} does not match its hash"
        if chain.link(self.prev_hash, self.seq, self.digest(account_ref)) != self.hash:
            return f"event {self.seq} does not match its hash"
        return None


COLUMNS = ", ".join(f"e.{column}" for column in Event._fields[:-1])
COLUMNS += ", e.detail is null and is_erased(e) as erased"


def as_array(bind: Arguments, events: Sequence[NewEvent]) -> str:
    """Bind events, and return the SQL for an array of the schema's type `new_event`."""
    rows = bind.rows(events, "uuid integer uuid text timestamptz text bytea bytea uuid")
    return f"array(select row(e.*)::new_event from {rows} e)"


async def record(
    database: Statements, events: Sequence[NewEvent], change: str, *arguments: object
) -> bool:
    """Run `change`, and append `events` if it touched a row.

    It is one statement, so that the chain's head is never locked while this process is busy.
    """
    bind = Arguments(arguments)
    rows = await database.fetch(
        f"""
        with changed as ({change} returning 1)
        select append_events({as_array(bind, events)}) where (select count(*) from changed) > 0
        """,
        *bind,
    )
    return bool(rows)


async def of_message(database: Statements, account: int, message: UUID) -> list[Event]:
    # Sorted here: given an ORDER BY, the planner may choose to walk the whole chain.
    rows = await database.fetch(
        f"select {COLUMNS} from events e where account = $1 and message = $2", account, message
    )
    return sorted(Event(*row) for row in rows)


async def head(database: Statements, account: int) -> int:
    seq: int = await database.value("select seq from chain_heads where account = $1", account)
    return seq


async def page(
    database: Statements, account: int, after: int, limit: int, types: Sequence[str] = ()
) -> tuple[list[Event], bool]:
    """The events after a `seq`, as many as fit in PAGE_BYTES, and whether there are more."""
    rows = await database.fetch(
        f"""
        select * from (
            select *, count(*) over () as available, row_number() over (order by seq) as place,
                   sum(octet_length(detail)) over (order by seq) as size
            from (
                select {COLUMNS} from events e
                where account = $1 and seq > $2 and (cardinality($4::text[]) = 0 or type = any ($4))
                order by seq limit $3 + 1
            ) candidates
        ) e
        where place <= $3 and (place = 1 or size <= {PAGE_BYTES} or size is null)
        order by seq
        """,
        account,
        after,
        limit,
        types,
    )
    width = len(Event._fields)
    available = rows[0][width] if rows else 0
    return [Event(*row[:width]) for row in rows], available > len(rows)


async def hashes(database: Statements, account: int, seqs: Sequence[int]) -> dict[int, bytes]:
    sql = "select seq, hash from events where account = $1 and seq = any ($2)"
    return {row[0]: row[1] for row in await database.fetch(sql, account, seqs)}


async def digests(
    database: Statements, account_ref: AccountRef, first: int, last: int
) -> list[bytes]:
    rows = await database.fetch(
        "select digest_of($2, e) from events e "
        "where account = $1 and seq between $3 and $4 order by seq",
        *account_ref,
        first,
        last,
    )
    return [row[0] for row in rows]


async def last_of_type(database: Statements, account: int, type: str) -> Event | None:
    sql = (
        f"select {COLUMNS} from events e where account = $1 and type = $2 order by seq desc limit 1"
    )
    return Event(*row) if (row := await database.row(sql, account, type)) else None


async def append(database: Statements, events: Sequence[NewEvent]) -> None:
    bind = Arguments()
    await database.fetch(f"select append_events({as_array(bind, events)})", *bind)
