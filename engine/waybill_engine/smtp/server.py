"""The server's side of SMTP. A handler decides what happens to the mail."""

import re
import ssl
from base64 import b64decode
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import trio

from waybill_engine.concurrency.memory_budget import MemoryBudget
from waybill_engine.concurrency.workers import STRANGERS, Turns, share_of
from waybill_engine.net.tls import why_the_handshake_failed
from waybill_engine.smtp.server_input import LineReader, TooLong
from waybill_engine.smtp.server_message import IncomingMessage
from waybill_engine.smtp.server_timer import WaitTimer

MAX_RECIPIENTS = 100  # RFC 5321 §4.5.3.1.8
MAX_ERRORS = 50  # bad commands since the last message; a refused recipient is not one
MAX_FAILED_LOGINS = 5
MAX_REPLY_TEXT = 500  # on one line (RFC 5321 §4.5.3.1.5)

_PATH = re.compile(
    r'(FROM|TO) ?: *(?:<((?:"(?:[^"\\]|\\.)*"|[^<>"])*)>|([^<>\s]+))(?: +(.*))?', re.IGNORECASE
)
_PARAMETER = re.compile(r"SIZE=(\d{1,20})|BODY=(?:7BIT|8BITMIME)|SMTPUTF8|AUTH=\S+", re.IGNORECASE)
_CHUNK = re.compile(r"([0-9]{1,20})( +LAST)?", re.IGNORECASE)
_UNPRINTABLE = re.compile(r"[^\n -~]")


class ServerReply(NamedTuple):
    code: int
    text: str

    def __bytes__(self) -> bytes:
        text = _UNPRINTABLE.sub("?", self.text)
        if "\n" not in text:
            return f"{self.code} {text[:MAX_REPLY_TEXT]}\r\n".encode()
        *first, last = (line[:MAX_REPLY_TEXT] for line in text.split("\n"))
        lines = [*(f"{self.code}-{line}\r\n" for line in first), f"{self.code} {last}\r\n"]
        return "".join(lines).encode()


OK = ServerReply(250, "2.0.0 Ok")
_IDLE = ServerReply(421, "4.4.2 Closing: idle for too long")
_STOPPING = ServerReply(421, "4.3.2 Closing: this node is shutting down")
# Without a size, the chunk could not be told from the commands after it, so this ends the session.
_BAD_CHUNK = ServerReply(521, "5.5.4 Closing: the syntax is BDAT size [LAST]")


@dataclass(slots=True)
class Transaction:
    return_path: str
    smtputf8: bool = False
    recipients: list[str] = field(default_factory=list)


class Handler:
    """Answers a session's logins, senders, recipients and messages.

    By default it offers no AUTH and accepts any sender. A session awaits one call at a time, with
    no timeout. A handler must turn its errors into replies, because the session does not catch
    them.
    """

    takes_logins = False
    logins_need_tls = True
    account = STRANGERS.account  # whose part of the listener's memory a message uses

    async def log_in(self, password: str) -> ServerReply:
        raise NotImplementedError

    def tls_failed(self, reason: str) -> None:
        """Hear why a client could not start TLS. Its connection is then closed."""

    async def sender(self, address: str) -> ServerReply:
        return ServerReply(250, "2.1.0 Ok")

    async def recipient(self, address: str) -> ServerReply:
        raise NotImplementedError

    async def message(self, transaction: Transaction, content: bytes) -> ServerReply:
        raise NotImplementedError


class ServerConfig(NamedTuple):
    """What all sessions of a listener share."""

    name: str
    max_message_bytes: int
    idle_seconds: float
    memory: MemoryBudget
    tls: ssl.SSLContext | None = None


class _Stopping(Exception):
    pass


