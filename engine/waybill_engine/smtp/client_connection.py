"""One outgoing connection, which moves a dialogue's bytes and writes its transcript."""

import os
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from hashlib import sha256
from typing import Literal, NamedTuple, Protocol, Self, TypeVar

import trio

from waybill_engine import own_faults
from waybill_engine.config.settings import Timeouts
from waybill_engine.config.units import HostPort
from waybill_engine.net.stream import TcpStream, connect, is_local_shortage
from waybill_engine.net.tls import ENCRYPTED, TlsPolicy
from waybill_engine.net.tls_sessions import TlsSession
from waybill_engine.smtp import client
from waybill_engine.smtp.client import Dialogue, Envelope, Manner, Result, SessionFailed, Stage
from waybill_engine.smtp.replies import NotSmtp, Reply, ReplyParser
from waybill_engine.smtp.transcript import Excerpt, Transcript
from waybill_engine.smtp.wording import Wording

T = TypeVar("T")

BLOCK = 64 * 1024
RESET_SECONDS = 20
QUIT_SECONDS = 2
AHEAD_SECONDS = 5  # for the reply to a MAIL that was sent ahead, which some servers throw away

_SOUND_VERSIONS = ("TLSv1.2", "TLSv1.3")


class Peer(NamedTuple):
    host: str
    endpoint: HostPort

    def __str__(self) -> str:
        return f"{self.host} ({self.endpoint})"


class Payload(NamedTuple):
    raw: bytes
    sha256: str


class MessageSource(Protocol):
    """The message of a transaction. `content` and `clear_for_dot` may raise `SessionFailed`."""

    def content(self) -> AbstractAsyncContextManager[Payload]: ...

    def block_sent(self) -> None: ...

    async def clear_for_dot(self) -> None:
        """Return once the final dot may be sent."""


class Follower(NamedTuple):
    """The next message, whose envelope goes in the same write as the end of this one."""

    envelope: Envelope
    transcript: Transcript


# Asked just before the last write of a message, for what may go behind it.
Behind = Follower | Literal["QUIT"] | None
LookAhead = Callable[[], Awaitable[Behind]]


class _Socket(trio.abc.Stream):
    """A socket that can be read after a write fails: a peer may refuse and then hang up."""

    def __init__(self, stream: trio.abc.Stream) -> None:
        self._stream = stream
        self.write_failed = False

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        try:
            await self._stream.send_all(data)
        except trio.BrokenResourceError:
            self.write_failed = True

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        return await self._stream.receive_some(max_bytes)

    async def aclose(self) -> None:
        await self._stream.aclose()

    def has_input(self) -> bool:
        return isinstance(self._stream, TcpStream) and self._stream.has_input()


