"""Opportunistic TLS: used when it works, and never in the way of delivery."""

import ssl
from hashlib import sha256

from rig.receiver import HangUp
from rig.sender import dialogue, notes


def test_any_certificate_is_accepted_and_its_fingerprint_noted(live, mx, domain, tls, certificate):
    mx.tls = tls

    message = live.attempt(f"a@{domain}")

    der = ssl.PEM_cert_to_DER_cert(certificate.cert_chain_pems[0].bytes().decode())
    assert [mail.tls for mail in mx.mail] == [True]
    assert "TLSv1.3" in notes(message) and sha256(der).hexdigest() in notes(message)
    assert dialogue(message).count(("C", b"EHLO mta.example.com")) == 2


def test_the_server_name_is_the_normalised_mx_host(live, mx, dns, domain, certificate):
    names = []
    mx.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    mx.tls.sni_callback = lambda _socket, name, _context: names.append(name)
    certificate.configure_cert(mx.tls)
    dns.set(domain, "MX", f"10 MX1.{domain.upper()}.")

    live.attempt(f"a@{domain}")

    assert names == [f"mx1.{domain}"]


def test_a_failed_handshake_is_followed_by_one_plaintext_connection(live, mx, domain):
    mx.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)  # with no certificate, no handshake succeeds

    message = live.attempt(f"a@{domain}")

    assert (message["status"], message["attempts"]) == ("delivered", 1)
    assert [b"STARTTLS" in session.said("C") for session in mx.sessions] == [True, False]
    assert "plaintext" in notes(message)


def test_a_hang_up_in_place_of_the_handshake_falls_back_too(live, mx, domain, tls):
    mx.tls, mx.script["STARTTLS"] = tls, HangUp(b"220 2.0.0 Ready")

    assert live.attempt(f"a@{domain}")["status"] == "delivered"
    assert [mail.tls for mail in mx.mail] == [False]


def test_a_refused_starttls_leaves_plaintext(live, mx, domain, tls):
    mx.tls, mx.script["STARTTLS"] = tls, b"454 4.7.0 TLS not available"

    assert live.attempt(f"a@{domain}")["status"] == "delivered"
    assert [mail.tls for mail in mx.mail] == [False]


def test_bytes_after_the_220_end_the_connection(live, mx, domain, tls):
    mx.tls, mx.script["STARTTLS"] = tls, b"220 2.0.0 Ready\r\n250 Slipped in before the handshake"

    live.attempt(f"a@{domain}")

    assert mx.sessions[0].said("C")[-1] == b"STARTTLS"
    assert not any(session.tls for session in mx.sessions)
