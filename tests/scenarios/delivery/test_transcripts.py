"""A transcript is what passed on the wire, and only for its own message."""

import json
from base64 import b64decode
from hashlib import sha256

from rig.receiver import in_turn
from rig.sender import dialogue, notes, transcript


def test_a_transcript_equals_what_the_server_recorded(live, listen, dns, domain):
    script = {
        "greeting": b"220-mx.example.org \xe0 votre service  \r\n220 ",
        "MAIL": b"250 2.1.0 NUL \x00 and a bare \r within",
        "RCPT": "250 2.1.5 Grüße".encode(),
        ".": b"250 2.0.0 Re\xe7u \xff\xfe",
    }
    mx = listen(script, extensions=["8BITMIME"])
    dns.route(domain, mx.host)

    message = live.attempt(f"a@{domain}")

    assert message["status"] == "delivered"
    assert dialogue(message) == mx.sessions[0].lines
    assert [b64decode(line["base64"]) for line in transcript(message) if "base64" in line] == [
        script["greeting"].split(b"\r\n")[0],
        script["MAIL"],
        script["."],
    ]


def test_a_pipelined_transcript_over_tls_is_in_wire_order(live, listen, dns, domain, tls):
    mx = listen(tls=tls)
    dns.route(domain, mx.host)

    lines = dialogue(live.attempt(f"a@{domain}"))

    (session,) = mx.sessions
    for side in "CS":
        assert [text for direction, text in lines if direction == side] == session.said(side)
    assert [text[:4] for _, text in lines[-8:]] == [
        *(b"MAIL", b"RCPT", b"DATA"),
        *(b"250 ", b"250 ", b"354 "),
        *(b".", b"250 "),
    ]


def test_notes_name_the_host_and_stand_in_for_the_body(live, mx, domain):
    message = live.attempt(f"a@{domain}", text="Only for the recipient")

    (mail,) = mx.mail
    for fact in (f"mx1.{domain}", mx.host, str(len(mail.data)), sha256(mail.data).hexdigest()):
        assert fact in notes(message)
    assert "Only for the recipient" not in json.dumps(message["waybill"])
    assert f"SIZE={len(mail.data)}" in mail.parameters
    times = [line["ms"] for line in transcript(message)]
    assert times == sorted(times)


def test_a_reused_connection_shows_nothing_of_other_messages(live, neighbour, mx, domain):
    mx.script["."] = lambda session: f"250 2.0.0 Stored for {session.recipient}".encode()
    mx.script["RCPT"] = in_turn(None, b"550 5.1.1 <refused@> is unknown")

    neighbour.attempt(f"accepted@{domain}")
    neighbour.attempt(f"refused@{domain}")
    message = live.attempt(f"ours@{domain}")

    (session,) = mx.sessions
    assert b"RSET" in session.said("C")
    opening = session.lines[: session.lines.index(("S", b"250 SMTPUTF8")) + 1]
    assert dialogue(message)[: len(opening)] == opening
    assert sorted(dialogue(message)[len(opening) :]) == sorted(session.lines[-8:])
    for foreign in ("accepted@", "refused@", mx.mail[0].sender):
        assert foreign not in json.dumps(message)


def test_a_reply_that_never_ends_is_cut_short(live, mx, domain):
    mx.script["RCPT"] = b"\r\n".join([b"250-" + b"and more " * 100] * 5000)

    message = live.attempt(f"a@{domain}")

    assert (message["status"], message["recordIntact"]) == ("queued", True)
    assert len(json.dumps(transcript(message))) < 500_000
    assert not mx.mail
