"""The client's side of SMTP, without I/O.

A dialogue is a generator. It yields steps, and is sent the reply to each. When no reply can come,
`SessionFailed` is thrown into it.
"""

from base64 import b64encode
from collections.abc import Generator
from enum import StrEnum
from typing import NamedTuple, TypeVar

from waybill_engine.smtp.replies import Reply

T = TypeVar("T")


class Stage(StrEnum):
    DNS = "dns"
    CONNECT = "connect"
    GREETING = "greeting"
    EHLO = "ehlo"
    TLS = "tls"
    AUTH = "auth"
    MAIL = "mail"
    RCPT = "rcpt"
    DATA = "data"
    MESSAGE = "message"  # the content, its final dot, and the reply to that
    RESET = "reset"


class Result(NamedTuple):
    """How a conversation ended: with the server's reply, or with our description of an error."""

    stage: Stage
    reply: Reply | None = None
    error: str | None = None
    unknown: bool = False  # the final dot went out and nothing came back
    ours: bool = False  # the fault is this node's, and not the peer's

    @property
    def code(self) -> int | None:
        return self.reply.code if self.reply else None

    @property
    def delivered(self) -> bool:
        return self.stage is Stage.MESSAGE and self.reply is not None and self.reply.positive

    @property
    def connection_lost(self) -> bool:
        return self.reply is None or self.reply.code == 421

    def __str__(self) -> str:
        return f"{self.reply.code} {self.reply.text}" if self.reply else self.error or ""


class SessionFailed(Exception):
    """The conversation cannot go on, and the connection must not be used again."""

    def __init__(self, result: Result) -> None:
        self.result = result


class Say(NamedTuple):
    """Send these commands, if any, in one write. Then read one reply."""

    stage: Stage
    commands: tuple[str, ...] = ()
    secret: bool = False


class Handshake(NamedTuple):
    """Turn the connection into TLS, and then do `then`."""

    then: Say


class SendContent(NamedTuple):
    """Send the message and its final dot. Then read one reply."""


Step = Say | Handshake | SendContent
Dialogue = Generator[Step, Reply, T]
Extensions = dict[str, str]


class Envelope(NamedTuple):
    return_path: str
    recipient: str
    size: int
    eight_bit: bool = False
    smtputf8: bool = False


class Ending(NamedTuple):
    result: Result
    reusable: bool


def greet(name: str, *, starttls: bool, required: bool = False) -> Dialogue[Extensions]:
    """Open a session. Any refusal here is about the host, and not about a message."""
    greeting = yield Say(Stage.GREETING)
    if not greeting.positive:
        raise SessionFailed(Result(Stage.GREETING, greeting))
    ehlo = Say(Stage.EHLO, (f"EHLO {name}",))
    extensions = yield from _extensions((yield ehlo), name)
    if starttls and "STARTTLS" in extensions:
        reply = yield Say(Stage.TLS, ("STARTTLS",))
        if reply.code == 421:
            raise SessionFailed(Result(Stage.EHLO, reply))
        if reply.positive:  # what was offered in the clear is forgotten (RFC 3207 §4.2)
            return (yield from _extensions((yield Handshake(then=ehlo)), name))
    if starttls and required:
        raise SessionFailed(
            Result(Stage.TLS, error="TLS is required, and the host will not start it")
        )
    return extensions


def log_in(username: str, password: str, extensions: Extensions) -> Dialogue[None]:
    """RFC 4954, with PLAIN (RFC 4616) or else LOGIN."""

    def encoded(text: str) -> str:
        return b64encode(text.encode()).decode()

    mechanisms = extensions.get("AUTH", "").split()
    if "PLAIN" in mechanisms:
        command, answers = "AUTH PLAIN", [f"\0{username}\0{password}"]
    elif "LOGIN" in mechanisms:
        command, answers = "AUTH LOGIN", [username, password]
    else:
        raise SessionFailed(
            Result(Stage.AUTH, error="The host offers neither AUTH PLAIN nor AUTH LOGIN")
        )
    reply = yield Say(Stage.AUTH, (command,))
    while reply.code == 334 and answers:
        reply = yield Say(Stage.AUTH, (encoded(answers.pop(0)),), secret=True)
    if reply.code != 235:
        raise SessionFailed(Result(Stage.AUTH, reply))


def _extensions(reply: Reply, name: str) -> Dialogue[Extensions]:
    if reply.positive:
        offers = (line.decode("latin-1").upper().strip().partition(" ") for line in reply.lines[1:])
        return {keyword: parameters for keyword, _, parameters in offers}
    if reply.code >= 500:  # RFC 5321 §3.2
        reply = yield Say(Stage.EHLO, (f"HELO {name}",))
    if not reply.positive:
        raise SessionFailed(Result(Stage.EHLO, reply))
    return {}


def transact(envelope: Envelope, extensions: Extensions) -> Dialogue[Ending]:
    """Offer one message, and leave the session ready for the next if it can be."""
    commands = {
        Stage.MAIL: _mail_from(envelope, extensions),
        Stage.RCPT: f"RCPT TO:<{envelope.recipient}>",
        Stage.DATA: "DATA",
    }
    pipelining = "PIPELINING" in extensions
    try:
        for sent, (stage, command) in enumerate(commands.items(), 1):
            if pipelining:  # RFC 2920
                reply = yield Say(stage, tuple(commands.values()) if stage is Stage.MAIL else ())
            else:
                reply = yield Say(stage, (command,))
            if reply.code >= 400:
                unread = len(commands) - sent if pipelining else 0
                return (yield from _recover(Result(stage, reply), unread))
            if reply.positive == (stage is Stage.DATA):
                return Ending(Result(stage, error=f"unexpected reply {reply.code}"), False)
        reply = yield SendContent()
    except SessionFailed as failure:
        return Ending(failure.result, False)
    if reply.code >= 400:
        return (yield from _recover(Result(Stage.MESSAGE, reply), 0))
    if not reply.positive:
        error = f"unexpected reply {reply.code}"
        return Ending(Result(Stage.MESSAGE, error=error, unknown=True), False)
    return Ending(Result(Stage.MESSAGE, reply), True)


def _mail_from(envelope: Envelope, extensions: Extensions) -> str:
    command = f"MAIL FROM:<{envelope.return_path}>"
    if "SIZE" in extensions:  # even past its limit, so that the refusal is in the server's words
        command += f" SIZE={envelope.size}"
    if envelope.eight_bit and "8BITMIME" in extensions:
        command += " BODY=8BITMIME"
    if envelope.smtputf8:
        command += " SMTPUTF8"
    return command


def _recover(refusal: Result, unread: int) -> Dialogue[Ending]:
    """Drain the pipeline and reset. Nothing that happens here replaces the refusal."""
    if refusal.connection_lost:
        return Ending(refusal, False)
    try:
        for _ in range(unread):
            if (yield Say(Stage.RESET)).code in (354, 421):
                return Ending(refusal, False)
        return Ending(refusal, (yield Say(Stage.RESET, ("RSET",))).positive)
    except SessionFailed:
        return Ending(refusal, False)


def stuffed(raw: bytes, start: int = 0, end: int | None = None) -> bytes:
    """Return a piece of a message, with each dot that starts a line doubled (RFC 5321 §4.5.2)."""
    first = raw.startswith(b".") if start == 0 else raw.startswith(b"\n.", start - 1)
    return (b"." if first else b"") + raw[start:end].replace(b"\n.", b"\n..")
