"""Verifying chains against what was signed, and signing only what follows from that."""

from collections import defaultdict
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import trio

from waybill_engine.errors import Refusal
from waybill_engine.proof.checkpoint_file import Witness
from waybill_engine.proof.signatures import Seal, shown
from waybill_storage.db.database import Database
from waybill_storage.db.keyring import Keyring
from waybill_storage.ids import show_time
from waybill_storage.ledger import checkpoints, events
from waybill_storage.ledger.chain import Detail, Tenant, new_event, read_detail
from waybill_storage.ledger.checkpoints import Checkpoint
from waybill_storage.ledger.verify import Break, Head, Position, first_break, head_of

INTERVAL = 1000  # events between checkpoints, at most
STRETCH = 50 * INTERVAL
MOST_LISTED = 200


class Verdict(NamedTuple):
    checked: int
    fault: Break | None = None


class Broken(Refusal):
    def __init__(self, fault: Break) -> None:
        super().__init__("chain_broken", f"The chain cannot be signed: {fault.problem}.")
        self.fault = fault


class Notary:
    def __init__(self, database: Database, keyring: Keyring, data_directory: Path) -> None:
        self.seal = Seal(keyring)
        self._database = database
        self._witness = Witness(data_directory, self.seal)
        self._locks: dict[int, trio.Lock] = defaultdict(trio.Lock)

    async def verify(self, tenant: Tenant) -> Verdict:
        """Replay the whole chain, and hold it to its checkpoints."""
        while True:
            head = await head_of(self._database, tenant.number)
            try:
                await self._check(tenant, head)
                await self._anchors(tenant)
            except Broken as broken:
                if (await head_of(self._database, tenant.number)).pruned_to == head.pruned_to:
                    return Verdict(max(broken.fault.seq - 1 - head.pruned_to, 0), broken.fault)
            else:
                return Verdict(head.position.seq - head.pruned_to)

    async def _check(self, tenant: Tenant, head: Head) -> None:
        await self._follow(tenant, await self.start_of(tenant, head), head.position)
        if head.last_seq > (seq := head.position.seq):
            raise Broken(Break(seq + 1, f"event {seq + 1} lies beyond the head of the chain"))
        for checkpoint in await checkpoints.contradicted(self._database, tenant.number, 1):
            raise Broken(await self._contradiction(tenant, checkpoint))

    async def start_of(self, tenant: Tenant, head: Head) -> Position:
        if not head.pruned_to:
            return Position()
        pruned = await self._statement(tenant, "chain.pruned")
        if pruned is None or pruned["seq"] != head.pruned_to:
            raise Broken(Break(1, f"events up to {head.pruned_to} are gone with no signed record"))
        return Position(pruned["seq"], bytes.fromhex(pruned["hash"]))

    async def sign(self, tenant: Tenant) -> Checkpoint | None:
        """Bring the checkpoints up to the head, and return the last. Raises `Broken`."""
        async with self._locks[tenant.number]:
            stored, witnessed = await self._anchors(tenant)
            head = await head_of(self._database, tenant.number)
            last = max(filter(None, (stored, witnessed)), default=None)
            if last and last.seq < head.pruned_to:
                last = None
            start = Position(*last[:2]) if last else await self.start_of(tenant, head)
            if witnessed and last is witnessed:  # the database has lost it
                await checkpoints.add(self._database, tenant.number, [witnessed])
            elif last and (witnessed is None or witnessed.seq < last.seq):
                await trio.to_thread.run_sync(self._witness.add, tenant.id, [last])
            while start.seq < head.position.seq:
                last = await self._sign_stretch(tenant, start, head.position.seq)
                start = Position(*last[:2])
            return last

    async def _sign_stretch(self, tenant: Tenant, start: Position, head: int) -> Checkpoint:
        end = min(start.seq + STRETCH, head)
        seqs = [*range(start.seq // INTERVAL * INTERVAL + INTERVAL, end, INTERVAL), end]
        hashes = await events.hashes(self._database, tenant.number, seqs)
        signed = []
        for seq in seqs:  # each hash is the very one that was checked
            await self._follow(tenant, start, start := Position(seq, hashes.get(seq, b"")))
            signed.append(self.seal.checkpoint(tenant.id, *start))
        await trio.to_thread.run_sync(self._witness.add, tenant.id, signed)
        await checkpoints.add(self._database, tenant.number, signed)
        return signed[-1]

    async def accept_restore(self, tenant: Tenant) -> int:
        """Give up the checkpoints that a restored chain contradicts, and tell how many."""
        head = await head_of(self._database, tenant.number)
        await self._follow(tenant, await self.start_of(tenant, head), head.position)
        stored = await checkpoints.contradicted(self._database, tenant.number, 1_000_000)
        last = await checkpoints.latest(self._database, tenant.number)
        while last and not self.seal.made(shown(tenant.id, last), tenant.id):
            stored.append(last)  # nothing else would ever let signing resume
            last = await checkpoints.latest(self._database, tenant.number, last.seq - 1)
        abandoned, restored = set(stored), await self._restored_at(tenant)
        witnessed = self._witness.read(tenant.id)
        while batch := list(islice(witnessed, INTERVAL)):
            hashes = await events.hashes(self._database, tenant.number, [c.seq for c in batch])
            abandoned |= {
                c
                for c in batch
                if c.seq > head.pruned_to
                and hashes.get(c.seq) != c.hash
                and show_time(c.at) > restored
            }
        if abandoned:
            listed = [shown(tenant.id, c) for c in sorted(abandoned)[-MOST_LISTED:]]
            statement = self.seal.sign(tenant.id, type="chain.restored", count=len(abandoned))
            detail = {"statement": statement, "abandoned": listed}
            await checkpoints.remove(self._database, tenant.number, [c.seq for c in stored])
            await events.append(self._database, [new_event(tenant, "chain.restored", detail)])
            await self.sign(tenant)
        return len(abandoned)

    async def forget_pruned(self, tenant: Tenant, start: Position) -> None:
        await trio.to_thread.run_sync(self._witness.trim, tenant.id, start.seq)

    async def _follow(self, tenant: Tenant, start: Position, end: Position) -> None:
        if fault := await first_break(self._database, tenant, start, end):
            raise Broken(fault)

    async def _anchors(self, tenant: Tenant) -> tuple[Checkpoint | None, Checkpoint | None]:
        """The last checkpoint of the database and of the witness, if the chain agrees with them."""
        witnessed = await trio.to_thread.run_sync(self._witness.latest, tenant.id)
        stored = await checkpoints.latest(self._database, tenant.number)
        if stored and not self.seal.made(shown(tenant.id, stored), tenant.id):
            raise Broken(Break(stored.seq, f"the checkpoint at event {stored.seq} is not ours"))
        if witnessed and show_time(witnessed.at) <= await self._restored_at(tenant):
            witnessed = None
        anchors = sorted(filter(None, (stored, witnessed)))
        hashes = await events.hashes(self._database, tenant.number, [c.seq for c in anchors])
        for anchor in anchors:
            if hashes.get(anchor.seq) != anchor.hash:
                head = await head_of(self._database, tenant.number)
                if anchor.seq > (await self.start_of(tenant, head)).seq:
                    raise Broken(await self._contradiction(tenant, anchor))
        return stored, witnessed

    async def _contradiction(self, tenant: Tenant, checkpoint: Checkpoint) -> Break:
        seq, at = checkpoint.seq, show_time(checkpoint.at)
        if (head := await events.head(self._database, tenant.number) or 0) < seq:
            return Break(head + 1, f"the chain ends at {head}, but event {seq} was signed at {at}")
        earlier = await checkpoints.latest(self._database, tenant.number, seq - 1)
        first = earlier.seq + 1 if earlier else 1
        return Break(first, f"events {first} to {seq} are not those that were signed at {at}")

    async def _restored_at(self, tenant: Tenant) -> str:
        restored = await self._statement(tenant, "chain.restored")
        return str(restored["at"]) if restored else ""

    async def _statement(self, tenant: Tenant, type: str) -> Detail | None:
        """From the last event of this type. Whoever holds the database can add events, unsigned."""
        event = await events.last_of_type(self._database, tenant.number, type)
        statement = (read_detail(event.detail) or {}).get("statement") if event else None
        return statement if self.seal.made(statement, tenant.id, type) else None
