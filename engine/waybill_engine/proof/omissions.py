"""Checking that none of a message's signed events is missing."""

from collections.abc import Sequence
from uuid import UUID

import trio

from waybill_engine.errors import ErrorType, Refusal
from waybill_engine.proof.checkpointer import ChainBroken, Checkpointer
from waybill_engine.proof.index_tree import IndexRoot
from waybill_storage.db.database import Database
from waybill_storage.ledger import events
from waybill_storage.ledger.chain import AccountRef
from waybill_storage.ledger.events import Event
from waybill_storage.ledger.verify import Break
from waybill_storage.messages import messages

READ_SECONDS = 2  # how long a read of a message waits for the index


async def whole_history(
    database: Database, checkpointer: Checkpointer, account_ref: AccountRef, id: UUID
) -> tuple[list[Event], IndexRoot]:
    """Return a message's events, all signed. Raises `ChainBroken`."""
    await checkpointer.recheck(account_ref)
    indexed = await checkpointer.look_up(account_ref, id)
    found = await events.of_message(database, account_ref.number, id)
    if fault := indexed.fault(found):
        raise await refusal_for(database, checkpointer, account_ref, id, fault)
    if found and found[-1].seq > indexed.root.seq:
        await checkpointer.sign(account_ref)
    return found, indexed.root


async def omission(
    database: Database,
    checkpointer: Checkpointer,
    account_ref: AccountRef,
    id: UUID,
    shown: Sequence[int],
) -> str | None:
    """Say why the events with these `seq`s, which a reader was shown, may not be all."""
    try:
        with trio.fail_after(READ_SECONDS):
            if not (indexed := await checkpointer.look_up_signed(account_ref, id)):
                return None
    except ChainBroken as broken:
        return f"it cannot be checked for missing events, because {broken.fault.problem}"
    except OSError:  # the checkpoint task reports it, and the message must stay readable
        return "it cannot be checked for missing events, because this node's checkpoint file fails"
    except trio.TooSlowError:
        return "it cannot be checked for missing events until the chain has been indexed"
    found = await events.of_message(database, account_ref.number, id)
    if fault := indexed.fault(found):
        refusal = await refusal_for(database, checkpointer, account_ref, id, fault)
        if not isinstance(refusal, ChainBroken):
            raise refusal
        return fault.problem
    # An event may be put back while it is checked, and hidden while it is shown.
    is_hidden = any(e.seq not in shown and e.seq < max(shown, default=0) for e in found)
    return "its events changed while they were read" if is_hidden else None


async def refusal_for(
    database: Database, checkpointer: Checkpointer, account_ref: AccountRef, id: UUID, fault: Break
) -> Refusal:
    """A fault is no break if retention has dropped the message meanwhile."""
    if await messages.get(database, account_ref.number, id) is None:
        return Refusal(ErrorType.NOT_FOUND, "The message has just been dropped from the record.")
    return await checkpointer.found_broken(account_ref, fault)
