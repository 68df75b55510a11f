"""The chains that some node has found broken."""

from waybill_storage.db.connection import Statements
from waybill_storage.ledger.verify import Break


async def every(database: Statements) -> dict[int, Break]:
    rows = await database.fetch(
        "select account, b.seq, problem from chain_breaks b join chain_heads using (account)"
    )
    return {account: Break(seq, problem) for account, seq, problem in rows}


async def of(database: Statements, account: int) -> Break | None:
    row = await database.row("select seq, problem from chain_breaks where account = $1", account)
    return Break(*row) if row else None


async def note(database: Statements, account: int, fault: Break | None) -> None:
    if fault:
        sql = "insert into chain_breaks values ($1, $2, $3) on conflict do nothing"
        await database.fetch(sql, account, *fault)
    else:
        await database.fetch("delete from chain_breaks where account = $1", account)
