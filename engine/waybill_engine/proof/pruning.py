"""Dropping the old end of a chain behind a checkpoint."""

from datetime import datetime

import structlog

from waybill_engine.proof.checkpointer import Broken, Notary
from waybill_engine.proof.signatures import shown
from waybill_storage.db.database import Database
from waybill_storage.ledger import checkpoints, retention
from waybill_storage.ledger.chain import Tenant, new_event
from waybill_storage.ledger.verify import Break, Position, first_break, head_of

log = structlog.get_logger()


async def prune_all(database: Database, notary: Notary, before: datetime) -> None:
    for tenant in await checkpoints.tenants(database):
        try:
            while await _prune_some(database, notary, tenant, before):
                pass
        except Broken as broken:
            log.error("chain.not_pruned", account=tenant.id, problem=broken.fault.problem)
        except OSError as error:
            log.error("checkpoint.not_written", error=error.strerror)


async def _prune_some(database: Database, notary: Notary, tenant: Tenant, before: datetime) -> bool:
    """Nothing is dropped that does not verify, or pruning would hide the evidence."""
    account = tenant.number
    start = await notary.start_of(tenant, await head_of(database, account))
    await retention.remove_pruned_events(database, account)
    await notary.forget_pruned(tenant, start)
    following = await checkpoints.page(database, account, start.seq, 1)
    if not following or following[0].at >= before:
        return False
    limit = await retention.last_prunable(database, account, start.seq, before)
    stop = await checkpoints.latest(database, account, limit, before)
    if stop is None or stop.seq <= start.seq:
        return False
    if not notary.seal.made(shown(tenant.id, stop), tenant.id):
        raise Broken(Break(stop.seq, f"the checkpoint at event {stop.seq} is not ours"))
    if fault := await first_break(database, tenant, start, Position(stop.seq, stop.hash)):
        raise Broken(fault)
    statement = notary.seal.sign(tenant.id, type="chain.pruned", seq=stop.seq, hash=stop.hash.hex())
    record = new_event(tenant, "chain.pruned", {"statement": statement})
    await retention.prune(database, account, start.seq, stop.seq, record)
    return True
