"""The queue: which lanes hold mail, claiming it, and giving claims back."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from operator import itemgetter
from typing import NamedTuple, Self
from uuid import UUID

from waybill_storage.db.connection import Statements
from waybill_storage.db.database import Database
from waybill_storage.ids import show_id
from waybill_storage.ledger.chain import AccountRef

ROWS_AT_ONCE = 2000


class Lane(NamedTuple):
    """Messages that the scheduler treats alike. They leave in the order of their due times."""

    account: int
    priority: int
    domain: str
    pool: str = "default"
    source: str = "default"

    @classmethod
    def parse(cls, text: str) -> Self:
        account, priority, *names = text.split(" ")
        return cls(int(account), int(priority), *names)

    def __str__(self) -> str:
        return " ".join(map(str, self))


class Claim(NamedTuple):
    lane: Lane
    id: UUID
    size: int
    age: float


class Claimed(NamedTuple):
    """What delivery needs to know about a claimed message."""

    id: UUID
    account_ref: AccountRef
    group_id: UUID
    recipient: str
    address: str
    sending_domain: str
    attempts: int
    smtputf8: bool
    eight_bit: bool
    suppression: str | None
    held: bool
    sealed_header: bytes | None
    sealed_body: bytes | None
    expires_at: datetime | None = None
    envelope_domain: str | None = None  # its sending domain's own return path


class Unsettled(NamedTuple):
    account_ref: AccountRef
    id: UUID
    attempts: int


async def lanes(database: Database, after: str = "") -> dict[Lane, float]:
    """Return the next lanes that have unclaimed mail, with the seconds until each is due."""
    rows = await database.fetch(
        f"""
        with recursive heads (lane, due_at) as (
            select $1::text collate "C", null::timestamptz
            union all
            select next.* from heads head, lateral (
                select lane, due_at from queue
                where node is null and hold is null and lane > head.lane
                order by lane, due_at limit 1
            ) next
        )
        select lane, seconds_until(due_at) from heads offset 1 limit {ROWS_AT_ONCE}
        """,
        after,
        seconds=120,
    )
    return {Lane.parse(lane): seconds for lane, seconds in rows}


async def claim(
    database: Statements,
    node: UUID,
    epoch: int,
    wanted: Mapping[Lane, int],
    cap: int | None = None,
    urgent_only: bool = False,
) -> tuple[list[Claim], dict[Lane, float | None]]:
    """Claim due mail. Also tell how long each lane must now wait, or None if it is empty.

    With a daily `cap`, the lanes must all be of the one source that has it. With
    `urgent_only` they must also be transactional, and only such mail counts against the cap.
    """
    named = {str(lane): lane for lane in wanted}
    arguments = node, epoch, list(named), list(wanted.values())
    if cap is None:
        rows = await database.fetch("select * from claim($1, $2, $3, $4)", *arguments)
    else:
        sql = "select * from claim_under_cap($1, $2, $3, $4, $5, $6, $7)"
        rows = await database.fetch(sql, *arguments, next(iter(wanted)).source, cap, urgent_only)
    claims = [Claim(named[lane], id, size, age) for lane, id, size, age in rows if id]
    waits = {named[lane]: seconds for lane, id, _, seconds in rows if not id}
    return in_turns(claims, wanted), waits


def in_turns(claims: Iterable[Claim], lanes: Iterable[Lane]) -> list[Claim]:
    """Take one claim from each lane in turn. The database returns them as they lie on disk."""
    by_lane: dict[Lane, list[Claim]] = {lane: [] for lane in lanes}
    for claim in claims:
        by_lane[claim.lane].append(claim)
    ranked = [pair for own in by_lane.values() for pair in enumerate(own)]
    return [claim for _, claim in sorted(ranked, key=itemgetter(0))]


async def load(
    database: Database, claims: Sequence[Claim], with_content: Sequence[bool]
) -> dict[UUID, Claimed]:
    """Read claimed messages. This is separate from claiming, so that it holds no locks."""
    rows = await database.fetch(
        """
        select c.id, c.account, (select id from accounts where number = c.account),
               m.group_id, m.recipient, m.address, split_part(m.sender, '@', -1),
               (select attempts from statuses where account = c.account and id = c.id),
               coalesce(h.smtputf8, false), coalesce(h.eight_bit, false),
               (select reason from suppression_of(c.account, m.address, m.stream)),
               exists (select from hold_on(c.account, m.key_id, m.tags, c.domain, m.stream)),
               case when c.with_content then h.sealed end,
               case when c.with_content then (
                   select sealed from bodies where account = c.account and group_id = m.group_id
               ) end,
               m.expires_at,
               (select envelope_domain from domains where account = c.account and id = m.domain_id)
        from unnest($1::integer[], $2::uuid[], $3::boolean[], $4::text[])
            as c (account, id, with_content, domain)
        cross join lateral (
            select * from messages where account = c.account and id = c.id limit 1
        ) m
        left join lateral (
            select * from headers
            where account = c.account and group_id = m.group_id and id = c.id limit 1
        ) h on true
        """,
        [claim.lane.account for claim in claims],
        [claim.id for claim in claims],
        with_content,
        [claim.lane.domain for claim in claims],
    )
    return {
        id: Claimed(id, AccountRef(number, show_id("acc", account)), *rest)
        for id, number, account, *rest in rows
    }


async def release(database: Database, node: UUID, epoch: int, keep: Collection[UUID]) -> None:
    """Give back every claim that is neither in `keep` nor being attempted."""
    await database.fetch("select release_claims($1, $2, $3)", node, epoch, list(keep))


async def release_some(
    database: Database, node: UUID, messages: Sequence[tuple[int, UUID]]
) -> None:
    """Give back these claims, on which no attempt was opened."""
    await database.fetch(
        """
        with freed as (
            update queue set node = null where ctid = any (array(
                select q.ctid from unnest($2::integer[], $3::uuid[]) m (account, id), lateral (
                    select ctid from queue
                    where account = m.account and id = m.id and node is not distinct from $1
                    for update
                ) q
            ))
            returning source, lane, priority
        ), refunded as (  -- what was claimed and not tried does not count against a daily cap
            update sources s
            set sent = greatest(sent - claims, 0), sent_urgent = greatest(sent_urgent - urgent, 0),
                spent = false
            from (
                select source, count(*) as claims, count(*) filter (where priority = 0) as urgent
                from freed group by source
            ) f
            where s.name = f.source and day = current_date and sent > 0
        )
        select announce_lane(lane, now()) from (select distinct lane from freed) lanes
        """,
        node,
        *zip(*sorted(messages, key=lambda message: message[1]), strict=True),
    )


async def set_aside(database: Database, lane: Lane) -> None:
    await database.fetch("select set_aside($1, $2)", str(lane), ROWS_AT_ONCE)


async def postpone(
    database: Database, lane: Lane, sending_domain: str | None, seconds: float, reason: str
) -> None:
    """Make some of a lane's due mail wait without an attempt: all of it, or one domain's."""
    sql = "select postpone($1, $2, $3, $4, $5)"
    await database.fetch(sql, str(lane), sending_domain, seconds, reason, ROWS_AT_ONCE)


async def move(database: Database, lane: Lane, sources: Sequence[str]) -> float | None:
    """Give some of a lane's due mail to other sources. Tell how long the lane must now wait."""
    sql = "select move_lane($1, $2, $3)"
    seconds: float | None = await database.value(sql, str(lane), sources, ROWS_AT_ONCE)
    return seconds


