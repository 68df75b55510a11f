"""Erasing a recipient: first their waiting mail is cancelled, then the record is blanked."""

from typing import NamedTuple

import trio

from waybill_engine.delivery import ledger_entries
from waybill_engine.errors import Refusal
from waybill_engine.mail.addresses import Address
from waybill_engine.scheduler.recovery import write_all
from waybill_storage.db.database import Database
from waybill_storage.ledger import erasure
from waybill_storage.ledger.chain import Tenant
from waybill_storage.ledger.writer import Ledger

PATIENCE = 15  # for attempts in progress, whose outcomes will name the address


class Erased(NamedTuple):
    messages: int
    events: int


async def erase(database: Database, ledger: Ledger, tenant: Tenant, address: Address) -> Erased:
    deadline, pause = trio.current_time() + PATIENCE, 0.0
    while ids := await erasure.unsettled(database, tenant.number, address.key):
        if trio.current_time() > deadline:
            problem = "A message to this address is being sent. Nothing is erased yet; try again."
            raise Refusal("conflict", problem)
        await trio.sleep(pause)
        detail, pause = {"reason": "erased"}, 0.2
        await write_all(
            ledger, (ledger_entries.withdrawn(tenant, id, "rejected", detail) for id in ids)
        )
    total = Erased(0, 0)
    while any(some := await erasure.erase_some(database, tenant, address.key)):
        total = Erased(total.messages + some[0], total.events + some[1])
    return total
