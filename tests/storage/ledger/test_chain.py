from datetime import UTC, datetime, timedelta
from uuid import UUID

import pytest
import rfc8785
from hypothesis import given
from hypothesis import strategies as st

from waybill_storage import ids
from waybill_storage.db.keyring import DecryptionFailed, Keyring
from waybill_storage.ledger import chain

keys = st.text(st.characters(codec="ascii"))
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53) + 1, 2**53 - 1) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(keys, inner),
    max_leaves=10,
)


@given(st.dictionaries(keys, values))
def test_our_encoding_of_any_detail_is_rfc_8785(detail):
    assert chain.canonical(detail) == rfc8785.dumps(detail)


def test_equal_details_hash_differently():
    account_ref = chain.AccountRef(1, "acc_x")
    assert len({chain.new_event(account_ref, "t", {"a": 1}).detail_hash for _ in range(3)}) == 3


@given(st.uuids())
def test_an_id_reads_back_only_under_its_own_prefix(id):
    shown = ids.show_id("msg", id)
    assert (len(shown), ids.parse_id("msg", shown), ids.parse_id("dom", shown)) == (26, id, None)


def test_ids_are_uuid_7_and_sort_by_their_time():
    id = ids.new_id()
    moment = ids.time_of(id)
    assert id.version == 7 and abs(datetime.now(UTC) - moment) < timedelta(minutes=1)
    assert ids.first_id_at(moment) <= id < ids.first_id_at(moment + timedelta(microseconds=1))


@given(st.binary())
def test_a_ciphertext_opens_only_unchanged_and_in_its_own_row(plaintext):
    keyring, row = Keyring({1: b"k" * 32}), UUID(int=1)
    sealed = keyring.seal(b"body", row, plaintext)
    assert sealed[0] == 1 and keyring.open(b"body", row, sealed) == plaintext
    for purpose, id, data in [
        (b"body", UUID(int=2), sealed),
        (b"header", row, sealed),
        (b"body", row, sealed[:-1]),
        (b"body", row, b""),
    ]:
        with pytest.raises(DecryptionFailed):
            keyring.open(purpose, id, data)
