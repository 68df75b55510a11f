"""The server's side of SMTP. What to do with the mail is a handler's business."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import trio

from waybill_engine.smtp.lines import LineReader, TooLong

LARGEST_MESSAGE = 40 << 20
IDLE_SECONDS = 300

_PATH = re.compile(r'(FROM|TO):\s*<((?:"(?:[^"\\]|\\.)*"|[^<>"])*)>\s*(.*)', re.IGNORECASE)


class Answer(NamedTuple):
    code: int
    text: str

    def __bytes__(self) -> bytes:
        *first, last = self.text.split("\n")
        lines = [*(f"{self.code}-{line}\r\n" for line in first), f"{self.code} {last}\r\n"]
        return "".join(lines).encode()


OK = Answer(250, "2.0.0 Ok")


@dataclass(slots=True)
class Transaction:
    return_path: str
    recipients: list[str] = field(default_factory=list)


class Handler(Protocol):
    async def recipient(self, address: str) -> Answer: ...

    async def message(self, transaction: Transaction, content: bytes) -> Answer: ...


class ServerSession:
    def __init__(self, stream: trio.abc.Stream, name: str, handler: Handler) -> None:
        self._stream = stream
        self._name = name
        self._handler = handler
        self._reader = LineReader()
        self._unsent: list[bytes] = []
        self._transaction: Transaction | None = None

    async def run(self) -> None:
        async with self._stream:
            try:
                answer = Answer(220, f"{self._name} ESMTP Waybill")
                while answer.code != 221:
                    self._unsent.append(bytes(answer))
                    answer = await self._command()
                await self._stream.send_all(b"".join([*self._unsent, bytes(answer)]))
            except (trio.BrokenResourceError, trio.TooSlowError):
                pass

    async def _receive(self) -> None:
        """Replies to pipelined commands go out together, when there is nothing more to read."""
        with trio.fail_after(IDLE_SECONDS):
            if self._unsent:
                replies, self._unsent = b"".join(self._unsent), []
                await self._stream.send_all(replies)
            if not (data := await self._stream.receive_some()):
                raise trio.BrokenResourceError
        self._reader.feed(data)

    async def _command(self) -> Answer:
        try:
            while (line := self._reader.next_line()) is None:
                await self._receive()
        except TooLong:
            return Answer(500, "5.5.2 Line too long")
        verb, _, argument = line.decode(errors="replace").partition(" ")
        match verb.upper():
            case "EHLO" | "HELO":
                self._transaction = None
                offers = ["PIPELINING", f"SIZE {LARGEST_MESSAGE}", "8BITMIME", "SMTPUTF8"]
                return Answer(250, "\n".join([self._name, *offers]))
            case "MAIL" if path := _PATH.fullmatch(argument):
                self._transaction = Transaction(path[2])
                return Answer(250, "2.1.0 Ok")
            case "RCPT" if self._transaction and (path := _PATH.fullmatch(argument)):
                answer = await self._handler.recipient(path[2])
                if answer.code == 250:
                    self._transaction.recipients.append(path[2])
                return answer
            case "DATA" if self._transaction and self._transaction.recipients:
                transaction, self._transaction = self._transaction, None
                return await self._data(transaction)
            case "DATA":
                return Answer(554, "5.5.1 No valid recipients")
            case "RSET":
                self._transaction = None
                return OK
            case "QUIT":
                return Answer(221, "2.0.0 Bye")
        return Answer(500, "5.5.2 Command not recognised")

    async def _data(self, transaction: Transaction) -> Answer:
        self._unsent.append(bytes(Answer(354, "End data with <CR><LF>.<CR><LF>")))
        try:
            while (content := self._reader.next_message(LARGEST_MESSAGE)) is None:
                await self._receive()
        except TooLong:
            return Answer(552, "5.3.4 Message too large")
        return await self._handler.message(transaction, content)
