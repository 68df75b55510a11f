"""Submitting the load's messages by SMTP, with STARTTLS and a login."""

import re
import smtplib
import ssl
from collections.abc import Iterator, Sequence
from contextlib import closing
from urllib.parse import urlsplit

from rig.node import Account, Node

_SILENCE_SECONDS = 2.5  # less than a freeze, so that a retry races the message that it repeats
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_TLS.check_hostname = False
_TLS.verify_mode = ssl.CERT_NONE


def submit(node: Node, account: Account, recipients: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Send each recipient a message, in one session, and yield its address and the message's id.

    A refusal raises SMTPResponseException, and no answer raises another OSError.
    """
    try:
        port = node.smtp_port("submission")
    except IndexError:
        raise ConnectionRefusedError("the node is starting") from None
    host = urlsplit(node.url).hostname or ""
    sender = f"orders@{account.name}.example.com"
    with closing(smtplib.SMTP(host, port, "client.example.net", _SILENCE_SECONDS)) as client:
        _expect(client.ehlo())
        client.starttls(context=_TLS)
        _expect(client.ehlo())
        client.user, client.password = account.name, account.key
        client.auth("PLAIN", client.auth_plain)
        for recipient in recipients:
            _expect(client.mail(sender))
            _expect(client.rcpt(recipient))
            reply = client.data(
                f"From: {sender}\r\nTo: {recipient}\r\nSubject: Your order\r\n"
                f"X-Waybill-Idempotency-Key: {recipient}\r\n\r\nIt has shipped.\r\n"
            )
            yield recipient, re.findall(r"msg_[\w-]+", _expect(reply))[0]


def _expect(reply: tuple[int, bytes]) -> str:
    if reply[0] != 250:
        raise smtplib.SMTPResponseException(*reply)
    return reply[1].decode()
