"""The client's side of SMTP, without I/O.

A dialogue is a generator. It yields steps, and is sent the reply to each. When no reply can come,
`SessionFailed` is thrown into it.
"""

from base64 import b64encode
from collections.abc import Generator, Sequence
from enum import Enum, StrEnum, auto
from itertools import takewhile
from typing import NamedTuple, TypeVar

from waybill_engine.smtp.replies import Reply
from waybill_engine.smtp.wording import Wording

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
    unknown: bool = False  # the whole message went out, and no verdict came back
    ours: bool = False  # the fault is this node's, and not the peer's
    out_of_step: bool = False  # what was read may be about an earlier command or message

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
    """Send these commands, if any, and the whole message. Then read one reply."""

    chunked: bool  # with BDAT, and not with a final dot
    commands: tuple[str, ...] = ()


class Manner(Enum):
    """How a message is offered. With PIPELINING, the last two cost one round trip each."""

    DATA = auto()  # MAIL, RCPT and DATA; then the content
    BDAT = auto()  # MAIL and RCPT; then BDAT with the content (RFC 3030)
    ONE_FLIGHT = auto()  # MAIL, RCPT and BDAT with the content, in one write
    AHEAD = auto()  # MAIL, RCPT and DATA went behind the previous message (RFC 2920 §3.1)

    @property
    def is_chunked(self) -> bool:
        return self in (Manner.BDAT, Manner.ONE_FLIGHT)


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
    in_step: bool  # every command has had its reply, and the server waits for another
    replies: Sequence[Reply] = ()  # those of a delivery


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


def opening_commands(envelope: Envelope, extensions: Extensions) -> tuple[str, ...]:
    return _mail_from(envelope, extensions), f"RCPT TO:<{envelope.recipient}>", "DATA"


def transact(
    envelope: Envelope, extensions: Extensions, manner: Manner, wording: Wording | None = None
) -> Dialogue[Ending]:
    """Offer one message. After a refusal, the session needs `reset` before the next.

    `wording` is given if the connection has delivered before, and so may hold a stray reply.
    """
    steps = _steps(opening_commands(envelope, extensions), manner, "PIPELINING" in extensions)
    replies: list[Reply] = []
    try:
        for stage, step in steps:
            replies.append(reply := (yield step))
            if reply.code >= 400:
                owed = takewhile(_only_reads, (step for _, step in steps[len(replies) :]))
                return (yield from _drain(Result(stage, reply), len(list(owed)), wording))
            if reply.positive == (stage is Stage.DATA):
                return _out_of_step(stage, f"unexpected reply {reply.code}")
            if wording and manner.is_chunked and wording.lags(replies):
                return _out_of_step(stage)
    except SessionFailed as failure:
        return Ending(failure.result, False)
    return Ending(Result(Stage.MESSAGE, reply), True, replies)


def _out_of_step(stage: Stage, error: str = "The server's replies are out of step") -> Ending:
    return Ending(Result(stage, error=error, out_of_step=True), False)


def _steps(commands: tuple[str, ...], manner: Manner, pipelining: bool) -> list[tuple[Stage, Step]]:
    """Return what to do for each reply of a transaction."""
    if manner is Manner.ONE_FLIGHT:
        later = Stage.RCPT, Stage.MESSAGE
        return [(Stage.MAIL, SendContent(True, commands[:2])), *((s, Say(s)) for s in later)]
    chunked = manner is Manner.BDAT
    stages = (Stage.MAIL, Stage.RCPT) if chunked else (Stage.MAIL, Stage.RCPT, Stage.DATA)
    says = [Say(stage) for stage in stages]
    if not pipelining:
        says = [Say(stage, (command,)) for stage, command in zip(stages, commands, strict=False)]
    elif manner is not Manner.AHEAD:
        says[0] = Say(Stage.MAIL, commands[: len(stages)])
    return [*zip(stages, says, strict=True), (Stage.MESSAGE, SendContent(chunked))]


def _only_reads(step: Step) -> bool:
    return isinstance(step, Say) and not step.commands


def _mail_from(envelope: Envelope, extensions: Extensions) -> str:
    command = f"MAIL FROM:<{envelope.return_path}>"
    if "SIZE" in extensions:  # even past its limit, so that the refusal is in the server's words
        command += f" SIZE={envelope.size}"
    if envelope.eight_bit and "8BITMIME" in extensions:
        command += " BODY=8BITMIME"
    if envelope.smtputf8:
        command += " SMTPUTF8"
    return command


def _drain(refusal: Result, unread: int, wording: Wording | None) -> Dialogue[Ending]:
    """Read the rest of the pipeline. The refusal stands, unless that shows it to be a stray."""
    if refusal.connection_lost:
        return Ending(refusal, False)
    try:
        for _ in range(unread):
            reply = yield Say(Stage.RESET)
            if wording and reply.positive:
                return _out_of_step(refusal.stage)
            if reply.code in (354, 421):
                return Ending(refusal, False)
    except SessionFailed:
        return Ending(refusal, False)
    return Ending(refusal, True)


def reset() -> Dialogue[bool]:
    try:
        return (yield Say(Stage.RESET, ("RSET",))).positive
    except SessionFailed:
        return False


def stuffed(raw: bytes, start: int = 0, end: int | None = None) -> bytes:
    """Return a piece of a message, with each dot that starts a line doubled (RFC 5321 §4.5.2)."""
    first = raw.startswith(b".") if start == 0 else raw.startswith(b"\n.", start - 1)
    return (b"." if first else b"") + raw[start:end].replace(b"\n.", b"\n..")
