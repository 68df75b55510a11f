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
ENVELOPE = b"EHLO c\r\nMAIL FROM:<>\r\nRCPT TO:<a@example.org>\r\n"
OPENING = ENVELOPE + b"DATA\r\n"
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


def test_a_slow_handler_is_not_cut_short_and_the_client_is_timed_again_after_it():
    class SlowMailbox(Mailbox):
        async def message(self, transaction, content):
            await trio.sleep(3 * SERVICE.idle_seconds)
            return await super().message(transaction, content)

    mailbox = SlowMailbox()
    assert converse(OPENING, b"one\r\n.\r\nNOOP\r\n", handler=mailbox)[4:] == [250, 250, 421]
    assert mailbox.mail == [b"one\r\n"]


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


CHUNKS = [ENVELOPE, b"BDAT 3\r\n", b"BDAT 9 LAST\r\n"]
WORDS = [OPENING, LOGIN, *b'\r\n|\r\n.\r\n|EHLO c|MAIL FROM:|RCPT TO:|<|>|"|AUTH LOGIN'.split(b"|")]


@given(st.lists(st.sampled_from(WORDS + CHUNKS) | st.binary(max_size=12), max_size=25))
def test_any_input_gets_well_formed_replies_that_do_not_depend_on_its_splitting(pieces):
    replies = converse(*pieces)
    assert replies[-1] in (221, 421, 521) and replies == converse(b"".join(pieces))


def chunk(data, last=False):
    return b"BDAT %d%b\r\n%b" % (len(data), b" LAST" if last else b"", data)


def check_dialogue(script, mail):
    """Each line is what the client sends, with | for CRLF, and then the code of the reply."""
    lines = [line.strip().rpartition(" -> ") for line in script.strip().splitlines()]
    wire = ENVELOPE + "".join(sent.strip() for sent, _, _ in lines).replace("|", "\r\n").encode()
    for pieces in ([wire], [bytes([byte]) for byte in wire]):
        mailbox = Mailbox()
        replies = converse(*pieces, b"QUIT\r\n", handler=mailbox)
        assert replies[3:] == [*(int(code) for _, _, code in lines), 221]
        assert mailbox.mail == mail


def test_chunks_are_joined_as_they_came_and_the_last_may_be_empty():
    script = """
        BDAT 8|..a|.|          -> 250
        NOOP|                  -> 250
        bdat 006|QUIT|         -> 250
        BDAT 0|                -> 250
        BDAT 0 last|           -> 250
        MAIL FROM:<>|          -> 250
        RCPT TO:<a@b>|         -> 250
        BDAT 3 LAST|end        -> 250
    """
    check_dialogue(script, [b"..a\r\n.\r\nQUIT\r\n", b"end"])


def test_a_chunk_out_of_sequence_is_skipped_and_not_obeyed():
    script = """
        BDAT 1 LAST|a          -> 250
        BDAT 6 LAST|QUIT|      -> 503
        MAIL FROM:<>|          -> 250
        RCPT TO:<gone@b>|      -> 550
        BDAT 6|QUIT|           -> 554
        RCPT TO:<a@b>|         -> 503
        BDAT 6 LAST|QUIT|      -> 503
    """
    check_dialogue(script, [b"a"])


def test_data_and_rcpt_cannot_follow_a_chunk():
    script = """
        BDAT 1|a               -> 250
        RCPT TO:<b@b>|         -> 503
        DATA|                  -> 503
        BDAT 1 LAST|b          -> 503
    """
    check_dialogue(script, [])


@pytest.mark.parametrize("reset", ["RSET", "EHLO c"])
def test_a_reset_forgets_the_chunks_so_far(reset):
    script = f"""
        BDAT 3|old             -> 250
        {reset}|               -> 250
        MAIL FROM:<>|          -> 250
        RCPT TO:<a@b>|         -> 250
        BDAT 3 LAST|new        -> 250
    """
    check_dialogue(script, [b"new"])


def test_every_chunk_past_the_limit_is_refused_and_the_next_message_is_taken():
    script = f"""
        BDAT 995|{"x" * 995}   -> 250
        BDAT 6|QUIT|           -> 552
        BDAT 0|                -> 552
        BDAT 6 LAST|QUIT|      -> 552
        MAIL FROM:<>|          -> 250
        RCPT TO:<a@b>|         -> 250
        BDAT 1000|{"x" * 1000} -> 250
        BDAT 0 LAST|           -> 250
    """
    check_dialogue(script, [b"x" * 1000])


