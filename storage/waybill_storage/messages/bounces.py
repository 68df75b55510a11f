"""Finding bounced messages, and the reasons why one may not be sent again."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from waybill_storage.db.database import Arguments, Database
from waybill_storage.queue.backlog import SCAN_SECONDS
from waybill_storage.queue.selection import Selection

BATCH = 500


class BounceFilter(NamedTuple):
    selection: Selection
    categories: Sequence[str] = ()
    since: datetime | None = None
    until: datetime | None = None


class Bounce(NamedTuple):
    id: UUID
    key_id: UUID | None
    is_replay: bool
    replayed: bool
    suppressed: bool
    expired: bool


async def each(database: Database, account: int, wanted: BounceFilter) -> AsyncIterator[Bounce]:
    """Yield bounces, oldest first. Mail accepted meanwhile, such as replays, is left out."""
    last = await database.value(
        "select id from statuses where account = $1 order by id desc limit 1", account
    )
    after = UUID(int=0)
    while last:
        argument = Arguments([account, after, last])
        rows = await database.fetch(
            f"""
            select s.id, m.key_id, m.replay_of is not null,
                   (select true from messages r
                    where r.account = $1 and r.address = m.address and r.id > m.id
                      and r.replay_of = m.id limit 1) is true,
                   exists (select from suppression_of($1, m.address, m.stream)),
                   (m.expires_at <= now()) is true
            from statuses s,
                 lateral (select * from messages where account = $1 and id = s.id limit 1) m
            where s.account = $1 and s.status = 'bounced' and s.id > $2 and s.id <= $3
              and {_condition(argument, wanted)}
            order by s.id limit {BATCH}
            """,
            *argument,
            seconds=SCAN_SECONDS,
        )
        for row in rows:
            yield Bounce(*row)
        if len(rows) < BATCH:
            return
        after = rows[-1][0]


def _condition(argument: Arguments, wanted: BounceFilter) -> str:
    domain = """(split_part(m.address, '@', -1) collate "default")"""
    terms = [wanted.selection.condition(argument, "s", domain, "m.stream")]
    if wanted.since:
        terms.append(f"s.updated_at >= {argument(wanted.since)}")
    if wanted.until:
        terms.append(f"s.updated_at < {argument(wanted.until)}")
    if wanted.categories:
        # Read as text, since PostgreSQL's JSON refuses a NUL that a server may have sent. The
        # text is canonical and a quote within a string is escaped, so no reply can pose as this.
        terms.append(
            f"""(
                select bool_or(
                    substring(e.detail from '"category":"([a-z_]+)"')
                    = any ({argument(wanted.categories)}::text[])
                ) filter (where e.type = 'bounced' and strpos(e.detail, '"late":true') = 0)
                from events e where e.account = $1 and e.message = s.id
            )"""
        )
    return " and ".join(terms)
