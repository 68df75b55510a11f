"""Keeping the index of events up with the chain, and asking it whether a history is whole."""

from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID

from waybill_engine.proof import index_tree
from waybill_engine.proof.index_tree import ROOT, IndexDamaged, IndexRoot, IndexTree
from waybill_storage.db.connection import Connection
from waybill_storage.db.database import Database
from waybill_storage.db.keyring import Keyring
from waybill_storage.ledger import event_index, events
from waybill_storage.ledger.chain import AccountRef
from waybill_storage.ledger.events import Event
from waybill_storage.ledger.verify import Break, Position, first_break, head_of

EVENTS_PER_STEP = 3000  # about 10 ms on the event loop
MAX_LEAD = 200_000  # events that other nodes may have indexed since this one last signed


class IndexedHistory(NamedTuple):
    """What the index says about one message."""

    root: IndexRoot
    digest: bytes

    def fault(self, history: Sequence[Event]) -> Break | None:
        """`history` must have been read after the index was."""
        if self.digest == index_tree.digest_of(e.hash for e in history if e.seq <= self.root.seq):
            return None
        seq = history[0].seq if history else 1
        return Break(seq, "an event of this message that was signed is missing or has been changed")


class EventIndex:
    """Any task or node may call it. Each step is one transaction, under a lock for the account."""

    def __init__(self, database: Database, keyring: Keyring) -> None:
        self._database = database
        self._keyring = keyring

    def _key(self, account_ref: AccountRef) -> bytes:
        return self._keyring.derive(self._keyring.versions[0], b"index", account_ref.id.encode())

    async def look_up(
        self, account_ref: AccountRef, message: UUID, signed: Position
    ) -> IndexedHistory | None:
        """Return None unless the index is sound, and reaches or follows from `signed`.

        One that was made for a history which a restore abandoned has a good MAC too.
        """
        database, keys = self._database, [ROOT, *index_tree.keys_of(message)]
        stored = await event_index.read(database, account_ref.number, keys)
        root = index_tree.open_root(self._key(account_ref), stored.get(ROOT))
        if not root or not 0 <= root.seq - signed.seq <= MAX_LEAD:
            return None
        if await first_break(database, account_ref, signed, Position(root.seq, root.hash)):
            return None
        head = await head_of(database, account_ref.number)
        try:
            return IndexedHistory(root, IndexTree(root, stored, head.pruned_to).digest(message))
        except IndexDamaged:
            return None

    async def discard(self, account_ref: AccountRef) -> None:
        async with self._database.transaction() as transaction:
            await event_index.lock(transaction, account_ref.number)
            await event_index.write(transaction, account_ref.number, {ROOT: (0, b"")})

    async def catch_up(
        self, account_ref: AccountRef, start: Position, end: Position
    ) -> Break | None:
        """Index a chain that begins after `start`, as far as `end`, whose hash is trusted.

        Return the fault that prevents it, if any. Cancellation keeps the steps that are done.
        """
        while True:
            try:
                async with self._database.transaction() as transaction:
                    if result := await self._step(transaction, account_ref, start, end):
                        return result if isinstance(result, Break) else None
            except IndexDamaged:
                await self.discard(account_ref)

    async def _step(
        self, transaction: Connection, account_ref: AccountRef, start: Position, end: Position
    ) -> Break | bool:
        account, key = account_ref.number, self._key(account_ref)
        await event_index.lock(transaction, account)
        stored = await event_index.read(transaction, account, [ROOT])
        root = index_tree.open_root(key, stored.get(ROOT))
        if root and root.seq >= end.seq and (root.seq > end.seq or root.hash == end.hash):
            known = await events.hashes(transaction, account, [root.seq])
            if root.seq == end.seq or known.get(root.seq) == root.hash:
                return True
        known = await events.hashes(transaction, account, [root.seq] if root else [])
        is_on_chain = (
            root and root.hash == known.get(root.seq, start.hash) and start.seq <= root.seq
        )
        if not (root and is_on_chain and root.seq < end.seq):
            root = IndexRoot(*start)
        last = min(root.seq + EVENTS_PER_STEP, end.seq)
        if last <= root.seq:
            return True
        found = await event_index.events_between(transaction, account_ref, root.seq, last)
        seq, hash = root.seq, root.hash
        for event in found:
            if (event.seq, event.prev_hash, event.is_sound) != (seq + 1, hash, True):
                break
            seq, hash = event.seq, event.hash
        if seq < last or (seq == end.seq and hash != end.hash):
            return Break(min(seq + 1, last), f"event {min(seq + 1, last)} is missing or changed")
        leaves = {event.message.int >> 88: event.message for event in found if event.message}
        wanted = {node for message in leaves.values() for node in index_tree.keys_of(message)}
        tree = IndexTree(root, await event_index.read(transaction, account, wanted), start.seq)
        tree.add(found)
        await event_index.write(transaction, account, tree.changed(key))
        return seq == end.seq
