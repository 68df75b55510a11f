"""One outgoing connection, which moves a dialogue's bytes and writes its transcript."""

import os
from contextlib import AbstractAsyncContextManager, suppress
from hashlib import sha256
from typing import NamedTuple, Protocol, Self, TypeVar

import trio

from waybill_engine import own_faults
from waybill_engine.config.settings import Timeouts
from waybill_engine.config.units import HostPort
from waybill_engine.net.stream import connect, is_local_shortage
from waybill_engine.net.tls import ENCRYPTED, TlsPolicy
from waybill_engine.smtp import client
from waybill_engine.smtp.client import Dialogue, Envelope, Result, SessionFailed, Stage
from waybill_engine.smtp.replies import NotSmtp, Reply, ReplyParser
from waybill_engine.smtp.transcript import Excerpt, Transcript

T = TypeVar("T")

BLOCK = 64 * 1024
RESET_SECONDS = 20
QUIT_SECONDS = 2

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


class ClientConnection:
    def __init__(
        self, stream: trio.abc.Stream, peer: Peer, timeouts: Timeouts, transcript: Transcript
    ) -> None:
        self.peer = peer
        self.extensions: client.Extensions = {}
        self.tls: str | None = None
        self.transactions = 0
        self.reusable = False  # whether the server is waiting for a command
        self.opening: Excerpt | None = None  # the lines that belong to every message it carries
        self._socket = _Socket(stream)
        self._stream: trio.abc.Stream = self._socket
        self._timeouts = timeouts
        self._transcript = transcript
        self._parser = ReplyParser(lambda line: self._transcript.wire("S", line))
        self._policy: TlsPolicy | None = None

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

    def meets(self, policy: TlsPolicy | None) -> bool:
        if policy is None or not policy.required:
            return True
        proved = self._policy.assurance if self._policy else ""
        return self.tls in _SOUND_VERSIONS and policy.assurance in (proved, ENCRYPTED)

    async def greet(
        self, name: str, policy: TlsPolicy | None, login: tuple[str, str] | None = None
    ) -> None:
        """Say hello, with TLS if there is a policy for it, and log in if there is a login."""
        first = len(self._transcript.lines)
        self._transcript.note(f"Connected to {self.peer}")
        self._policy = policy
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
        self, envelope: Envelope, message_source: MessageSource, transcript: Transcript
    ) -> Result:
        self._transcript, self.reusable = transcript, False
        self.transactions += 1
        ending = await self._converse(client.transact(envelope, self.extensions), message_source)
        # Extra bytes from the server must not end up in the next message's transcript.
        self.reusable = ending.reusable and not self._parser.has_leftovers
        self._parser.discard_buffer()
        return ending.result

    async def close(self) -> None:
        """Send QUIT if the server is waiting for a command, and close.

        No outcome depends on this.
        """
        try:
            if self.reusable:
                self.reusable = False
                with trio.move_on_after(QUIT_SECONDS):
                    await self._stream.send_all(b"QUIT\r\n")
                    # Until the server hangs up, it counts this connection against our limit.
                    while await self._stream.receive_some():
                        pass
        except trio.BrokenResourceError:
            pass
        finally:
            await trio.aclose_forcefully(self._socket)

    async def _converse(
        self, dialogue: Dialogue[T], message_source: MessageSource | None = None
    ) -> T:
        try:
            step = next(dialogue)
            while True:
                try:
                    reply = await self._run_step(step, message_source)
                except SessionFailed as failure:
                    self._parser.discard_buffer()
                    self._transcript.note(str(failure.result))
                    step = dialogue.throw(failure)
                else:
                    step = dialogue.send(reply)
        except StopIteration as end:
            value: T = end.value
            return value

    async def _run_step(self, step: client.Step, message_source: MessageSource | None) -> Reply:
        if isinstance(step, client.Say):
            return await self._exchange(*step)
        if isinstance(step, client.Handshake):
            await self._handshake()
            try:
                return await self._exchange(*step.then)
            except SessionFailed as failure:  # TLS 1.3 reports some handshake failures only now
                raise SessionFailed(failure.result._replace(stage=Stage.TLS)) from None
        assert message_source is not None
        await self._send_content(message_source)
        sent = not self._socket.write_failed
        try:
            reply = await self._exchange(Stage.MESSAGE)
        except SessionFailed as failure:
            raise SessionFailed(failure.result._replace(unknown=sent)) from None
        if reply.positive and not sent:
            raise SessionFailed(
                Result(Stage.MESSAGE, error="The server hung up during the message")
            )
        return reply

    async def _exchange(
        self, stage: Stage, commands: tuple[str, ...] = (), secret: bool = False
    ) -> Reply:
        seconds = self._timeout_for(stage)
        try:
            if not commands and (reply := self._parser.next_reply()):
                return reply
            with trio.move_on_after(seconds):
                if commands:
                    lines = [command.encode() for command in commands]
                    for line in lines:
                        if secret:
                            self._transcript.note("Credentials were sent here")
                        else:
                            self._transcript.wire("C", line)
                    await self._stream.send_all(b"\r\n".join(lines) + b"\r\n")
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
            case Stage.DATA:
                return self._timeouts.data_start
            case Stage.MESSAGE:
                return self._timeouts.data_end
            case Stage.RESET:
                return min(self._timeouts.command, RESET_SECONDS)
        return self._timeouts.command

    async def _handshake(self) -> None:
        policy = self._policy
        assert policy is not None
        if self._parser.has_leftovers:  # they were not sent under TLS, whatever they claim
            raise SessionFailed(Result(Stage.TLS, error="Plaintext followed the reply to STARTTLS"))
        stream = trio.SSLStream(
            self._socket,
            policy.context,
            server_hostname=policy.server_name or self.peer.host,
            https_compatible=True,
        )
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
        if policy.verify_peer and (problem := policy.verify_peer(stream)):
            raise SessionFailed(Result(Stage.TLS, error=problem))
        if policy.assurance not in ("", ENCRYPTED):
            self._transcript.note(f"The host is {policy.assurance}")

    async def _send_content(self, message_source: MessageSource) -> None:
        async with message_source.content() as (raw, digest):
            self._transcript.note(f"Message of {len(raw)} bytes, SHA-256 {digest}")
            *starts, last = range(0, len(raw), BLOCK)
            for start in starts:
                await self._write(client.stuffed(raw, start, start + BLOCK))
                if self._socket.write_failed:
                    return
                message_source.block_sent()
                await trio.lowlevel.checkpoint()
            await message_source.clear_for_dot()
            self._transcript.wire("C", b".")
            await self._write(client.stuffed(raw, last) + b".\r\n", last=True)

    async def _write(self, data: bytes | memoryview, *, last: bool = False) -> None:
        with trio.move_on_after(self._timeouts.data_block), suppress(trio.BrokenResourceError):
            await self._stream.send_all(data)
            return
        problem = "The server stopped reading the message"
        raise SessionFailed(Result(Stage.MESSAGE, error=problem, unknown=last))
