"""How operators and their actions are shown, by the commands and the API alike."""

from typing import Any

from msgspec import Struct

from waybill_storage.ids import show_id, show_optional_id, show_optional_time, show_time, time_of
from waybill_storage.operators.actions import Action
from waybill_storage.operators.operators import Operator, Role


class OperatorView(Struct, rename="camel"):
    id: str
    name: str
    role: Role
    hint: str
    created_at: str
    last_used_at: str | None
    revoked_at: str | None


class ActionView(Struct, rename="camel"):
    id: str
    at: str
    operator_id: str | None
    operator: str | None
    role: Role | None
    login: str | None
    action: str
    account_id: str | None
    account: str | None
    subject: str | None
    detail: dict[str, Any]
    content: bool
    outcome: str | None


def operator_view(operator: Operator) -> OperatorView:
    return OperatorView(
        id=show_id("opr", operator.id),
        name=operator.name,
        role=operator.role,
        hint=operator.hint,
        created_at=show_time(operator.created_at),
        last_used_at=show_optional_time(operator.last_used_at),
        revoked_at=show_optional_time(operator.revoked_at),
    )


def action_view(action: Action) -> ActionView:
    by = action.operator
    return ActionView(
        id=show_id("act", action.id),
        at=show_time(time_of(action.id)),
        operator_id=show_id("opr", by.id) if by else None,
        operator=by.name if by else None,
        role=by.role if by else None,
        login=action.login,
        action=action.action,
        account_id=show_optional_id("acc", action.account_id),
        account=action.account_name,
        subject=action.subject,
        detail=action.detail,
        content=action.content,
        outcome=action.outcome,
    )
