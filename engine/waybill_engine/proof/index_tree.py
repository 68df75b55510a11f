"""A hash tree from message ids to a digest of each message's events. No I/O.

The chain shows that an event is real, but only a replay of all of it shows that none is missing.
The tree is that replay, done once and kept. Its root has a MAC, and names the event up to which it
counts. So someone without the secret can only make it older or unusable, and then it is rebuilt
from the chain, which fails at the gap.

A message's id starts with its time, so recent mail shares its nodes and an update touches few.
"""

import hmac
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from uuid import UUID

import msgspec
from msgspec import Struct

from waybill_storage.ids import show_time
from waybill_storage.ledger.event_index import IndexedEvent, NodeKey

ROOT: NodeKey = (0, 0)
MAX_RESTORES = 100

_SHIFTS = (112, 106, 100, 94, 88)  # a leaf has the messages of 256 ms, and a node 64 children

# By a child's prefix, or in a leaf by a message's id: the last `seq` below it, and its digest.
Entries = dict[bytes, tuple[int, bytes]]

_decode = msgspec.msgpack.Decoder(Entries).decode


class IndexDamaged(Exception):
    pass


class IndexRoot(Struct, array_like=True):
    seq: int
    hash: bytes
    restores: list[tuple[int, str]] = []  # the `seq` and time of each `chain.restored`
    entries: Entries = {}


def keys_of(message: UUID) -> list[NodeKey]:
    return [(level, message.int >> shift) for level, shift in enumerate(_SHIFTS, 1)]


def digest_of(hashes: Iterable[bytes], digest: bytes = b"") -> bytes:
    for hash in hashes:
        digest = sha256(digest + hash).digest()[:16]
    return digest


def open_root(key: bytes, content: bytes | None) -> IndexRoot | None:
    if content and hmac.compare_digest(content[:32], hmac.digest(key, content[32:], "sha256")):
        return msgspec.msgpack.decode(content[32:], type=IndexRoot)
    return None


class IndexTree:
    """The root, and those of the stored nodes that some messages need."""

    def __init__(self, root: IndexRoot, stored: Mapping[NodeKey, bytes], pruned_to: int) -> None:
        self.root = root
        self._stored = stored
        self._pruned_to = pruned_to
        self._opened: dict[NodeKey, Entries] = {}
        self._parents: dict[NodeKey, Entries] = {}

    def digest(self, message: UUID) -> bytes:
        """Return the digest of a message's events, which is empty if it has none."""
        return self._leaf(message).get(message.bytes, (0, b""))[1]

    def add(self, events: Sequence[IndexedEvent]) -> None:
        for event in events:
            if event.message:
                leaf, name = self._leaf(event.message), event.message.bytes
                leaf[name] = event.seq, digest_of([event.hash], leaf.get(name, (0, b""))[1])
            if event.restored_at:
                self.root.restores.append((event.seq, show_time(event.restored_at)))
        self.root.seq, self.root.hash = events[-1].seq, events[-1].hash
        del self.root.restores[:-MAX_RESTORES]

    def changed(self, key: bytes) -> dict[NodeKey, tuple[int, bytes]]:
        """Return the nodes to store after `add`, the root included."""
        nodes = {}
        for node in sorted(self._opened, reverse=True):
            content = msgspec.msgpack.encode(entries := self._opened[node])
            last = max(seq for seq, _ in entries.values())
            nodes[node] = last, content
            self._parents[node][node[1].to_bytes(6)] = last, sha256(content).digest()
        content = msgspec.msgpack.encode(self.root)
        return nodes | {ROOT: (self.root.seq, hmac.digest(key, content, "sha256") + content)}

    def _leaf(self, message: UUID) -> Entries:
        if (entries := self._opened.get((len(_SHIFTS), message.int >> _SHIFTS[-1]))) is None:
            entries = self.root.entries
            for key in keys_of(message):
                if key not in self._opened:
                    self._opened[key], self._parents[key] = self._open(key, entries), entries
                entries = self._opened[key]
        return entries

    def _open(self, key: NodeKey, parent: Entries) -> Entries:
        last, digest = parent.get(key[1].to_bytes(6), (0, b""))
        content = self._stored.get(key, b"")
        if sha256(content).digest() == digest:
            return _decode(content)
        if last > self._pruned_to:
            raise IndexDamaged
        return {}
