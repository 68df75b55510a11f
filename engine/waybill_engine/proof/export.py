"""Receipts and exports, which can be verified with nothing but a public key."""

from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any
from uuid import UUID

from waybill_engine.proof.checkpointer import INTERVAL, Broken, Notary
from waybill_engine.proof.signatures import FORMAT, shown
from waybill_storage.db.database import Database
from waybill_storage.ids import show_id, show_optional_id, show_time
from waybill_storage.ledger import chain, checkpoints, events
from waybill_storage.ledger.chain import Tenant, read_detail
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


def _heading(kind: str, notary: Notary, tenant: Tenant) -> Json:
    keys = notary.seal.public_keys
    return {"kind": kind, "format": FORMAT, "account": tenant.id, "publicKeys": keys}


async def receipt(database: Database, notary: Notary, tenant: Tenant, id: UUID) -> Json | None:
    if await messages.get(database, tenant.number, id) is None:
        return None
    history = await events.of_message(database, tenant.number, id)
    await notary.sign(tenant)
    links: list[Json] = []
    for event in history:
        if problem := event.fault(tenant):
            raise Broken(Break(event.seq, problem))
        if not links or event.seq > links[-1]["checkpoint"]["seq"]:
            links.append(await _link(database, notary, tenant, event))
        if links[-1]["digests"][event.seq - links[-1]["from"]] != event.digest(tenant).hex():
            raise Broken(Break(event.seq, f"event {event.seq} has just changed"))
    statement = notary.seal.sign(
        tenant.id,
        type="receipt",
        message=show_id("msg", id),
        seqs=[event.seq for event in history],
        erased=[event.seq for event in history if event.erased],
    )
    return _heading("receipt", notary, tenant) | {
        "message": statement["message"],
        "events": [event_fields(event) for event in history],
        "links": links,
        "statement": statement,
    }


async def _link(database: Database, notary: Notary, tenant: Tenant, event: Event) -> Json:
    """The bare digests from an event to the next checkpoint. They show nothing of other mail."""
    for checkpoint in await checkpoints.page(database, tenant.number, event.seq - 1, 1):
        last = min(checkpoint.seq, event.seq + INTERVAL)
        digests, hash = await events.digests(database, tenant, event.seq, last), event.prev_hash
        for seq, digest in enumerate(digests, event.seq):
            hash = chain.link(hash, seq, digest)
        signed = shown(tenant.id, checkpoint)
        if hash == checkpoint.hash and notary.seal.made(signed, tenant.id):
            return {"from": event.seq, "digests": [d.hex() for d in digests], "checkpoint": signed}
    raise Broken(Break(event.seq, f"event {event.seq} does not lead to a signed checkpoint"))


async def export(
    database: Database, notary: Notary, tenant: Tenant
) -> AsyncGenerator[list[Json], None]:
    """Lines, a page at a time. A broken chain comes as it is, without the closing statement."""
    head, signed = await head_of(database, tenant.number), None
    start = Position(head.pruned_to)
    with suppress(Broken):
        start = await notary.start_of(tenant, head)
        signed = await notary.sign(tenant)
    seq, end = start.seq, signed.seq if signed else head.last_seq
    yield [
        _heading("export", notary, tenant) | {"after": seq, "prevHash": start.hash.hex(), "to": end}
    ]
    erased: set[int] = set()  # in the end, those whose erasure was recorded after `end`
    while seq < end:
        page, _ = await events.page(database, tenant.number, seq, min(end - seq, INTERVAL))
        if not page:
            return
        if page[0].seq > seq + 1 and (await head_of(database, tenant.number)).pruned_to > seq:
            return  # overtaken by pruning: the export is cut short, and the chain is not broken
        marks = {c.seq: c for c in await checkpoints.page(database, tenant.number, seq, len(page))}
        lines = []
        for event in page:
            lines.append({"kind": "event", **event_fields(event)})
            if event.erased:
                erased.add(event.seq)
            elif event.type == "recipient.erased":
                erased.difference_update((read_detail(event.detail) or {}).get("seqs", ()))
            if event.seq in marks:
                lines.append(
                    {"kind": "checkpoint", "checkpoint": shown(tenant.id, marks[event.seq])}
                )
        seq = page[-1].seq
        yield lines
    if signed:
        facts = {"after": start.seq, "seq": signed.seq, "hash": signed.hash.hex()}
        statement = notary.seal.sign(tenant.id, type="export", erased=sorted(erased), **facts)
        yield [{"kind": "end", "statement": statement}]
