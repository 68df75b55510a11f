"""A receipt says whose word each thing is."""

from base64 import b64encode
from hashlib import sha256

import dkim
import pytest
from cryptography.hazmat.primitives import serialization as forms

from rig.operators import OperatorClient
from rig.receipts import receipt_of, story_of
from rig.returned_mail import arf, dsn, post
from rig.sender import Sender, detail, history
from waybill_engine.mail.dkim import new_key, public_key_text


@pytest.fixture(scope="module")
def key():
    return new_key()


@pytest.fixture(scope="module")
def operator(shop):
    return OperatorClient(shop.node, "support")


@pytest.fixture
def signed(dns, key):
    def sign(raw, signer, author, **options):
        dns.set_txt(f"s._domainkey.{signer}", f"v=DKIM1; p={public_key_text(key)}")
        raw = raw.replace(b"MAILER-DAEMON@example.org", author.encode(), 1)
        form = forms.Encoding.PEM, forms.PrivateFormat.TraditionalOpenSSL, forms.NoEncryption()
        return dkim.sign(raw, b"s", signer.encode(), key.private_bytes(*form), **options) + raw

    return sign


def lift(by, shop, address):
    return by.request("DELETE", f"/v1/suppressions/{address}", shop).is_success


def test_a_false_complaint_is_a_third_partys_word_and_an_operator_can_lift_it(
    shop, operator, mx, domain
):
    id = shop.attempt(address := f"a@{domain}")["id"]
    post(shop, mx.mail[0].sender, raw := arf())

    found = detail(shop.read(id), "complained")
    assert (found["peer"], found["reportSha256"]) == ("127.0.0.1", sha256(raw).hexdigest())
    assert (found["dkim"], found["authenticated"]) == ("none", False)
    told = "a third party reported a complaint from 127.0.0.1. That is its word, and the report was"
    assert f"{told} not authenticated" in story_of(receipt_of(shop, id))
    assert not shop.request("DELETE", f"/v1/suppressions/{address}").is_success
    assert lift(operator, shop, address) and shop.attempt(address)["status"] == "delivered"


@pytest.mark.parametrize("form", [(b"simple", b"simple"), (b"relaxed", b"relaxed")])
def test_a_complaint_signed_by_the_recipients_server_is_final(
    shop, operator, signed, mx, domain, form
):
    id = shop.attempt(f"a@{domain}")["id"]
    post(shop, mx.mail[0].sender, signed(arf(), domain, f"abuse@{domain}", canonicalize=form))

    assert f"the report was signed by {domain}" in story_of(receipt_of(shop, id))
    assert not lift(operator, shop, f"a@{domain}")


@pytest.mark.parametrize("case", ["a stranger", "a neighbour", "changed", "partly signed"])
def test_other_signatures_authenticate_nothing(shop, signed, mx, domain, case):
    id, raw, own = shop.attempt(f"a@{domain}")["id"], dsn(f"a@{domain}"), f"postmaster@{domain}"
    raw, result = {
        "a stranger": (signed(raw, "other.example.net", own), "pass"),
        "a neighbour": (signed(raw, domain, f"eve@{domain}"), "pass"),
        "changed": (signed(raw, domain, own).replace(b"A report", b"A retort"), "fail"),
        "partly signed": (
            signed(raw, domain, own, length=True) + b64encode(b"+") + b"\r\n",
            "fail",
        ),
    }[case]
    post(shop, mx.mail[0].sender, raw)

    found = detail(shop.read(id), "bounced")
    assert (found["dkim"], found["authenticated"]) == (result, False)


def test_a_named_reporter_is_believed_and_a_return_path_expires(
    start_node, new_sender, signed, mx, domain
):
    smtp = {"inbound": "127.0.0.1:0", "trusted_reporters": ["fbl.example.net"]}
    shop = new_sender(start_node(smtp=smtp))
    hasty = Sender(start_node(smtp=smtp | {"report_max_age": "1ms"}), shop.account)
    id = shop.attempt(f"ann@{domain}")["id"]
    raw = signed(arf(), "fbl.example.net", "loop@fbl.example.net")

    post(hasty, mx.mail[0].sender, raw)
    assert "complained" not in history(shop.read(id))
    post(shop, mx.mail[0].sender, raw)
    assert detail(shop.read(id), "complained")["authenticated"] is True


def test_a_simulated_delivery_says_so_first(sandbox):
    receipt = receipt_of(sandbox, sandbox.attempt("ann@example.org")["id"])

    assert receipt["statement"]["simulated"] and receipt["events"][-1]["detail"]["simulated"]
    assert story_of(receipt).startswith("This is a test account's mail.")


def test_an_unchecked_certificate_and_a_clear_connection_are_marked(live, dns, listen, tls, domain):
    dns.route(domain, listen(tls=tls).host)
    dns.route(f"clear.{domain}", listen().host)

    unchecked, clear = (live.attempt(f"a@{each}{domain}") for each in ("", "clear."))

    assert detail(unchecked, "delivered")["certificate"] == "unchecked"
    assert "certificate was not checked" in story_of(receipt_of(live, unchecked["id"]))
    assert "was not encrypted" in story_of(receipt_of(live, clear["id"]))
