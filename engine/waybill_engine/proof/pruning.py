"""Deleting the oldest events of a chain, up to a checkpoint."""

from collections.abc import Callable
from datetime import datetime

import structlog

from waybill_engine import own_faults
from waybill_engine.proof.checkpointer import ChainBroken, Checkpointer
from waybill_engine.proof.signatures import checkpoint_json
from waybill_storage.db.database import Database
from waybill_storage.ledger import checkpoints, event_index, retention
from waybill_storage.ledger.chain import AccountRef, new_event
from waybill_storage.ledger.verify import Break, Position, first_break, head_of

log = structlog.get_logger()


async def prune_all(
    database: Database, checkpointer: Checkpointer, before_for: Callable[[int], datetime | None]
) -> None:
    """Prune each account up to the time given for its number. None keeps all of its record."""
    for account_ref in await checkpoints.account_refs(database):
        before = before_for(account_ref.number)
        try:
            while before and await _prune_some(database, checkpointer, account_ref, before):
                pass
        except ChainBroken as broken:
            await checkpointer.found_broken(account_ref, broken.fault)
            log.error("chain.not_pruned", account=account_ref.id, problem=broken.fault.problem)
        except OSError as error:
            log.exception("checkpoint.not_written", error=error.strerror)
            own_faults.note("writing checkpoints", error)


async def _prune_some(
    database: Database, checkpointer: Checkpointer, account_ref: AccountRef, before: datetime
) -> bool:
    """Prune one range of events, and return whether there was one.

    The range is verified first, because pruning a broken chain would hide the evidence.
    """
    account = account_ref.number
    start = await checkpointer.start_of(account_ref, await head_of(database, account))
    await retention.remove_pruned_events(database, account)
    await checkpointer.forget_pruned(account_ref, start)
    following = await checkpoints.page(database, account, start.seq, 1)
    if not following or following[0].at >= before:
        return False
    limit = await retention.last_prunable(database, account, start.seq, before)
    stop = await checkpoints.latest(database, account, limit, before)
    if stop is None or stop.seq <= start.seq:
        return False
    if not checkpointer.keys.made(checkpoint_json(account_ref.id, stop), account_ref.id):
        raise ChainBroken(Break(stop.seq, f"the checkpoint at event {stop.seq} is not ours"))
    if fault := await first_break(database, account_ref, start, Position(stop.seq, stop.hash)):
        raise ChainBroken(fault)
    statement = checkpointer.keys.sign(
        account_ref.id, type="chain.pruned", seq=stop.seq, hash=stop.hash.hex()
    )
    record = new_event(account_ref, "chain.pruned", {"statement": statement})
    await retention.prune(database, account, start.seq, stop.seq, record)
    await event_index.remove_pruned(database, account, stop.seq)
    return True