class ClientConnection:
    def __init__(
        self, stream: trio.abc.Stream, peer: Peer, timeouts: Timeouts, transcript: Transcript
    ) -> None:
        self.peer = peer
        self.extensions: client.Extensions = {}
        self.tls: str | None = None
        self.tls_session: TlsSession | None = None
        self.policy: TlsPolicy | None = None
        self.transactions = 0
        self.reusable = False  # whether the server is waiting for a command
        self.behind: Behind = None  # what was sent behind the latest message
        self.delivered_by: set[Manner] = set()
        self.wording: Wording | None = None  # known from the first delivery
        self.reply_seconds = 0.0  # how long the server took to answer the latest message
        self.opening: Excerpt | None = None  # the lines that belong to every message it carries
        self._socket = _Socket(stream)
        self._stream: trio.abc.Stream = self._socket
        self._timeouts = timeouts
        self._transcript = transcript
        self._parser = ReplyParser(lambda line: self._transcript.wire("S", line))
        self._resume: TlsSession | None = None
        self._manner = Manner.DATA
        self._ended_at: float | None = None  # when the latest message's last bytes began to leave

    @classmethod
    async def dial(
        cls, peer: Peer, timeouts: Timeouts, transcript: Transcript, source: str | None = None
    ) -> Self:
        ours = False
        try:
            with trio.fail_after(timeouts.connect):
                return cls(await connect(peer.endpoint, source), peer, timeouts, transcript)
        except trio.TooSlowError:
            problem = f"Cannot connect to {peer}: no answer within {timeouts.connect:g}s"
        except OSError as error:
            problem = f"Cannot connect to {peer}: {os.strerror(error.errno or 0)}"
            if ours := is_local_shortage(error):
                own_faults.note("connecting to a mail server", error)
        transcript.note(problem)
        raise SessionFailed(Result(Stage.CONNECT, error=problem, ours=ours))

    @property
    def greeted(self) -> bool:
        return self.opening is not None

    def has_sent_ahead(self, transcript: Transcript) -> bool:
        """Return whether the envelope of the attempt with this transcript is already on its way."""
        return isinstance(self.behind, Follower) and self.behind.transcript is transcript

    def has_spoken_unasked(self) -> bool:
        """Return whether an idle server has hung up, or said something."""
        return self._socket.has_input()

    def meets(self, policy: TlsPolicy | None) -> bool:
        if policy is None or not policy.required:
            return True
        proved = self.policy.assurance if self.policy else ""
        return self.tls in _SOUND_VERSIONS and policy.assurance in (proved, ENCRYPTED)

    async def greet(
        self,
        name: str,
        policy: TlsPolicy | None,
        login: tuple[str, str] | None = None,
        resume: TlsSession | None = None,
    ) -> None:
        """Say hello, with TLS if there is a policy for it, and log in if there is a login."""
        first = len(self._transcript.lines)
        self._transcript.note(f"Connected to {self.peer}")
        self.policy, self._resume = policy, resume
        starttls = policy is not None and not policy.implicit
        hello = client.greet(name, starttls=starttls, required=bool(policy and policy.required))
        try:
            if policy and policy.implicit:
                await self._handshake()
            self.extensions = await self._converse(hello)
            if login:
                await self._converse(client.log_in(*login, self.extensions))
        except SessionFailed as failure:
            if failure.result.reply is None and self._transcript.lines[-1]["text"] != str(
                failure.result
            ):
                self._transcript.note(str(failure.result))
            raise
        self.opening = self._transcript.excerpt(first)
        self.reusable = True

    async def send(
        self,
        envelope: Envelope,
        source: MessageSource,
        transcript: Transcript,
        manner: Manner = Manner.DATA,
        look_ahead: LookAhead | None = None,
    ) -> Result:
        """Offer a message. If `behind` is a follower afterwards, only that can be sent next."""
        self._transcript, self._manner, self._ended_at = transcript, manner, None
        self.reusable, self.behind = False, None
        self.transactions += 1
        dialogue = client.transact(envelope, self.extensions, manner, self.wording)
        result, in_step, replies = await self._converse(
            dialogue, lambda step: self._send_content(step, source, look_ahead)
        )
        if result.delivered and self._socket.write_failed:
            result = Result(Stage.MESSAGE, error="The server hung up during the message")
        # A write that failed may have failed only in what was behind the message.
        if self._ended_at is not None and (self.behind or not self._socket.write_failed):
            self.reply_seconds = trio.current_time() - self._ended_at
            if result.reply is None:
                result = result._replace(unknown=True)
        if result.delivered:
            self.delivered_by.add(manner)
            self.wording = self.wording or Wording.of(replies if manner.is_chunked else ())
        if self.behind:  # what the parser holds is not about this message
            return result
        if in_step and not result.delivered:
            in_step = await self._converse(client.reset())
        # Extra bytes from the server must not end up in the next message's transcript.
        self.reusable = in_step and not self._parser.has_leftovers
        self._parser.discard_buffer()
        return result

    async def close(self) -> None:
        """Send QUIT if the server is waiting for a command, and close.

        No outcome depends on this.
        """
        waiting, self.reusable = self.reusable, False
        try:
            if waiting or self.behind == "QUIT":
                with trio.move_on_after(QUIT_SECONDS):
                    if waiting:
                        await self._stream.send_all(b"QUIT\r\n")
                    # Until the server hangs up, it counts this connection against our limit.
                    while await self._stream.receive_some():
                        pass
        except trio.BrokenResourceError:
            pass
        finally:
            await trio.aclose_forcefully(self._socket)

    async def _converse(
        self,
        dialogue: Dialogue[T],
        send_content: Callable[[client.SendContent], Awaitable[Reply]] | None = None,
    ) -> T:
        try:
            step = next(dialogue)
            while True:
                try:
                    if isinstance(step, client.Say):
                        reply = await self._exchange(*step)
                    elif isinstance(step, client.Handshake):
                        reply = await self._start_tls(step.then)
                    else:
                        assert send_content is not None
                        reply = await send_content(step)
                except SessionFailed as failure:
                    if not self.behind:
                        self._parser.discard_buffer()
                    self._transcript.note(str(failure.result))
                    step = dialogue.throw(failure)
                else:
                    step = dialogue.send(reply)
        except StopIteration as end:
            value: T = end.value
            return value

    async def _start_tls(self, then: client.Say) -> Reply:
        await self._handshake()
        try:
            return await self._exchange(*then)
        except SessionFailed as failure:  # TLS 1.3 reports some handshake failures only now
            raise SessionFailed(failure.result._replace(stage=Stage.TLS)) from None

    async def _exchange(
        self, stage: Stage, commands: tuple[str, ...] = (), secret: bool = False
    ) -> Reply:
        try:
            if not commands and (reply := self._parser.next_reply()):
                return reply
            with trio.move_on_after(seconds := self._timeout_for(stage)):
                if secret:
                    self._transcript.note("Credentials were sent here")
                if commands:
                    await self._stream.send_all(
                        _lines(commands, None if secret else self._transcript)
                    )
                while (reply := self._parser.next_reply()) is None:
                    if not (data := await self._stream.receive_some()):
                        raise trio.BrokenResourceError
                    self._parser.feed(bytes(data))
                return reply
            problem = f"timed out after {seconds:g}s"
        except trio.BrokenResourceError:
            problem = "the server closed the connection"
        except NotSmtp as error:
            problem = str(error)
        raise SessionFailed(Result(stage, error=f"No reply at stage {stage}: {problem}"))

    def _timeout_for(self, stage: Stage) -> float:
        match stage:
            case Stage.GREETING:
                return self._timeouts.greeting
            case Stage.MAIL if self._manner is Manner.AHEAD:
                return min(self._timeouts.command, AHEAD_SECONDS)
            case Stage.MAIL | Stage.RCPT if self._manner is Manner.ONE_FLIGHT:
                return self._timeouts.data_end  # a server may send all three replies together
            case Stage.DATA:
                return self._timeouts.data_start
            case Stage.MESSAGE:
                return self._timeouts.data_end
            case Stage.RESET:
                return min(self._timeouts.command, RESET_SECONDS)
        return self._timeouts.command

    async def _handshake(self) -> None:
        policy = self.policy
        assert policy is not None
        if self._parser.has_leftovers:  # they were not sent under TLS, whatever they claim
            raise SessionFailed(Result(Stage.TLS, error="Plaintext followed the reply to STARTTLS"))
        stream = trio.SSLStream(
            self._socket,
            policy.context,
            server_hostname=policy.server_name or self.peer.host,
            https_compatible=True,
        )
        if self._resume and (session := self._resume.stream.session):
            stream.session = session
        try:
            with trio.fail_after(self._timeouts.tls):
                await stream.do_handshake()
        except (trio.BrokenResourceError, trio.TooSlowError) as error:
            cause = error.__cause__
            why = getattr(cause, "verify_message", None) or getattr(cause, "reason", None)
            why = why or ("timed out" if isinstance(error, trio.TooSlowError) else "hung up")
            raise SessionFailed(
                Result(Stage.TLS, error=f"The TLS handshake failed: {why}")
            ) from None
        self._stream, self.tls = stream, stream.version()
        fingerprint = sha256(stream.getpeercert(binary_form=True) or b"").hexdigest()
        cipher = (stream.cipher() or ("no cipher",))[0]
        self._transcript.note(f"{self.tls} with {cipher}, certificate SHA-256 {fingerprint}")
        self.tls_session = TlsSession(stream, trio.current_time())
        if self._resume and stream.session_reused:
            self.tls_session = TlsSession(stream, self._resume.certified_at)
            self._transcript.note("The TLS session is resumed from an earlier connection")
        if policy.verify_peer and (problem := policy.verify_peer(stream)):
            raise SessionFailed(Result(Stage.TLS, error=problem))
        if policy.assurance not in ("", ENCRYPTED):
            self._transcript.note(f"The host is {policy.assurance}")

    async def _send_content(
        self, step: client.SendContent, source: MessageSource, look_ahead: LookAhead | None
    ) -> Reply:
        await self._write_content(step, source, look_ahead)
        return await self._exchange(Stage.MAIL if step.commands else Stage.MESSAGE)

    async def _write_content(
        self, step: client.SendContent, source: MessageSource, look_ahead: LookAhead | None
    ) -> None:
        """Only the last write can commit the message, so only that waits for `clear_for_dot`."""
        async with source.content() as (raw, digest):
            commands = (*step.commands, f"BDAT {len(raw)} LAST") if step.chunked else ()

            def block(start: int) -> bytes:
                end = start + BLOCK
                data = raw[start:end] if step.chunked else client.stuffed(raw, start, end)
                if start == 0:
                    data = _lines(commands, self._transcript) + data
                    self._transcript.note(f"Message of {len(raw)} bytes, SHA-256 {digest}")
                return data

            *starts, last = range(0, len(raw), BLOCK)
            for start in starts:
                await self._write(block(start))
                if self._socket.write_failed:
                    return
                source.block_sent()
                await trio.lowlevel.checkpoint()
            behind = await look_ahead() if look_ahead else None
            await source.clear_for_dot()
            data = block(last) + _lines(() if step.chunked else (".",), self._transcript)
            self.behind, self._ended_at = behind, trio.current_time()
            await self._write(data + self._commands_behind())

    def _commands_behind(self) -> bytes:
        if isinstance(self.behind, Follower):
            envelope, transcript = self.behind
            transcript.note("The envelope is sent with the end of the previous message")
            return _lines(client.opening_commands(envelope, self.extensions), transcript)
        return b"QUIT\r\n" if self.behind else b""

    async def _write(self, data: bytes) -> None:
        with trio.move_on_after(self._timeouts.data_block), suppress(trio.BrokenResourceError):
            await self._stream.send_all(data)
            return
        raise SessionFailed(Result(Stage.MESSAGE, error="The server stopped reading the message"))


def _lines(commands: tuple[str, ...], transcript: Transcript | None) -> bytes:
    """Encode commands that are about to be sent, and put them in the transcript."""
    data = b""
    for command in commands:
        data += (line := command.encode()) + b"\r\n"
        if transcript:
            transcript.wire("C", line)
    return data
