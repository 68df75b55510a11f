"""Cancelling a scheduled send."""

from uuid import UUID

from waybill_engine.accounts.cache import Caller
from waybill_engine.delivery import ledger_entries
from waybill_engine.errors import ErrorType, Refusal
from waybill_storage.db.database import Database
from waybill_storage.ids import show_id
from waybill_storage.ledger import events
from waybill_storage.ledger.writer import Ledger
from waybill_storage.messages import messages


async def cancel_schedule(database: Database, ledger: Ledger, caller: Caller, id: UUID) -> bool:
    """Cancel a scheduled message before its first attempt.

    Cancelling twice is not an error. Return False if there is no such message.
    """
    account = caller.account.number
    message = await messages.get(database, account, id)
    if message is None:
        return False
    if message.scheduled_at:
        detail = {"keyId": show_id("key", caller.key.id)}
        await ledger.write(
            ledger_entries.withdrawn(
                caller.account_ref, id, "rejected", detail, type="schedule_canceled", attempts=0
            )
        )
        history = await events.of_message(database, account, id)
        if any(event.type == "schedule_canceled" for event in history):
            return True
        message = await messages.get(database, account, id) or message
    problem = f"This message is not waiting for a scheduled time: it is {message.status}."
    raise Refusal(ErrorType.NOT_SCHEDULED, problem, status=message.status)
