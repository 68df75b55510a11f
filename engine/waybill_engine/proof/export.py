"""Receipts and exports, which can be verified with nothing but a public key."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import UUID

from waybill_engine.proof.checkpointer import INTERVAL, ChainBroken, Checkpointer
from waybill_engine.proof.omissions import refusal_for, whole_history
from waybill_engine.proof.signatures import FORMAT, checkpoint_json
from waybill_engine.proof.timestamps import timestamp_json
from waybill_storage.db.database import Database
from waybill_storage.ids import now, show_id, show_optional_id, show_time
from waybill_storage.ledger import chain, checkpoints, events, timestamps
from waybill_storage.ledger.chain import AccountRef, read_detail
from waybill_storage.ledger.events import Event
from waybill_storage.ledger.verify import Break, Position, head_of
from waybill_storage.messages import messages

Json = dict[str, Any]


def event_fields(event: Event) -> Json:
    return {
        "seq": event.seq,
        "id": show_id("evt", event.id),
        "messageId": show_optional_id("msg", event.message),
        "type": event.type,
        "at": show_time(event.at),
        "detail": read_detail(event.detail),
        "detailHash": event.detail_hash.hex(),
        "hash": event.hash.hex(),
        "prevHash": event.prev_hash.hex(),
    }


def _heading(kind: str, checkpointer: Checkpointer, account_ref: AccountRef) -> Json:
    keys = checkpointer.keys
    heading = {"kind": kind, "format": FORMAT, "account": account_ref.id}
    rotations = {"keyRotations": keys.vouchers} if keys.vouchers else {}
    return heading | {"publicKeys": keys.public_keys} | rotations


async def _timestamps(
    database: Database, account_ref: AccountRef, low: int, high: int
) -> list[Json]:
    found = await timestamps.latest(database, account_ref.number, low, high)
    return [timestamp_json(account_ref.id, found)] if found else []


async def receipt(
    database: Database,
    checkpointer: Checkpointer,
    account_ref: AccountRef,
    id: UUID,
    is_simulated: bool = False,
) -> Json | None:
    if await messages.get(database, account_ref.number, id) is None:
        return None
    history, index = await whole_history(database, checkpointer, account_ref, id)
    if not history:
        return None
    links: list[Json] = []
    refuse = partial(refusal_for, database, checkpointer, account_ref, id)
    for event in history:
        if problem := event.fault(account_ref):
            raise await refuse(Break(event.seq, problem))
        if not links or event.seq > links[-1]["checkpoint"]["seq"]:
            if not (link := await _link(database, checkpointer, account_ref, event)):
                problem = f"event {event.seq} does not lead to a signed checkpoint"
                raise await refuse(Break(event.seq, problem))
            links.append(link)
        if links[-1]["digests"][event.seq - links[-1]["from"]] != event.digest(account_ref).hex():
            raise ChainBroken(Break(event.seq, f"event {event.seq} has just changed"))
    stamps = []
    for seq in (link["checkpoint"]["seq"] for link in links):
        stamps += await _timestamps(database, account_ref, seq, seq)
    more = {
        "simulated": is_simulated
        or any((read_detail(e.detail) or {}).get("simulated") for e in history),
        "restores": [{"seq": seq, "at": at} for seq, at in index.restores],
        "timestamps": stamps,
    }
    statement = checkpointer.keys.sign(
        account_ref.id,
        type="receipt",
        message=show_id("msg", id),
        seqs=[event.seq for event in history],
        erased=[event.seq for event in history if event.erased],
        hashes=[event.hash.hex() for event in history],
        **{name: value for name, value in more.items() if value},
        **checkpointer.keys.earlier,
    )
    return _heading("receipt", checkpointer, account_ref) | {
        "message": statement["message"],
        "events": [event_fields(event) for event in history],
        "links": links,
        "statement": statement,
    }


async def _link(
    database: Database, checkpointer: Checkpointer, account_ref: AccountRef, event: Event
) -> Json | None:
    """Return the digests from an event to the next checkpoint. They reveal no other mail."""
    for checkpoint in await checkpoints.page(database, account_ref.number, event.seq - 1, 1):
        last = min(checkpoint.seq, event.seq + INTERVAL)
        digests, hash = (
            await events.digests(database, account_ref, event.seq, last),
            event.prev_hash,
        )
        for seq, digest in enumerate(digests, event.seq):
            hash = chain.link(hash, seq, digest)
        signed = checkpoint_json(account_ref.id, checkpoint)
        if hash == checkpoint.hash and checkpointer.keys.made(signed, account_ref.id):
            return {"from": event.seq, "digests": [d.hex() for d in digests], "checkpoint": signed}
    return None


async def export(
    database: Database, checkpointer: Checkpointer, account_ref: AccountRef
) -> AsyncGenerator[list[Json], None]:
    """Yield the lines of an export, a page at a time.

    A broken chain is exported as it is, without the closing statement.
    """
    await checkpointer.recheck(account_ref)
    as_of, head, signed = now(), await head_of(database, account_ref.number), None
    start = Position(head.pruned_to)
    with suppress(ChainBroken):
        start = await checkpointer.start_of(account_ref, head)
        signed = await checkpointer.sign(account_ref)
    seq, end = start.seq, signed.seq if signed else head.last_seq
    yield [
        _heading("export", checkpointer, account_ref)
        | {"after": seq, "prevHash": start.hash.hex(), "to": end}
    ]
    erased: set[int] = set()  # in the end, those whose erasure was recorded after `end`
    while seq < end:
        page, _ = await events.page(database, account_ref.number, seq, min(end - seq, INTERVAL))
        if not page:
            return
        if page[0].seq > seq + 1 and (await head_of(database, account_ref.number)).pruned_to > seq:
            return  # overtaken by pruning: the export is cut short, and the chain is not broken
        marks = {
            c.seq: c for c in await checkpoints.page(database, account_ref.number, seq, len(page))
        }
        lines = []
        for event in page:
            lines.append({"kind": "event", **event_fields(event)})
            if event.erased:
                erased.add(event.seq)
            elif event.type == "recipient.erased":
                erased.difference_update((read_detail(event.detail) or {}).get("seqs", ()))
            if event.seq in marks:
                lines.append(
                    {
                        "kind": "checkpoint",
                        "checkpoint": checkpoint_json(account_ref.id, marks[event.seq]),
                    }
                )
        seq = page[-1].seq
        yield lines
    if signed:
        facts: Json = {"after": start.seq, "seq": signed.seq, "hash": signed.hash.hex()}
        facts |= {"asOf": show_time(as_of), **checkpointer.keys.earlier}
        if stamps := await _timestamps(database, account_ref, start.seq + 1, signed.seq):
            facts["timestamps"] = stamps
        statement = checkpointer.keys.sign(
            account_ref.id, type="export", erased=sorted(erased), **facts
        )
        yield [{"kind": "end", "statement": statement}]
