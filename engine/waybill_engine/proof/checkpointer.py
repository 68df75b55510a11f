"""Verifying chains against their checkpoints, and signing new checkpoints."""

from collections import defaultdict
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from uuid import UUID

import structlog
import trio

from waybill_engine import metrics
from waybill_engine.errors import ErrorType, Refusal
from waybill_engine.proof.checkpoint_file import CheckpointFile
from waybill_engine.proof.completeness import EventIndex, IndexedHistory
from waybill_engine.proof.signatures import SigningKeys, checkpoint_json
from waybill_storage.db.database import Database
from waybill_storage.db.keyring import Keyring
from waybill_storage.ids import show_time
from waybill_storage.ledger import breaks, checkpoints, events
from waybill_storage.ledger.chain import AccountRef, Detail, new_event, read_detail
from waybill_storage.ledger.checkpoints import Checkpoint
from waybill_storage.ledger.verify import Break, Head, Position, first_break, head_of

log = structlog.get_logger()

INTERVAL = 1000  # events between checkpoints, at most
EVENTS_PER_PASS = 50 * INTERVAL
MAX_LISTED = 200
REPLAY_PAUSE_FACTOR = 20  # a broken chain is replayed again after this many times as long


class ChainVerdict(NamedTuple):
    checked: int
    fault: Break | None = None


class ChainBroken(Refusal):
    def __init__(self, fault: Break) -> None:
        super().__init__(ErrorType.CHAIN_BROKEN, f"The chain cannot be signed: {fault.problem}.")
        self.fault = fault