@pytest.mark.parametrize(
    "size",
    ["", "-1", "+6", "6_0", "0x6", "\u0666", "6 FIRST", "6LAST", "9" * 21, "0" * 5000 + "6"],
    ids=lambda size: ascii(size[:8]),
)
def test_a_chunk_of_unknown_size_ends_the_session(size):
    command = f"BDAT {size}".encode()
    assert converse(ENVELOPE, command, b"\r\nNOOP\r\nNOOP\r\n")[3:] == [521]


@pytest.mark.parametrize(
    ("held", "ending", "expected"),
    [
        (0, chunk(b"", last=True), [250, 250, 250, 421]),
        (0, b"RSET\r\n", [250, 250, 250, 421]),
        (0, b"BDAT 9\r\ncut", [250, 250, 421]),
        (250_000, chunk(b"", last=True), [250, 452, 452, 421]),
    ],
)
def test_chunks_need_memory_and_always_give_it_back(held, ending, expected):
    memory = MemoryBudget(300_000)
    memory.try_take(held)
    service = SERVICE._replace(max_message_bytes=1 << 20, memory=memory)
    large = chunk(b"x" * 100_000)
    assert converse(ENVELOPE, large, large, ending, service=service)[3:] == expected
    assert memory.used == held


@pytest.mark.parametrize("filler", [b"NOOP\r\n", chunk(b""), chunk(b"x")])
def test_commands_between_chunks_buy_a_message_no_time(filler):
    assert converse(ENVELOPE + chunk(b"x"), *[filler] * 9, pause=110)[3:] == [250] * 3 + [421]


def test_a_message_may_come_a_byte_at_a_time():
    mailbox, service = Mailbox(), SERVICE._replace(max_message_bytes=1 << 20)
    wire = ENVELOPE + chunk(b"x") * 20_000 + chunk(b"", last=True)
    converse(wire, handler=mailbox, service=service)
    assert mailbox.mail == [b"x" * 20_000]


@given(st.lists(st.lists(st.sampled_from(WORDS), max_size=3), max_size=5), st.integers(1, 40))
def test_chunks_arrive_as_they_were_however_they_are_split(words, step):
    parts, mailbox = [b"".join(each) for each in words], Mailbox()
    wire = ENVELOPE + b"".join(map(chunk, parts)) + chunk(b"", last=True) + b"QUIT\r\n"
    replies = converse(*(wire[n : n + step] for n in range(0, len(wire), step)), handler=mailbox)
    assert replies == [250] * (len(parts) + 4) + [221]
    assert mailbox.mail == [b"".join(parts)]


async def test_a_node_that_stops_between_chunks_takes_the_rest_of_the_message():
    (ours, theirs), mailbox = trio.testing.memory_stream_pair(), Mailbox()
    async with trio.open_nursery() as nursery:
        nursery.start_soon((session := ServerSession(ours, SERVICE, mailbox)).run)
        await theirs.send_all(ENVELOPE + chunk(b"one"))
        await trio.testing.wait_all_tasks_blocked()
        session.wind_down()
        await theirs.send_all(chunk(b"two", last=True) + ENVELOPE)
    assert codes(await theirs.receive_some())[4:] == [250, 250, 421]
    assert mailbox.mail == [b"onetwo"]


async def test_replies_to_what_arrives_together_go_out_in_one_write():
    (ours, theirs), writes = trio.testing.memory_stream_pair(), []
    envelope = ENVELOPE.removeprefix(b"EHLO c\r\n")

    async def note_write():
        writes.append(ours.send_stream.get_data_nowait())

    ours.send_stream.send_all_hook = note_write
    async with trio.open_nursery() as nursery:
        nursery.start_soon(ServerSession(ours, SERVICE, Mailbox()).run)
        for flight in (
            ENVELOPE + chunk(b"one", last=True) + envelope + b"DATA\r\n",
            b"two\r\n.\r\n" + envelope + b"DATA\r\n",
            b"three\r\n.\r\nQUIT\r\n",
        ):
            await trio.testing.wait_all_tasks_blocked()
            await theirs.send_all(flight)
    assert list(map(codes, writes)) == [[220], [250] * 6 + [354], [250] * 3 + [354], [250, 221]]
    assert b"250-CHUNKING\r\n" in writes[1]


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
