"""Accounts."""

from datetime import datetime
from typing import Literal, NamedTuple
from uuid import UUID

from waybill_storage.accounts import streams
from waybill_storage.db.connection import Connection, Statements
from waybill_storage.ids import new_id, parse_id, show_id
from waybill_storage.ledger import events
from waybill_storage.ledger.chain import AccountRef, new_event

Environment = Literal["live", "test"]
Term = Literal["pool", "retain_bodies", "retain_records"]

# Waybill makes these two accounts for itself, when it first needs them.
POSTMASTER = "(postmaster)"  # it forwards the postmaster's mail
OPERATORS = "(operators)"  # it has the operators' webhook endpoints


class Account(NamedTuple):
    number: int
    id: UUID
    name: str
    environment: Environment
    created_at: datetime
    suspended: bool = False
    pool: str | None = None

    @property
    def ref(self) -> AccountRef:
        return AccountRef(self.number, show_id("acc", self.id))


COLUMNS = ", ".join(f"a.{column}" for column in Account._fields)


async def create(transaction: Connection, name: str, environment: Environment) -> Account | None:
    """Make an account with its chain and its default stream, unless the name is taken."""
    row = await transaction.row(
        f"""
        insert into accounts as a (id, name, environment) values ($1, $2, $3)
        on conflict do nothing returning {COLUMNS}
        """,
        new_id(),
        name,
        environment,
    )
    if row is None:
        return None
    account = Account(*row)
    await transaction.fetch("insert into chain_heads (account) values ($1)", account.number)
    await events.record(
        transaction,
        [new_event(account.ref, "account.created", {"name": name, "environment": environment})],
        "insert into streams (account, slug, id, name) values ($1, $2, $3, 'Transactional')",
        account.number,
        streams.DEFAULT,
        new_id(),
    )
    return account


async def none_yet(transaction: Connection) -> bool:
    """Return whether there are no accounts. If so, none can be added until the transaction ends."""
    if await transaction.value("select exists (select from accounts)"):
        return False
    await transaction.script("lock table accounts in share row exclusive mode")
    return not await transaction.value("select exists (select from accounts)")


async def every(database: Statements) -> list[Account]:
    rows = await database.fetch(f"select {COLUMNS} from accounts a order by number")
    return [Account(*row) for row in rows]


async def find(database: Statements, name_or_id: str) -> Account | None:
    """An id is never taken for a name, so that no account can stand in for another."""
    id = parse_id("acc", name_or_id)
    condition = "id = $1" if id else "lower(name) = lower($1)"
    sql = f"select {COLUMNS} from accounts a where {condition}"
    row = await database.row(sql, id or name_or_id.strip())
    return Account(*row) if row else None


async def by_number(database: Statements, number: int) -> Account | None:
    row = await database.row(f"select {COLUMNS} from accounts a where number = $1::bigint", number)
    return Account(*row) if row else None


async def set_terms(
    transaction: Statements, account: int, column: Term, value: str | float | None
) -> bool:
    """Return whether the value is new."""
    sql = f"update accounts set {column} = $2 where number = $1 and {column} is distinct from $2"
    return bool(await transaction.fetch(f"{sql} returning 1", account, value))


async def limit_daily(database: Statements, account: int, messages: int) -> None:
    sql = "insert into allowances (account, daily_limit) values ($1, $2)"
    await database.fetch(sql, account, messages)
