"""Erasing a recipient: first their waiting mail is cancelled, then the record is blanked."""

from typing import NamedTuple

import trio

from waybill_engine.delivery import ledger_entries
from waybill_engine.errors import ErrorType, Refusal
from waybill_engine.mail.addresses import Address
from waybill_engine.scheduler.recovery import write_all
from waybill_storage.db.database import Database
from waybill_storage.ledger import erasure
from waybill_storage.ledger.chain import AccountRef
from waybill_storage.ledger.writer import Ledger

ATTEMPT_WAIT_SECONDS = 15  # for attempts in progress, whose outcomes will name the address


class ErasureCounts(NamedTuple):
    messages: int
    events: int


async def erase(
    database: Database, ledger: Ledger, account_ref: AccountRef, address: Address
) -> ErasureCounts:
    deadline, pause = trio.current_time() + ATTEMPT_WAIT_SECONDS, 0.0
    while ids := await erasure.unsettled(database, account_ref.number, address.key):
        if trio.current_time() > deadline:
            problem = "A message to this address is being sent. Nothing is erased yet; try again."
            raise Refusal(ErrorType.CONFLICT, problem)
        await trio.sleep(pause)
        detail, pause = {"reason": "erased"}, 0.2
        await write_all(
            ledger, (ledger_entries.withdrawn(account_ref, id, "rejected", detail) for id in ids)
        )
    total = ErasureCounts(0, 0)
    while any(some := await erasure.erase_some(database, account_ref, address.key)):
        total = ErasureCounts(total.messages + some[0], total.events + some[1])
    return total
