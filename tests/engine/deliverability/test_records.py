"""The readers of tag lists and keys, on any text, and the pace of the monitor."""

import re
from base64 import b64encode

import pytest
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import ed25519
from hypothesis import given
from hypothesis import strategies as st

from waybill_engine.deliverability import dkim_record, dmarc
from waybill_engine.deliverability.monitor import pause_between
from waybill_engine.deliverability.tag_list import parse_tags, write_tags
from waybill_engine.mail import dkim
from waybill_engine.mail.dkim_import import read_private_key

KEY = dkim.new_key()
PUBLIC = dkim.public_key_text(KEY)
PIECES = 'v p sp rua pct = ; , DMARC1 DKIM1 none reject mailto:a@b 50 é \0 " k rsa'.split(" ")
TEXTS = st.lists(st.sampled_from([*PIECES, " "]), max_size=14).map("".join)


def pem(key=KEY, form=forms.PrivateFormat.TraditionalOpenSSL, encryption=None):
    return key.private_bytes(forms.Encoding.PEM, form, encryption or forms.NoEncryption()).decode()


@given(st.dictionaries(st.from_regex(r"[a-z]{1,4}", fullmatch=True), st.text("ab:=,@"), min_size=1))
def test_a_written_tag_list_reads_back(tags):
    assert parse_tags(write_tags(tags)) == tags


@given(TEXTS)
def test_a_mended_dmarc_record_is_valid_and_mending_it_again_changes_nothing(text):
    mended = dmarc.read("a.example", [f"v=DMARC1;{text}"]).mended("r@example.com")

    again = dmarc.read("a.example", [mended])

    assert (again.problem, again.mended("r@example.com")) == (None, mended)
    assert again.reports_to("r@example.com")


@given(TEXTS)
def test_no_record_passes_without_our_key(text):
    assert dkim_record.judge([text], PUBLIC)[0] in ("fail", "not_found")


@pytest.mark.parametrize(
    "text",
    [
        pem(),
        pem(form=forms.PrivateFormat.PKCS8),
        pem().replace("\n", "\r\n"),
        pem().replace("\n", "\\n"),
        pem().replace("\n", " "),
        f"\ufeffBag Attributes\n{pem()}\n",
        b64encode(dkim.dump_key(KEY)).decode(),
    ],
    ids=lambda _: "",
)
def test_a_private_key_is_read_however_it_was_pasted(text):
    assert dkim.public_key_text(read_private_key(text)) == PUBLIC


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (pem(encryption=forms.BestAvailableEncryption(b"x")), "passphrase"),
        (f"v=DKIM1; p={PUBLIC}", "public key"),
        (pem(ed25519.Ed25519PrivateKey.generate(), forms.PrivateFormat.PKCS8), "not an RSA key"),
        (pem()[:900], "not an RSA private key"),
    ],
    ids=lambda value: value[:12],
)
def test_an_unusable_key_is_refused_by_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        read_private_key(text)


@given(st.integers(40, 1200))
def test_a_key_with_any_byte_changed_is_refused_and_not_quoted(place):
    der = bytearray(dkim.dump_key(KEY))
    der[place] ^= 0x10

    with pytest.raises(ValueError, match=r"^(is|has) ") as refusal:
        read_private_key(b64encode(der).decode())

    assert not re.search(r"[\w+/]{20}", str(refusal.value))


def test_ten_thousand_domains_are_checked_about_one_a_second():
    assert 10_000 * pause_between(10_000, 6 * 3600) == 3 * 3600


@pytest.mark.parametrize(
    ("found", "mended"),
    [
        ("v=DMARC1; p=reject; pct=10%", "p=reject; pct=10"),
        ("v=DMARC1; p=reject; sp=non", "p=reject; sp=none"),
        ("v=DMARC1, p=reject, fo=1.", "p=reject; fo=1"),
        (
            "v=DMARC1; p=none; rua=mailto:a@x.org, b@x.org",
            "p=none; rua=mailto:a@x.org,mailto:b@x.org",
        ),
    ],
)
def test_a_mended_dmarc_record_keeps_what_was_meant(found, mended):
    record = dmarc.read("a.example", [found])

    assert record.problem and record.mended(None) == f"v=DMARC1; {mended}"
