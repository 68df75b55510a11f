"""Cancelling one message."""

from uuid import UUID

import trio

from waybill_engine.accounts.cache import Caller
from waybill_engine.delivery import ledger_entries
from waybill_engine.errors import ErrorType, Refusal
from waybill_engine.intake.accept import COMMIT_SECONDS
from waybill_storage.db.database import Database
from waybill_storage.db.errors import Unavailable
from waybill_storage.ids import show_id
from waybill_storage.ledger import events
from waybill_storage.ledger.chain import Detail
from waybill_storage.ledger.entries import Entry
from waybill_storage.ledger.writer import Ledger, Refusals
from waybill_storage.messages import messages


def _by(caller: Caller) -> Detail:
    return {"keyId": show_id("key", caller.key.id)} if caller.key else {}


async def cancel_waiting(database: Database, ledger: Ledger, caller: Caller, id: UUID) -> None:
    """Cancel a message that waits for an attempt, or refuse with the reason why it does not."""
    whose = "its sender" if caller.key else "the operator"
    detail = {"reason": "canceled", "error": f"This message was canceled by {whose}", **_by(caller)}
    entry = ledger_entries.withdrawn(caller.account_ref, id, "rejected", detail)
    if entry.changes[0].id in await _write_soon(ledger, entry):
        message = await messages.get(database, caller.account.number, id)
        status = message.status if message else "deleted"
        status = "sending" if status == "queued" else status  # that attempt has just ended
        why = "an attempt is in progress" if status == "sending" else f"it is already {status}"
        raise Refusal(ErrorType.CONFLICT, f"This message cannot be canceled: {why}.", status=status)


async def _write_soon(ledger: Ledger, entry: Entry) -> Refusals:
    with trio.move_on_after(COMMIT_SECONDS):
        return await ledger.write(entry)
    raise Unavailable("the commit is taking too long")


async def cancel_schedule(database: Database, ledger: Ledger, caller: Caller, id: UUID) -> bool:
    """Cancel a scheduled message before its first attempt.

    Cancelling twice is not an error. Return False if there is no such message.
    """
    account = caller.account.number
    message = await messages.get(database, account, id)
    if message is None:
        return False
    if message.scheduled_at:
        detail = _by(caller)
        await _write_soon(
            ledger,
            ledger_entries.withdrawn(
                caller.account_ref, id, "rejected", detail, type="schedule_canceled", attempts=0
            ),
        )
        history = await events.of_message(database, account, id)
        if any(event.type == "schedule_canceled" for event in history):
            return True
        message = await messages.get(database, account, id) or message
    problem = f"This message is not waiting for a scheduled time: it is {message.status}."
    raise Refusal(ErrorType.NOT_SCHEDULED, problem, status=message.status)
