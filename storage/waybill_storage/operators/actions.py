"""The audit record of operators' requests, and of commands that change something."""

from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

import msgspec

from waybill_storage.accounts.accounts import Account
from waybill_storage.db.connection import Statements
from waybill_storage.db.database import Arguments
from waybill_storage.ids import new_id
from waybill_storage.operators import operators
from waybill_storage.operators.operators import Operator


@dataclass(slots=True)
class Action:
    """Save it before the work and again after, so that work which is cut short is on record."""

    action: str  # a route or a command, without its values
    operator: Operator | None = None
    login: str | None = None
    account_id: UUID | None = None
    account_name: str | None = None
    subject: str | None = None  # the id or name of what it acted on; never an address
    detail: dict[str, Any] = field(default_factory=dict)
    content: bool = False  # whether a message's content was shown
    outcome: str | None = None  # "ok", or an error's type
    id: UUID = field(default_factory=new_id)

    def concerns(self, account: Account) -> None:
        self.account_id, self.account_name = account.id, account.name


async def save(database: Statements, action: Action) -> None:
    await database.fetch(
        """
        insert into operator_actions as a
        values ($1, $2, $3, $4, $5, $6, $7, $8::text::jsonb, $9, $10)
        on conflict (id) do update
        set account_id = $5, account_name = $6, subject = $7, detail = excluded.detail,
            content = $9, outcome = $10
        where a.outcome is null
        """,
        action.id,
        action.operator.id if action.operator else None,
        action.login,
        action.action,
        action.account_id,
        action.account_name,
        action.subject,
        msgspec.json.encode(action.detail, enc_hook=str).decode(),
        action.content,
        action.outcome,
    )


async def page(
    database: Statements,
    limit: int,
    *,
    since: UUID | None = None,
    before: UUID | None = None,
    operator: UUID | None = None,
    account: UUID | None = None,
    content: bool | None = None,
) -> list[Action]:
    bind = Arguments()
    tests = {
        "id >=": since,
        "id <": before,
        "operator =": operator,
        "account_id =": account,
        "content =": content,
    }
    conditions = [f"a.{test} {bind(value)}" for test, value in tests.items() if value is not None]
    rows = await database.fetch(
        f"""
        select action, (select ({operators.COLUMNS}) from operators o where o.id = a.operator),
               login, account_id, account_name, subject, detail, content, outcome, id
        from operator_actions a where {" and ".join(["true", *conditions])}
        order by id desc limit {bind(limit)}
        """,
        *bind,
    )
    return [Action(action, by and Operator(*by), *rest) for action, by, *rest in rows]
