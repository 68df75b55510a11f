"""Bounces and complaints, as other servers mail them to a node."""

from rig.sender import Sender


def report(kind: str, fields: str, original: bytes = b"") -> bytes:
    return (
        f"From: MAILER-DAEMON@example.org\r\n"
        f"Content-Type: multipart/report; report-type={kind}; boundary=b\r\n\r\n"
        f"--b\r\n\r\nA report.\r\n--b\r\nContent-Type: message/{kind}\r\n\r\n{fields}\r\n\r\n"
        f"--b\r\nContent-Type: message/rfc822\r\n\r\n{original.decode()}\r\n--b--\r\n"
    ).encode()


def dsn(
    recipient: str,
    action: str = "failed",
    status: str = "5.1.1",
    words: str = "550 5.1.1 No such user",
) -> bytes:
    fields = f"Reporting-MTA: dns; mx.example.org\r\n\r\nFinal-Recipient: rfc822; {recipient}\r\n"
    fields += f"Action: {action}\r\nStatus: {status}\r\nDiagnostic-Code: smtp; {words}"
    return report("delivery-status", fields)


def arf(original: bytes = b"") -> bytes:
    return report("feedback-report", "Feedback-Type: abuse\r\nVersion: 1", original)


def post(sender: Sender, to: str, raw: bytes) -> None:
    with sender.node.smtp("inbound") as client:
        client.sendmail("", to, raw)
