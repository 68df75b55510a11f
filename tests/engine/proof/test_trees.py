"""The two hash trees: of checkpoints for a time-stamp, and of each message's events."""

from hashlib import sha256
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

from waybill_engine.proof import index_tree
from waybill_engine.proof.index_tree import ROOT, IndexDamaged, IndexRoot, IndexTree
from waybill_engine.proof.timestamps import root_of, tree_of
from waybill_storage.ledger.event_index import IndexedEvent

KEY = b"k" * 32
ids = st.builds(lambda a, b: UUID(int=(1 << a) + b), st.integers(80, 127), st.integers(0, 3))


@given(st.integers(1, 70))
def test_each_path_leads_from_its_own_leaf_to_the_root(count):
    leaves = [sha256(bytes([n])).digest() for n in range(count)]
    root, paths = tree_of(leaves)

    assert set(map(root_of, leaves, paths)) == {root}
    assert root not in {root_of(bytes(32), path) for path in paths}


@given(st.lists(st.lists(ids, min_size=1, max_size=8), min_size=1, max_size=5), st.data())
def test_the_index_knows_every_event_however_it_was_batched_and_notices_damage(batches, data):
    stored, root, hashes = {}, IndexRoot(0, bytes(32)), {}
    for batch in batches:
        tree, events = IndexTree(root, stored, 0), []
        for seq, message in enumerate(batch, root.seq + 1):
            hashes.setdefault(message, []).append(hash := sha256(b"%d" % seq).digest())
            blank = IndexedEvent(*[None] * len(IndexedEvent._fields))
            events.append(blank._replace(seq=seq, message=message, hash=hash))
        tree.add(events)
        stored |= {key: content for key, (_, content) in tree.changed(KEY).items()}
        root = index_tree.open_root(KEY, stored[ROOT])

    for message, own in hashes.items():
        assert IndexTree(root, stored, 0).digest(message) == index_tree.digest_of(own)
    assert index_tree.open_root(b"another key", stored[ROOT]) is None
    del stored[data.draw(st.sampled_from(index_tree.keys_of(message)))]
    with pytest.raises(IndexDamaged):
        IndexTree(root, stored, 0).digest(message)