class Checkpointer:
    """Signs a chain only if it follows from the last checkpoints in the database and on file.

    The periodic task and requests for receipts and exports call it concurrently. A lock for each
    account orders `sign` within this process; other nodes may sign the same chain at the same time.
    Checkpoints go to the file first and then to the database. If `sign` is cancelled between the
    two, the next call copies the latest one to the database.
    """

    def __init__(self, database: Database, keyring: Keyring, data_directory: Path) -> None:
        self.keys = SigningKeys(keyring)
        self._database = database
        self._file = CheckpointFile(data_directory, self.keys)
        self._locks: dict[int, trio.Lock] = defaultdict(trio.Lock)
        self._index = EventIndex(database, keyring)
        self._signed: dict[int, Position] = {}  # the last place known to be signed, by account
        self._replay_after: dict[int, float] = {}
        self.broken: dict[int, Break] = {}

    async def verify(self, account_ref: AccountRef, rest: float = 0) -> ChainVerdict:
        """Replay the whole chain. A fault stops its signing, until a later replay finds none.

        It pauses for `rest` times as long as it works.
        """
        began, account = trio.current_time(), account_ref.number
        known = self.broken.get(account)
        try:
            await self.keys.refresh(self._database)
            verdict = await self._replay(account_ref, rest)
        finally:
            took = (trio.current_time() - began) / (1 + rest)
            self._replay_after[account] = trio.current_time() + REPLAY_PAUSE_FACTOR * took
        if verdict.fault or self.broken.get(account) is known:  # a newer one may lie behind it
            await self._note(account_ref, verdict.fault)
        return verdict

    async def recheck(self, account_ref: AccountRef) -> None:
        """Replay a broken chain, if that is due or another node has found it whole."""
        account = account_ref.number
        noted = await breaks.of(self._database, account)
        is_due = trio.current_time() >= self._replay_after.get(account, 0)
        if (noted and is_due) or (account in self.broken and not noted):
            await self.verify(account_ref)

    async def _note(self, account_ref: AccountRef, fault: Break | None) -> None:
        if fault and account_ref.number not in self.broken:
            log.error("chain.broken", account=account_ref.id, problem=fault.problem)
        self.broken.pop(account_ref.number, None)
        if fault:
            self.broken[account_ref.number] = fault
        metrics.BROKEN_CHAINS.set(len(self.broken))
        await breaks.note(self._database, account_ref.number, fault)

    async def found_broken(self, account_ref: AccountRef, fault: Break) -> ChainBroken:
        """Take note of a fault that a reader has met, and return the error for it."""
        await self._note(account_ref, fault)
        return ChainBroken(fault)

    async def look_up(self, account_ref: AccountRef, message: UUID) -> IndexedHistory:
        """Sign the chain, and return what its index says about a message. Raises `ChainBroken`."""
        for _ in range(3):
            last = await self.sign(account_ref)
            signed = Position(*last[:2]) if last else Position()
            if indexed := await self._index.look_up(account_ref, message, signed):
                return indexed
            await self._index.discard(account_ref)
        raise ChainBroken(Break(1, "its index of events keeps changing"))

    async def look_up_signed(self, account_ref: AccountRef, message: UUID) -> IndexedHistory | None:
        """The same, but it signs only if the index is behind. Return None if nothing is signed."""
        account = account_ref.number
        if account not in self._signed:
            on_file = await trio.to_thread.run_sync(self._file.latest, account_ref.id)
            self._signed.setdefault(account, Position(*on_file[:2]) if on_file else Position())
        known, stored = self._signed[account], await checkpoints.latest(self._database, account)
        if not (known.seq or stored):
            return None
        indexed = await self._index.look_up(account_ref, message, known)
        if not indexed or (stored and indexed.root.seq < stored.seq):
            return await self.look_up(account_ref, message)
        if self._signed[account] == known:
            self._signed[account] = Position(indexed.root.seq, indexed.root.hash)
        return indexed

    async def _is_pruned_since(self, account_ref: AccountRef, head: Head) -> bool:
        return (await head_of(self._database, account_ref.number)).pruned_to != head.pruned_to

    async def _replay(self, account_ref: AccountRef, rest: float) -> ChainVerdict:
        """Check the chain against its checkpoints.

        If pruning moved the chain's start meanwhile, a fault may be false, so the check starts
        again.
        """
        while True:
            head = await head_of(self._database, account_ref.number)
            try:
                await self._check(account_ref, head, rest)
                await self._anchors(account_ref)
            except ChainBroken as broken:
                if (await head_of(self._database, account_ref.number)).pruned_to == head.pruned_to:
                    return ChainVerdict(max(broken.fault.seq - 1 - head.pruned_to, 0), broken.fault)
            else:
                return ChainVerdict(head.position.seq - head.pruned_to)

    async def _check(self, account_ref: AccountRef, head: Head, rest: float) -> None:
        start = await self.start_of(account_ref, head)
        if fault := await first_break(self._database, account_ref, start, head.position, rest):
            raise ChainBroken(fault)
        if head.last_seq > (seq := head.position.seq):
            raise ChainBroken(Break(seq + 1, f"event {seq + 1} lies beyond the head of the chain"))
        for checkpoint in await checkpoints.contradicted(self._database, account_ref.number, 1):
            raise ChainBroken(await self._contradiction(account_ref, checkpoint))

    async def start_of(self, account_ref: AccountRef, head: Head) -> Position:
        """Return where the chain starts, which after pruning needs a signed statement."""
        if not head.pruned_to:
            return Position()
        pruned = await self._statement(account_ref, "chain.pruned")
        if pruned is None or pruned["seq"] != head.pruned_to:
            raise ChainBroken(
                Break(1, f"events up to {head.pruned_to} are gone with no signed record")
            )
        return Position(pruned["seq"], bytes.fromhex(pruned["hash"]))

    async def sign(self, account_ref: AccountRef) -> Checkpoint | None:
        """Sign checkpoints up to the head, and return the last. Raises `ChainBroken`."""
        account = account_ref.number
        async with self._locks[account]:
            await self.keys.refresh(self._database)
            if fault := self.broken.get(account) or await breaks.of(self._database, account):
                raise ChainBroken(fault)  # only a replay clears it
            try:
                return await self._sign(account_ref)
            except ChainBroken as broken:
                raise await self.found_broken(account_ref, broken.fault) from None

    async def _sign(self, account_ref: AccountRef) -> Checkpoint | None:
        stored, on_file = await self._anchors(account_ref)
        head = await head_of(self._database, account_ref.number)
        last = max(filter(None, (stored, on_file)), default=None)
        if last and last.seq < head.pruned_to:
            last = None
        first = await self.start_of(account_ref, head)
        start = Position(*last[:2]) if last else first
        if on_file and last is on_file:  # the database has lost it
            await checkpoints.add(self._database, account_ref.number, [on_file])
        elif last and (on_file is None or on_file.seq < last.seq):
            await trio.to_thread.run_sync(self._file.add, account_ref.id, [last])
        self._signed[account_ref.number] = start
        while start.seq < head.position.seq:
            last = await self._sign_range(account_ref, start, head.position.seq)
            start = Position(*last[:2])
        fault = await self._index.catch_up(account_ref, first, start)
        if fault and not await self._is_pruned_since(account_ref, head):
            raise ChainBroken(fault)
        self._signed[account_ref.number] = start
        return last

    async def _sign_range(self, account_ref: AccountRef, start: Position, head: int) -> Checkpoint:
        end = min(start.seq + EVENTS_PER_PASS, head)
        seqs = [*range(start.seq // INTERVAL * INTERVAL + INTERVAL, end, INTERVAL), end]
        hashes = await events.hashes(self._database, account_ref.number, seqs)
        signed = []
        for seq in seqs:  # sign exactly the hash that was checked
            await self._verify_range(
                account_ref, start, start := Position(seq, hashes.get(seq, b""))
            )
            signed.append(self.keys.checkpoint(account_ref.id, *start))
        await trio.to_thread.run_sync(self._file.add, account_ref.id, signed)
        await checkpoints.add(self._database, account_ref.number, signed)
        return signed[-1]

    async def accept_restore(self, account_ref: AccountRef, *, is_known: bool = False) -> int:
        """Abandon the checkpoints that a restored chain contradicts, and return their count.

        A restore that `is_known` to have happened is recorded even if there are none.
        """
        await self.keys.refresh(self._database)
        head = await head_of(self._database, account_ref.number)
        await self._verify_range(account_ref, await self.start_of(account_ref, head), head.position)
        stored = await checkpoints.contradicted(self._database, account_ref.number, 1_000_000)
        last = await checkpoints.latest(self._database, account_ref.number)
        while last and not self.keys.made(checkpoint_json(account_ref.id, last), account_ref.id):
            stored.append(last)  # nothing else would ever let signing resume
            last = await checkpoints.latest(self._database, account_ref.number, last.seq - 1)
        abandoned, restored = set(stored), await self._restored_at(account_ref)
        on_file = self._file.read(account_ref.id)
        while batch := list(islice(on_file, INTERVAL)):
            hashes = await events.hashes(self._database, account_ref.number, [c.seq for c in batch])
            abandoned |= {
                c
                for c in batch
                if c.seq > head.pruned_to
                and (hashes.get(c.seq) != c.hash or c.key_id not in self.keys.public_keys)
                and show_time(c.at) > restored
            }
        if abandoned or is_known:
            listed = [checkpoint_json(account_ref.id, c) for c in sorted(abandoned)[-MAX_LISTED:]]
            statement = self.keys.sign(account_ref.id, type="chain.restored", count=len(abandoned))
            detail = {"statement": statement, "abandoned": listed}
            await checkpoints.remove(self._database, account_ref.number, [c.seq for c in stored])
            await events.append(self._database, [new_event(account_ref, "chain.restored", detail)])
            await self._note(account_ref, None)
            await self.sign(account_ref)
        return len(abandoned)

    async def forget_pruned(self, account_ref: AccountRef, start: Position) -> None:
        await trio.to_thread.run_sync(self._file.trim, account_ref.id, start.seq)

    async def _verify_range(self, account_ref: AccountRef, start: Position, end: Position) -> None:
        if fault := await first_break(self._database, account_ref, start, end):
            raise ChainBroken(fault)

    async def _anchors(
        self, account_ref: AccountRef
    ) -> tuple[Checkpoint | None, Checkpoint | None]:
        """Return the last checkpoint in the database and the last in the file.

        Raise `ChainBroken` if the chain contradicts either.
        """
        on_file = await trio.to_thread.run_sync(self._file.latest, account_ref.id)
        stored = await checkpoints.latest(self._database, account_ref.number)
        if stored and not self.keys.made(checkpoint_json(account_ref.id, stored), account_ref.id):
            raise ChainBroken(
                Break(stored.seq, f"the checkpoint at event {stored.seq} is not ours")
            )
        if on_file and show_time(on_file.at) <= await self._restored_at(account_ref):
            on_file = None
        if on_file and on_file.key_id not in self.keys.public_keys:
            await self.keys.refresh(self._database)
            if on_file.key_id not in self.keys.public_keys:
                problem = f"the database has lost the key that signed event {on_file.seq}"
                raise ChainBroken(Break(on_file.seq, problem))
        anchors = sorted(filter(None, (stored, on_file)))
        hashes = await events.hashes(self._database, account_ref.number, [c.seq for c in anchors])
        for anchor in anchors:
            if hashes.get(anchor.seq) != anchor.hash:
                head = await head_of(self._database, account_ref.number)
                if anchor.seq > (await self.start_of(account_ref, head)).seq:
                    raise ChainBroken(await self._contradiction(account_ref, anchor))
        return stored, on_file

    async def _contradiction(self, account_ref: AccountRef, checkpoint: Checkpoint) -> Break:
        seq, at = checkpoint.seq, show_time(checkpoint.at)
        if (head := await events.head(self._database, account_ref.number) or 0) < seq:
            return Break(head + 1, f"the chain ends at {head}, but event {seq} was signed at {at}")
        earlier = await checkpoints.latest(self._database, account_ref.number, seq - 1)
        first = earlier.seq + 1 if earlier else 1
        return Break(first, f"events {first} to {seq} are not those that were signed at {at}")

    async def _restored_at(self, account_ref: AccountRef) -> str:
        restored = await self._statement(account_ref, "chain.restored")
        return str(restored["at"]) if restored else ""

    async def _statement(self, account_ref: AccountRef, type: str) -> Detail | None:
        """Return the statement in the last event of this type, if we signed it.

        Anyone who can write to the database can add events, but cannot sign them.
        """
        event = await events.last_of_type(self._database, account_ref.number, type)
        statement = (read_detail(event.detail) or {}).get("statement") if event else None
        return statement if self.keys.made(statement, account_ref.id, type) else None
