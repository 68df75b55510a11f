"""A receiving SMTP server that follows a script and records all that passes."""

import select
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from email import message_from_bytes, policy
from email.message import EmailMessage
from typing import Self

from rig.waiting import TIMEOUT

EXTENSIONS = ("PIPELINING", "SIZE 52428800", "8BITMIME", "SMTPUTF8")
WITH_CHUNKING = (*EXTENSIONS, "CHUNKING")


@dataclass(frozen=True)
class HangUp:
    """Send these last words, if any, and close the connection."""

    reply: bytes = b""


@dataclass(frozen=True)
class Silence:
    """Say nothing more, and wait for the client to leave."""


@dataclass(frozen=True)
class Mail:
    sender: str
    parameters: tuple[str, ...]
    recipient: str
    data: bytes  # with the dot-stuffing undone
    tls: bool
    client: str
    at: float = field(compare=False)  # on the monotonic clock

    @property
    def parsed(self) -> EmailMessage:
        return message_from_bytes(self.data, policy=policy.default)


@dataclass
class Session:
    """One connection. `lines` has ("C" or "S", line) for all but the bodies, without CRLF."""

    client: str = ""  # its IP address
    lines: list[tuple[str, bytes]] = field(default_factory=list)
    tls: bool = False
    resumed: bool = False
    sender: str | None = None
    parameters: tuple[str, ...] = ()
    recipient: str | None = None
    unread: bytearray = field(default_factory=bytearray)  # a step may read it, or throw it away

    def said(self, direction: str) -> list[bytes]:
        return [line for side, line in self.lines if side == direction]


# A reply has no final CRLF. None stands for what a willing server would say.
Action = bytes | HangUp | Silence | None
Step = Action | Callable[[Session], Action]


def in_turn(*steps: Step) -> Step:
    """Take each step once, over all sessions, and be willing ever after."""
    remaining = iter(steps)

    def step(session: Session) -> Action:
        current = next(remaining, None)
        return current(session) if callable(current) else current

    return step


class Gate:
    """A step that holds every session until it is opened."""

    def __init__(self, then: Action = None) -> None:
        self.arrivals: list[Session] = []
        self._then = then
        self._opened = threading.Event()

    def __call__(self, session: Session) -> Action:
        self.arrivals.append(session)
        return self._then if self._opened.wait(2 * TIMEOUT) else HangUp()

    def open(self) -> None:
        self._opened.set()


class Receiver:
    """Accepts all mail, except where `script` says otherwise.

    The script's keys are "greeting", a command's verb, and "." for the end of a message. A step for
    "content" runs before the message is read, and has no reply. The script may be
    changed while the server runs. `mail` lists every message whose final dot arrived, whatever
    the reply was.
    """

    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int = 0,
        script: Mapping[str, Step] | None = None,
        *,
        extensions: Iterable[str] = EXTENSIONS,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.script = dict(script or {})
        self.extensions = tuple(extensions)
        self.tls = tls
        self.sessions: list[Session] = []
        self.mail: list[Mail] = []
        self.peak_connections = 0
        self._open: set[socket.socket] = set()
        self._lock = threading.Lock()
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, port), family=family, backlog=1024)
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self.host = host
        self.port: int = self._listener.getsockname()[1]

    def __enter__(self) -> Self:
        self._acceptor.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        self.hang_up()
        for step in self.script.values():
            if isinstance(step, Gate):
                step.open()

    @property
    def connections(self) -> int:
        """How many connections are open, asking the kernel so as not to lag behind a close."""
        poll = select.poll()
        with self._lock:
            for sock in self._open:
                poll.register(sock, select.POLLRDHUP)
            return len(self._open) - len(poll.poll(0))

    def hang_up(self, last_words: bytes = b"") -> None:
        """Close every open connection. Last words suit only connections without TLS."""
        with self._lock:
            for sock in self._open:
                with suppress(OSError):
                    if last_words:
                        sock.sendall(last_words + b"\r\n")
                    sock.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        while True:
            try:
                sock, (client, *_) = self._listener.accept()
            except OSError:
                return
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._lock:
                self._open.add(sock)
            self.peak_connections = max(self.peak_connections, self.connections)
            self.sessions.append(session := Session(client))
            threading.Thread(target=self._serve, args=(sock, session), daemon=True).start()

    def _serve(self, sock: socket.socket, session: Session) -> None:
        # TLS takes over the socket it wraps, so the conversation gets a duplicate.
        conversation = _Conversation(self, sock.dup(), session)
        try:
            with suppress(OSError, EOFError):
                conversation.run()
        finally:
            with self._lock:
                self._open.remove(sock)
            conversation.sock.close()
            sock.close()