async def open_attempts(database: Database, node: UUID, limit: int) -> list[Unsettled]:
    return await _unsettled(database, "q.node = $2 and s.status = 'sending'", limit, node)


async def older_than(database: Database, moment: datetime, limit: int) -> list[Unsettled]:
    """Return waiting messages that were first due before `moment`. Held mail is left out."""
    condition = """
        q.node is null and q.hold is null and q.since < $2
        and (select not exists (
                 select from hold_on(m.account, m.key_id, m.tags, q.domain, m.stream)
             )
             from messages m where m.account = q.account and m.id = q.id)
    """
    return await _unsettled(database, condition, limit, moment)


async def expired_at(database: Database, moment: datetime, limit: int) -> list[Unsettled]:
    """Return messages whose own expiry has come, held or claimed or not, unless being sent."""
    return await _unsettled(database, "q.expires_at <= $2 and s.status = 'queued'", limit, moment)


async def next_expiry(database: Database) -> float | None:
    """Return the seconds until the first queued message expires, if any ever does."""
    sql = "select seconds_until(min(expires_at)) from queue where expires_at is not null"
    seconds: float | None = await database.value(sql)
    return seconds


async def _unsettled(
    database: Database, condition: str, limit: int, *arguments: object
) -> list[Unsettled]:
    rows = await database.fetch(
        f"""
        select q.account, (select id from accounts where number = q.account), q.id, s.attempts
        from queue q,
             lateral (select * from statuses where account = q.account and id = q.id limit 1) s
        where {condition}
        limit $1
        """,
        limit,
        *arguments,
    )
    return [
        Unsettled(AccountRef(number, show_id("acc", account)), id, attempts)
        for number, account, id, attempts in rows
    ]
