from hypothesis import given
from hypothesis import strategies as st

from waybill_engine.mail.verp import MessageRef, make_token, read_token
from waybill_storage.db.keyring import Keyring

KEYRING = Keyring({1: b"k" * 32})
references = st.builds(MessageRef, st.integers(1, 2**31 - 1), st.uuids())


@given(references)
def test_a_token_fits_a_local_part_and_survives_any_letter_case(reference):
    token = make_token(KEYRING, reference)
    assert len(token) <= 64 and token.isalnum() and token == token.lower()
    assert read_token(KEYRING, token) == read_token(KEYRING, token.upper()) == reference


@given(references, st.integers(0, 48))
def test_a_changed_or_foreign_token_is_refused(reference, place):
    token = make_token(KEYRING, reference)
    changed = token[:place] + ("b" if token[place] == "a" else "a") + token[place + 1 :]
    assert read_token(KEYRING, changed) is None
    assert read_token(Keyring({1: b"x" * 32}), token) is None


@given(st.text())
def test_other_text_is_no_token(text):
    assert read_token(KEYRING, text) is None