class _Conversation:
    def __init__(self, receiver: Receiver, sock: socket.socket, session: Session) -> None:
        self.receiver = receiver
        self.sock = sock
        self.session = session
        self.buffer = session.unread

    def run(self) -> None:
        self._answer("greeting", b"220 mx.example.org ESMTP")
        while True:
            line = self._read_until(b"\r\n")
            self.session.lines.append(("C", line))
            self._obey(line.decode(errors="replace"))

    def _obey(self, command: str) -> None:
        session = self.session
        verb = command.partition(" ")[0].upper()
        path, _, parameters = command.partition("<")[2].rpartition(">")
        match verb:
            case "EHLO":
                self._answer(verb, self._capabilities())
            case "HELO":
                self._answer(verb, b"250 mx.example.org")
            case "STARTTLS" if self.receiver.tls and not session.tls:
                if self._answer(verb, b"220 2.0.0 Ready to start TLS"):
                    self.sock = self.receiver.tls.wrap_socket(self.sock, server_side=True)
                    session.tls, session.resumed = True, bool(self.sock.session_reused)
            case "MAIL" if session.sender is None:
                session.sender, session.parameters = path, tuple(parameters.split())
                if not self._answer(verb, b"250 2.1.0 Ok"):
                    session.sender = None
            case "RCPT" if session.sender is not None:
                session.recipient = path
                if not self._answer(verb, b"250 2.1.5 Ok"):
                    session.recipient = None
            case "DATA" if session.sender is not None and session.recipient is not None:
                if self._answer(verb, b"354 End data with <CR><LF>.<CR><LF>"):
                    self._take_mail(session.sender, session.recipient)
            case "BDAT" if "CHUNKING" in self.receiver.extensions:
                self._take_chunk(int(command.split()[1]))
            case "RSET":
                session.sender = session.recipient = None
                self._answer(verb, b"250 2.0.0 Ok")
            case "NOOP":
                self._answer(verb, b"250 2.0.0 Ok")
            case "QUIT":
                self._answer(verb, HangUp(b"221 2.0.0 Bye"))
            case _:
                self._say(b"503 5.5.1 Bad sequence of commands")

    def _capabilities(self) -> bytes:
        names = ["mx.example.org", *self.receiver.extensions]
        if self.receiver.tls and not self.session.tls:
            names.append("STARTTLS")
        return "\r\n".join([*(f"250-{name}" for name in names[:-1]), f"250 {names[-1]}"]).encode()

    def _take_mail(self, sender: str, recipient: str) -> None:
        session = self.session
        if callable(step := self.receiver.script.get("content")):
            step(session)
        self.buffer[:0] = b"\r\n"
        data = self._read_until(b"\r\n.\r\n").replace(b"\r\n.", b"\r\n")[2:] + b"\r\n"
        session.lines.append(("C", b"."))
        self._keep(sender, recipient, data)

    def _take_chunk(self, size: int) -> None:
        """Take a whole message, which is all that Waybill sends in a chunk."""
        session = self.session
        if callable(step := self.receiver.script.get("content")):
            step(session)
        while len(self.buffer) < size:
            self._receive()
        data = bytes(self.buffer[:size])
        del self.buffer[:size]
        if session.sender is None or session.recipient is None:
            self._say(b"503 5.5.1 Bad sequence of commands")
        elif "BDAT" in self.receiver.script:
            self._answer("BDAT", b"554 5.0.0 Not taken")
        else:
            self._keep(session.sender, session.recipient, data)

    def _keep(self, sender: str, recipient: str, data: bytes) -> None:
        session = self.session
        arrival = session.tls, session.client, time.monotonic()
        self.receiver.mail.append(Mail(sender, session.parameters, recipient, data, *arrival))
        self._answer(".", b"250 2.0.0 Ok: queued")
        session.sender = session.recipient = None

    def _answer(self, stage: str, willing: bytes | HangUp) -> bool:
        """Take the script's step for this stage, and say whether it was an agreement."""
        step = self.receiver.script.get(stage)
        action = (step(self.session) if callable(step) else step) or willing
        if isinstance(action, bytes):
            self._say(action)
            return action.startswith((b"2", b"3"))
        if isinstance(action, Silence):
            while self.sock.recv(65_536):
                pass
        elif action.reply:
            self._say(action.reply)
        raise EOFError

    def _say(self, reply: bytes) -> None:
        self.session.lines += [("S", line) for line in reply.split(b"\r\n")]
        self.sock.sendall(reply + b"\r\n")

    def _receive(self) -> None:
        if not (chunk := self.sock.recv(1 << 20)):
            raise EOFError
        self.buffer += chunk

    def _read_until(self, end: bytes) -> bytes:
        searched = 0
        while (found := self.buffer.find(end, searched)) < 0:
            searched = max(0, len(self.buffer) - len(end))
            self._receive()
        taken = bytes(self.buffer[:found])
        del self.buffer[: found + len(end)]
        return taken