class ServerSession:
    """One incoming connection.

    A listener calls `run` in a task for each connection, and may call `wind_down` from another
    task. Cancelling `run` closes the connection without a reply and frees its reserved memory. If
    the handler had already stored the message, the client does not learn that and may send it
    again.
    """

    def __init__(self, stream: trio.abc.Stream, config: ServerConfig, handler: Handler) -> None:
        self._stream = stream
        self._config = config
        self._handler = handler
        self._reader = LineReader()
        self._turns = Turns(STRANGERS)
        self._unsent: list[bytes] = []
        self._transaction: Transaction | None = None
        self._incoming: IncomingMessage | None = None
        self._greeted = self._logged_in = self._closing = False
        self._errors = self._failed_logins = 0
        self._reading = False
        self._dialogue = trio.CancelScope()  # cancelled only while we wait for the client
        self._timer = WaitTimer(self._dialogue)

    def wind_down(self) -> None:
        """End the session now, or after the reply to the message that is being received."""
        self._closing = True
        if self._reading and not self._incoming:
            self._dialogue.cancel()

    async def run(self) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._timer.watch)
                with suppress(trio.BrokenResourceError):
                    last = await self._converse()
                    self._unsent.append(bytes(last))
                    with trio.move_on_after(5):
                        await self._flush()
                nursery.cancel_scope.cancel()
        finally:
            self._end_transaction()
            await trio.aclose_forcefully(self._stream)

    async def _converse(self) -> ServerReply:
        """Answer commands, and return the reply that ends the session."""
        answer: ServerReply | None = ServerReply(220, f"{self._config.name} ESMTP Waybill")
        with self._dialogue:
            while True:
                if answer:
                    if answer.code in (221, 421, 521):
                        return answer
                    self._unsent.append(bytes(answer))
                    self._errors += 500 <= answer.code <= 504
                try:
                    answer = await self._command()
                except trio.TooSlowError:
                    return _IDLE
                except _Stopping:
                    return _STOPPING
                except TooLong as line:
                    too_long = ServerReply(500, "5.5.2 Line too long")
                    answer = _BAD_CHUNK if line.verb == b"BDAT" else too_long
        return _IDLE if self._timer.expired else _STOPPING

    def _end_transaction(self) -> None:
        if self._incoming:
            self._incoming.drop()
        self._transaction = self._incoming = None

    def _deadline(self) -> float:
        """A message's time also runs between its chunks, or NOOP could hold its memory for ever."""
        now = trio.current_time()
        return (min(now, self._incoming.due) if self._incoming else now) + self._config.idle_seconds

    async def _flush(self) -> None:
        replies, self._unsent = b"".join(self._unsent), []
        await self._stream.send_all(replies)

    async def _receive(self, deadline: float) -> int:
        """Send the pending replies, read more input, and return its length.

        Replies to pipelined commands therefore go out together.
        """
        self._timer.start(deadline)
        try:
            if self._unsent:
                await self._flush()
            if self._closing and not self._incoming:
                raise _Stopping
            self._reading = True  # only now, so that winding down cuts no reply short
            data = await self._stream.receive_some()
        finally:
            self._reading = False
            self._timer.stop()
        if self._dialogue.cancel_called:  # just as the read ended; no handler may run in this state
            await trio.lowlevel.checkpoint()
        if not data:
            raise trio.BrokenResourceError
        self._turns.restart()
        self._reader.feed(data)
        return len(data)

    async def _line(self) -> str:
        deadline = self._deadline()
        while (line := self._reader.next_line()) is None:
            await self._receive(deadline)
        await self._turns.give_way()  # one read can bring thousands of commands
        if self._closing and not self._incoming:
            raise _Stopping
        return line.decode(errors="surrogateescape").strip()  # so that no address is altered

    async def _command(self) -> ServerReply | None:
        if self._errors >= MAX_ERRORS or self._failed_logins >= MAX_FAILED_LOGINS:
            return ServerReply(421, "4.7.0 Closing: too many errors")
        verb, _, argument = (await self._line()).partition(" ")
        match verb := verb.upper():
            case "EHLO" | "HELO":
                return self._hello(verb, argument)
            case "STARTTLS":
                return await self._start_tls(argument)
            case "AUTH":
                return await self._authenticate(argument)
            case "MAIL":
                return await self._mail(argument.strip())
            case "RCPT":
                return await self._rcpt(argument.strip())
            case "DATA":
                return await self._data(argument)
            case "BDAT":
                return await self._bdat(argument.strip())
            case "RSET":
                self._end_transaction()
                return OK
            case "NOOP":
                return OK
            case "VRFY":
                return ServerReply(252, "2.0.0 Send some mail, and we shall see")
            case "EXPN" | "HELP" | "ETRN" | "TURN":
                return ServerReply(502, "5.5.1 Command not implemented")
            case "QUIT":
                return ServerReply(221, "2.0.0 Bye")
        return ServerReply(500, "5.5.2 Command not recognised")

    @property
    def _encrypted(self) -> bool:
        return isinstance(self._stream, trio.SSLStream)

    @property
    def _may_log_in(self) -> bool:
        return self._encrypted or not self._handler.logins_need_tls

    def _hello(self, verb: str, argument: str) -> ServerReply:
        if not argument:
            return ServerReply(501, f"5.5.4 Syntax: {verb} hostname")
        self._greeted = True
        self._end_transaction()
        offers = ["PIPELINING", f"SIZE {self._config.max_message_bytes}", "8BITMIME", "SMTPUTF8"]
        offers += ["ENHANCEDSTATUSCODES", "CHUNKING"]
        if self._config.tls and not self._encrypted:
            offers.append("STARTTLS")
        if self._handler.takes_logins and self._may_log_in:
            offers.append("AUTH PLAIN LOGIN")
        return ServerReply(250, "\n".join([self._config.name, *(offers if verb == "EHLO" else ())]))

    async def _start_tls(self, argument: str) -> ServerReply | None:
        if self._config.tls is None:
            return ServerReply(502, "5.5.1 This server has no certificate")
        if self._encrypted or self._logged_in or self._transaction:
            return ServerReply(503, "5.5.1 Not now")
        if argument:
            return ServerReply(501, "5.5.4 Syntax: STARTTLS")
        self._unsent.append(bytes(ServerReply(220, "2.0.0 Ready to start TLS")))
        with trio.move_on_after(self._config.idle_seconds):
            await self._flush()
            self._stream = stream = trio.SSLStream(
                self._stream, self._config.tls, server_side=True, https_compatible=True
            )
            try:
                await stream.do_handshake()
            except trio.BrokenResourceError as error:
                self._handler.tls_failed(why_the_handshake_failed(error))
                raise
            # Commands that came in the clear behind STARTTLS are dropped (RFC 3207 §4.2).
            self._reader, self._greeted = LineReader(), False
            return None
        raise trio.BrokenResourceError

    async def _authenticate(self, argument: str) -> ServerReply:
        """Handle AUTH (RFC 4954). The user name is ignored."""
        if not self._handler.takes_logins:
            return ServerReply(502, "5.5.1 Command not implemented")
        if not self._may_log_in:
            return ServerReply(538, "5.7.11 Use STARTTLS before AUTH")
        if not self._greeted or self._logged_in or self._transaction:
            return ServerReply(503, "5.5.1 AUTH comes once, after EHLO and before MAIL")
        mechanism, _, initial = argument.strip().partition(" ")
        try:
            match mechanism.upper():
                case "PLAIN":
                    _, _, password = (await self._response(initial, "")).split("\0")
                case "LOGIN":
                    await self._response(initial, "VXNlcm5hbWU6")
                    password = await self._response("", "UGFzc3dvcmQ6")
                case _:
                    return ServerReply(504, "5.5.4 Use AUTH PLAIN or AUTH LOGIN")
        except ValueError:
            return ServerReply(501, "5.5.2 The response is malformed, or cancels the login")
        answer = await self._handler.log_in(password)
        self._logged_in = answer.code == 235
        self._failed_logins += answer.code == 535
        return answer

    async def _response(self, initial: str, challenge: str) -> str:
        if not initial:
            self._unsent.append(bytes(ServerReply(334, challenge)))
            initial = await self._line()
        return "" if initial == "=" else b64decode(initial.strip(), validate=True).decode()

    async def _mail(self, argument: str) -> ServerReply:
        if not self._greeted or self._transaction:
            return ServerReply(503, "5.5.1 MAIL comes after EHLO, once for each message")
        if not (path := _PATH.fullmatch(argument)) or path[1].upper() != "FROM":
            return ServerReply(501, "5.5.4 Syntax: MAIL FROM:<address>")
        for word in (path[4] or "").split():
            if not (parameter := _PARAMETER.fullmatch(word)):
                return ServerReply(555, f"5.5.4 Unsupported parameter {word[:40]}")
            if int(parameter[1] or 0) > self._config.max_message_bytes:
                return self._too_large
        answer = await self._handler.sender(address := path[2] or path[3] or "")
        if answer.code == 250:
            self._turns = Turns(share_of(self._handler.account, bulk=False))
            self._transaction = Transaction(address, "SMTPUTF8" in (path[4] or "").upper().split())
        return answer

    async def _rcpt(self, argument: str) -> ServerReply:
        if self._transaction is None or self._incoming:
            return ServerReply(503, "5.5.1 RCPT comes after MAIL, and before the message")
        if not (path := _PATH.fullmatch(argument)) or path[1].upper() != "TO":
            return ServerReply(501, "5.5.4 Syntax: RCPT TO:<address>")
        if path[4]:
            return ServerReply(555, f"5.5.4 Unsupported parameter {path[4][:40]}")
        if len(self._transaction.recipients) >= MAX_RECIPIENTS:
            return ServerReply(452, "4.5.3 Too many recipients")
        address = path[2] or path[3] or ""
        if address.startswith("@"):  # a source route is ignored (RFC 5321 §3.3)
            address = address.partition(":")[2]
        answer = await self._handler.recipient(address)
        if answer.code == 250:
            self._transaction.recipients.append(address)
        return answer

    async def _data(self, argument: str) -> ServerReply:
        if self._incoming:  # RFC 3030 §2
            self._end_transaction()
            return ServerReply(503, "5.5.1 DATA cannot follow BDAT")
        if not (transaction := self._transaction) or not transaction.recipients:
            return self._out_of_sequence("DATA")
        if argument:
            return ServerReply(501, "5.5.4 Syntax: DATA")
        self._unsent.append(bytes(ServerReply(354, "End data with <CR><LF>.<CR><LF>")))
        incoming = self._begin_message()
        try:
            while (content := self._reader.next_message(incoming.room)) is None:
                incoming.count(await self._receive(self._deadline()))
            return await self._hand_over(transaction, content)
        except TooLong:
            return self._why_dropped(incoming)
        finally:
            self._end_transaction()

    async def _bdat(self, argument: str) -> ServerReply:
        """Handle BDAT (RFC 3030). Even a refused chunk is read, so that it is never obeyed."""
        if not (chunk := _CHUNK.fullmatch(argument)):
            return _BAD_CHUNK
        size, is_last = int(chunk[1]), bool(chunk[2])
        incoming = self._incoming or self._begin_message()
        if not (transaction := self._transaction) or not transaction.recipients:
            incoming.drop()
            await self._read_chunk(incoming, size)
            answer = self._out_of_sequence("BDAT")
            self._end_transaction()  # or a later RCPT could get the message without this chunk
            return answer
        await self._read_chunk(incoming, size)
        if not incoming.room:  # every later chunk hears the same, as a client may heed only one
            answer = self._why_dropped(incoming)
        elif is_last:
            answer = await self._hand_over(transaction, incoming.joined_chunks())
        else:
            answer = ServerReply(250, f"2.0.0 Ok: {size} bytes")
        if is_last:
            self._end_transaction()
        return answer

    async def _read_chunk(self, incoming: IncomingMessage, size: int) -> None:
        while size:
            if data := self._reader.next_bytes(size):
                incoming.add(data)
                size -= len(data)
            else:
                await self._receive(self._deadline())

    def _begin_message(self) -> IncomingMessage:
        config, account = self._config, self._handler.account
        self._incoming = IncomingMessage(config.max_message_bytes, config.memory, account)
        return self._incoming

    async def _hand_over(self, transaction: Transaction, content: bytes) -> ServerReply:
        answer = await self._handler.message(transaction, content)
        if answer.code == 250:
            self._errors = 0
        return answer

    def _out_of_sequence(self, verb: str) -> ServerReply:
        if self._transaction is None:
            return ServerReply(503, f"5.5.1 {verb} comes after MAIL and RCPT")
        return ServerReply(554, "5.5.1 No valid recipients")

    def _why_dropped(self, incoming: IncomingMessage) -> ServerReply:
        if incoming.short_of_memory:
            return ServerReply(452, "4.3.1 Too many large messages at once")
        return self._too_large

    @property
    def _too_large(self) -> ServerReply:
        return ServerReply(552, f"5.3.4 A message may have {self._config.max_message_bytes} bytes")
