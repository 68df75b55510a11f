"""The server's side of the dialogue, on memory streams."""

import re
import ssl
from base64 import b64encode

import pytest
import trio
import trio.testing
import trustme
from hypothesis import given
from hypothesis import strategies as st

from waybill_engine.concurrency.memory_budget import MemoryBudget
from waybill_engine.smtp.server import OK, Handler, ServerConfig, ServerReply, ServerSession

SERVICE = ServerConfig("mta.example.com", 1000, 300, MemoryBudget(1 << 20))
OPENING = b"EHLO c\r\nMAIL FROM:<>\r\nRCPT TO:<a@example.org>\r\nDATA\r\n"
LOGIN = b"AUTH PLAIN " + b64encode(b"\0anyone\0right")


class Mailbox(Handler):
    takes_logins = True

    def __init__(self, logins_need_tls=False):
        self.logins_need_tls = logins_need_tls
        self.mail = []

    async def log_in(self, password):
        return ServerReply(235 if password == "right" else 535, "")

    async def recipient(self, address):
        return ServerReply(550, address) if address.startswith("gone") else OK

    async def message(self, transaction, content):
        self.mail.append(content)
        return OK


def codes(replies):
    return [int(code) for code in re.findall(rb"^(\d{3}) ", replies, re.MULTILINE)]


def converse(*pieces, handler=None, service=SERVICE, pause=0.001, stopping=False):
    """The codes after the greeting. The last is 421 if the client is left idle."""

    async def run():
        ours, theirs = trio.testing.memory_stream_pair()
        session = ServerSession(ours, service, handler or Mailbox())

        async def speak():
            for piece in pieces:
                await theirs.send_all(piece)
                await trio.sleep(pause)
            if stopping:
                session.wind_down()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(speak)
            await session.run()
            nursery.cancel_scope.cancel()
        return b"".join([data async for data in theirs])

    replies = trio.run(run, clock=trio.testing.MockClock(autojump_threshold=0))
    assert re.fullmatch(rb"(\d{3}[ -][ -~]{0,506}\r\n)+", replies)
    return codes(replies)[1:]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (b"|WHAT|\xff\0|HELP|EHLO", [500, 500, 500, 502, 501]),
        (b"MAIL FROM:<>|RCPT TO:<a@b>|DATA|" + LOGIN, [503, 503, 503, 503]),
        (b'helo c|mail from: <>|RCPT TO: <"a@b"@example.com>|RSET|DATA', [250] * 4 + [503]),
        (b"EHLO c|MAIL TO:<>|MAIL FROM:<a|MAIL FROM:<> RET=FULL", [250, 501, 501, 555]),
        (
            b"EHLO c|MAIL FROM:<> SIZE=1001|MAIL FROM:<> SIZE=1000|MAIL FROM:<>",
            [250, 552, 250, 503],
        ),
        (b"EHLO c|MAIL FROM:<>|RCPT TO:<gone@b>|DATA|RCPT a", [250, 250, 550, 554, 501]),
        (b"NOOP " + b"x" * 5000 + b"|STARTTLS", [500, 502]),
        (b"EHLO c|AUTH CRAM-MD5|AUTH PLAIN !|AUTH LOGIN|*", [250, 504, 501, 334, 501]),
        (b"EHLO c|AUTH LOGIN|eA==|cmlnaHQ=|" + LOGIN, [250, 334, 334, 235, 503]),
        (b"EHLO c|MAIL FROM:<>" + b"|RCPT TO:<a@b>" * 101, [250] * 102 + [452]),
        (b"EHLO c|MAIL FROM:<>" + b"|RCPT TO:<gone@b>" * 99, [250] * 2 + [550] * 99),
    ],
    ids=lambda value: repr(value[:40]),
)
def test_each_command_gets_its_reply_and_the_session_goes_on(script, expected):
    assert converse(script.replace(b"|", b"\r\n") + b"\r\nQUIT\r\n") == [*expected, 221]


def test_endless_bad_commands_or_passwords_end_the_session():
    assert converse(b"WHAT\r\n" * 60) == [500] * 50 + [421]
    assert converse(b"EHLO c\r\n" + b"AUTH PLAIN AHgAeQ==\r\n" * 9) == [250, *[535] * 5, 421]


