"""The whole way: the official SDK, our engine, STARTTLS, a real Postfix, and dkimpy."""

from email import message_from_bytes, policy

import dkim
import pytest

from rig import postfix
from rig.sender import dialogue, notes
from rig.waiting import wait_for

pytestmark = pytest.mark.skipif(
    postfix.why_unavailable() is not None, reason=str(postfix.why_unavailable())
)


def test_mail_from_the_sdk_lands_in_a_postfix_mailbox(
    start_node, new_sender, dns, domain, certificate, tmp_path
):
    certificate.private_key_and_cert_chain_pem.write_to_path(tmp_path / "mx.pem")
    dns.route(domain, "127.0.0.1")
    with postfix.receiver([domain], cert=tmp_path / "mx.pem") as receiver:
        live = new_sender(start_node(delivery={"port": receiver.port}))

        message = live.attempt(
            f"a@{domain}",
            subject="Grüße",
            text=".a line that starts with a dot",
            html="<p>Sent.</p>",
            attachments=[{"filename": "a.pdf", "content_type": "application/pdf", "content": b"%"}],
        )
        assert message["status"] == "delivered"
        (stored,) = wait_for(receiver.messages, "Postfix to fill the mailbox")

    stored = stored.replace(b"\n", b"\r\n")
    assert stored.endswith(message["content"]["raw"].encode())
    assert dkim.verify(stored, dnsfunc=lambda name, timeout=5: dns.txt(name.decode()))
    assert "with ESMTPS" in message_from_bytes(stored, policy=policy.default)["Received"]
    assert ("C", b"STARTTLS") in dialogue(message) and "TLSv1.3" in notes(message)
    assert "queued as" in message["smtp"]["message"]
