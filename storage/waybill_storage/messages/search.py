"""The message log: filtered pages, newest first."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple
from uuid import UUID

from waybill_storage.db.connection import Statements
from waybill_storage.db.database import SNAPSHOT, Arguments, Database
from waybill_storage.ledger.entries import Status
from waybill_storage.messages import letter_case
from waybill_storage.messages.messages import Message
from waybill_storage.messages.ties import UNTIED, Ties

RECENT = 4000  # a search reads so many rows in order before it turns to its index
MAX_MATCHES = 10_000

_COLUMNS = ", ".join("m.id" if name == "id" else name for name in Message._fields)

# The SDK's two further filters each select a part of one stored status.
StatusFilter = Literal[Status, "scheduled", "canceled"]
_PART_OF_A_STATUS = {
    "scheduled": "s.status = 'queued' and s.attempts = 0 and m.scheduled_at > now()",
    "canceled": """
        s.status = 'rejected' and m.scheduled_at is not null and exists (
            select from events c
            where c.account = m.account and c.message = m.id and c.type = 'schedule_canceled'
        )
    """,
}


class Wanted(NamedTuple):
    """A message matches if it has this recipient, one of these Message-IDs or this id.

    A recipient's domain stands alone.
    """

    address: str | None = None
    header_ids: Sequence[str] = ()
    id: UUID | None = None
    domain: str | None = None


@dataclass(frozen=True, slots=True)
class MessageFilter:
    statuses: Sequence[StatusFilter] = ()
    tags: Sequence[str] = ()
    stream: str | None = None
    metadata: Sequence[tuple[str, str]] = ()
    address: str | None = None
    domain: UUID | None = None
    search: str | None = None
    named: Wanted | None = None  # what `search` may stand for, besides being a phrase
    since: UUID | None = None  # inclusive
    before: UUID | None = None  # exclusive
    ties: Ties = UNTIED

    def conditions(self, bind: Arguments, account: int) -> list[str]:
        """Return the SQL conditions on `messages m` and `statuses s`, except the range of ids."""
        equal = {"m.stream": self.stream, "m.address": self.address, "m.domain_id": self.domain}
        conditions = [f"{column} = {bind(v)}" for column, v in equal.items() if v is not None]
        conditions += [f"m.metadata ->> {bind(key)}::text = {bind(v)}" for key, v in self.metadata]
        if self.statuses:
            tests = [_PART_OF_A_STATUS.get(s) or f"s.status = {bind(s)}" for s in self.statuses]
            conditions.append(f"({' or '.join(tests)})")
        if self.tags:
            conditions.append(f"m.tags @> {bind(self.tags)}")
        if self.search:
            conditions.append(_holds_phrase(self.search, bind))
        return conditions + self.ties.conditions(bind, account)


def _holds_phrase(phrase: str, bind: Arguments) -> str:
    texts = [f"lower({text})" for text in (bind(phrase), "recipient", "subject")]
    if not phrase.isascii():
        forms = ", ".join(map(bind, letter_case.translation(phrase)))
        texts = [f"translate({text}, {forms})" for text in texts]
    wanted, recipient, subject = texts
    return f"(strpos({recipient}, {wanted}) > 0 or strpos({subject}, {wanted}) > 0)"


async def page(
    database: Database, account: int, filter: MessageFilter, limit: int
) -> list[Message]:
    found = await _named(database, account, filter, limit)
    if len(statuses := set(filter.statuses)) <= 1:
        found += await _page(database, account, filter, limit)
    else:  # an index gives the order of only one status, and a message may be moving between two
        async with database.transaction(SNAPSHOT) as snapshot:
            for status in statuses:
                found += await _page(snapshot, account, replace(filter, statuses=[status]), limit)
    return sorted({message.id: message for message in found}.values(), reverse=True)[:limit]


async def _named(
    database: Statements, account: int, filter: MessageFilter, limit: int
) -> list[Message]:
    if not (named := filter.named):
        return []
    others = replace(filter, search=None)
    sql = "select array(select id from messages where account = $1 and header_id = any ($2))"
    ids = [named.id] if named.id else await database.value(sql, account, list(named.header_ids))
    found = await _select(database, account, others, limit, ids) if ids else []
    if named.address and filter.address in (None, named.address):
        found += await _select(database, account, replace(others, address=named.address), limit)
    return found


async def _page(
    database: Statements, account: int, filter: MessageFilter, limit: int
) -> list[Message]:
    if len(filter.search or "") < 3 or filter.address:
        return await _select(database, account, filter, limit)
    # A common word fills a page from the latest rows, and has too many rows in the index.
    bind = Arguments()
    candidates = _query("m.id", account, replace(filter, search=None), bind)
    floor = await database.value(f"{candidates} offset {RECENT} limit 1", *bind)
    found = await _select(database, account, replace(filter, since=floor or filter.since), limit)
    if floor and len(found) < limit:
        older = replace(filter, before=floor)
        among = await _holding_trigrams(database, account, older)
        found += await _select(database, account, older, limit - len(found), among)
    return found


async def _holding_trigrams(
    database: Statements, account: int, filter: MessageFilter
) -> list[UUID] | None:
    """Find candidates in the trigram index. Return None if there are too many to be of use."""
    bind = Arguments()
    test = await _index_test(database, filter.search or "", bind)
    rows = await database.fetch(
        f"""
        with matches as materialized (
            select id from messages where account = {bind(account)}
            and searchable(recipient || ' ' || coalesce(subject, '')) {test}
        )
        select id from matches limit {MAX_MATCHES + 1}
        """,
        *bind,
    )
    return [row[0] for row in rows] if len(rows) <= MAX_MATCHES else None


async def _index_test(database: Statements, phrase: str, bind: Arguments) -> str:
    """Return an operator and a pattern that the indexed text of every match satisfies."""
    if not phrase.isascii():
        # The database's locale decides which forms of a letter the index keeps apart.
        rows = await database.fetch(
            "select searchable(forms) from unnest($1::text[]) with ordinality as t (forms, n) "
            "order by n",
            [letter_case.forms_of(letter) for letter in phrase],
        )
        letters = [sorted(set(row[0])) for row in rows]
        if any(len(forms) > 1 for forms in letters):
            return f"~ {bind(''.join(map(_any_of, letters)))}"
    return f"like '%' || searchable({bind(phrase)}) || '%'"


def _any_of(forms: list[str]) -> str:
    escaped = "".join(f"\\U{ord(form):08x}" for form in forms)
    # ICU lowers a dotted capital I to two characters, of which the second is this dot.
    return f"[{escaped}]{{1,2}}" if "\u0307" in forms else f"[{escaped}]"


async def _select(
    database: Statements,
    account: int,
    filter: MessageFilter,
    limit: int,
    among: list[UUID] | None = None,
) -> list[Message]:
    bind = Arguments()
    query = _query(_COLUMNS, account, filter, bind, among)
    return [Message(*row) for row in await database.fetch(f"{query} limit {bind(limit)}", *bind)]


def _query(
    columns: str,
    account: int,
    filter: MessageFilter,
    bind: Arguments,
    among: list[UUID] | None = None,
) -> str:
    tables, conditions = {"m": "messages"}, filter.conditions(bind, account)
    if filter.statuses or columns == _COLUMNS:
        tables["s"] = "statuses"
    labels = [*((tag, None) for tag in filter.tags), *filter.metadata]
    for number, (name, value) in enumerate(labels[:3]):  # more take longer to plan than to check
        tables[f"l{number}"] = "labels"
        conditions.append(f"l{number}.label = label({bind(name)}, {bind(value)})")
    bounds = {"id >=": filter.since, "id <": filter.before, "account =": account}
    tests = [f"{test} {bind(value)}" for test, value in bounds.items() if value is not None]
    conditions += [f"{alias}.{test}" for alias in tables for test in tests]
    conditions += [f"{alias}.id = m.id" for alias in tables if alias != "m"]
    if among is not None:
        conditions.append(f"m.id = any ({bind(among)})")
    return f"""
        select {columns} from {", ".join(f"{table} {alias}" for alias, table in tables.items())}
        where {" and ".join(conditions)} order by m.id desc
    """