def test_a_message_past_the_limit_is_refused_and_the_next_is_taken():
    fits, mailbox = b"x" * 998 + b"\r\n", Mailbox()
    pieces = [
        OPENING,
        fits * 3,
        b".\r\n",
        OPENING,
        b"x" + fits + b".\r\n",
        OPENING,
        fits + b".\r\n",
    ]
    assert converse(*pieces, handler=mailbox)[4::5] == [552, 552, 250]
    assert mailbox.mail == [fits]


def test_a_large_message_is_deferred_while_others_hold_the_memory():
    memory = MemoryBudget(200_000)
    memory.try_take(150_000)
    service = SERVICE._replace(max_message_bytes=1 << 20, memory=memory)
    assert converse(OPENING, *[b"x" * 30_000] * 10, b"\r\n.\r\n", service=service)[4] == 452
    assert memory.used == 150_000


def test_a_client_that_is_idle_or_trickles_is_closed():
    assert converse(b"NOOP\r\n", b"QUIT\r\n", pause=299) == [250, 221]
    assert converse(b"NOOP\r\n", b"QUIT\r\n", pause=301) == [250, 421]
    assert converse(b"Q", b"U", b"IT\r\n", pause=200) == [421]
    assert converse(OPENING, *[b"x"] * 5, b"\r\n.\r\n", pause=100)[3:] == [354, 421]


def test_a_node_that_stops_during_a_login_does_not_refuse_the_password():
    assert converse(b"EHLO c\r\nAUTH LOGIN eA==\r\n", stopping=True) == [250, 334, 421]


@pytest.mark.parametrize(
    "end", [b"\n.\n", b"\n.\r\n", b"\r\n.\n", b"\r.\r", b"\r\n.\r", b"\r.\r\n"]
)
def test_only_crlf_dot_crlf_ends_a_message(end):
    mailbox = Mailbox()
    replies = converse(OPENING + b"one" + end + OPENING + b"two\r\n.\r\nQUIT\r\n", handler=mailbox)
    assert replies == [250, 250, 250, 354, 250, 221]
    assert mailbox.mail[0].endswith(OPENING + b"two\r\n")


@given(st.lists(st.text(".a \xe9", max_size=4), max_size=8), st.integers(1, 9))
def test_content_arrives_as_it_was_however_it_is_split(lines, step):
    content, mailbox = "".join(line + "\r\n" for line in lines).encode(), Mailbox()
    wire = OPENING + re.sub(rb"(?m)^\.", b"..", content) + b".\r\n"
    converse(*(wire[n : n + step] for n in range(0, len(wire), step)), handler=mailbox)
    assert mailbox.mail == [content]


WORDS = [OPENING, LOGIN, *b'\r\n|\r\n.\r\n|EHLO c|MAIL FROM:|RCPT TO:|<|>|"|AUTH LOGIN'.split(b"|")]


@given(st.lists(st.sampled_from(WORDS) | st.binary(max_size=12), max_size=25))
def test_any_input_gets_well_formed_replies_that_do_not_depend_on_its_splitting(pieces):
    replies = converse(*pieces)
    assert replies[-1] in (221, 421) and replies == converse(b"".join(pieces))


@pytest.fixture(scope="module")
def contexts():
    authority, server = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.issue_cert(SERVICE.name).configure_cert(server)
    authority.configure_trust(client)
    return SERVICE._replace(tls=server), client


def test_a_login_made_in_the_clear_is_not_carried_into_tls(contexts):
    script = b"EHLO c\r\n" + LOGIN + b"\r\nSTARTTLS\r\nQUIT\r\n"
    assert converse(script, service=contexts[0]) == [250, 235, 503, 221]


async def test_a_login_waits_for_tls_which_forgets_all_that_came_before(contexts):
    (service, client), (ours, theirs) = contexts, trio.testing.memory_stream_pair()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(ServerSession(ours, service, Mailbox(logins_need_tls=True)).run)
        await theirs.receive_some()
        await theirs.send_all(b"EHLO c\r\n" + LOGIN + b"\r\nSTARTTLS\r\nEHLO injected\r\n")
        clear = await theirs.receive_some()
        secure = trio.SSLStream(theirs, client, server_hostname=service.name, https_compatible=True)
        await secure.send_all(LOGIN + b"\r\nEHLO c\r\nSTARTTLS\r\n" + LOGIN + b"\r\nQUIT\r\n")
        private = await secure.receive_some()
    assert codes(clear) == [250, 538, 220] and b"AUTH PLAIN" not in clear
    assert codes(private) == [503, 250, 503, 235, 221] and b"AUTH PLAIN LOGIN" in private
