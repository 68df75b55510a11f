"""The server's side of SMTP, with no I/O: bytes in, replies out."""

from collections.abc import Callable

_OK = b"250 2.0.0 Ok\r\n"
_OUT_OF_ORDER = b"503 5.5.1 Bad sequence of commands\r\n"
_FINAL_DOT = b"\r\n.\r\n"


class Dialogue:
    """Calls `deliver(recipient, content)` for each recipient of each message that it accepts."""

    def __init__(
        self, deliver: Callable[[str, bytes], None], *, chunking: bool, starttls: bool
    ) -> None:
        self.wants_tls = False  # it has agreed to STARTTLS, and the caller must now begin TLS
        self.ended = False
        self._deliver = deliver
        self._chunking = chunking
        self._starttls = starttls
        self._input = bytearray()
        self._step: Callable[[], bytes | None] = self._command  # None if it needs more input
        self._searched = 0  # bytes of input that hold no final dot
        self._chunk_size, self._chunk_is_last = 0, False
        self._reset()

    def receive(self, data: bytes) -> bytes:
        self._input += data
        replies = []
        while not self.ended and (reply := self._step()) is not None:
            replies.append(reply)
        return b"".join(replies)

    def _reset(self) -> None:
        self._has_sender = False
        self._recipients: list[str] = []
        self._chunks: list[bytes] = []

    def _take(self, count: int) -> bytes:
        taken = bytes(self._input[:count])
        del self._input[:count]
        return taken

    def _command(self) -> bytes | None:
        if (end := self._input.find(b"\r\n")) < 0:
            return None
        verb, _, argument = self._take(end + 2)[:-2].partition(b" ")
        match verb.upper():
            case b"MAIL" if not self._has_sender:
                self._has_sender = True
                return b"250 2.1.0 Ok\r\n"
            case b"RCPT" if self._has_sender:
                self._recipients.append(argument.partition(b"<")[2].partition(b">")[0].decode())
                return b"250 2.1.5 Ok\r\n"
            case b"DATA" if self._recipients and not self._chunks:
                self._input[:0] = b"\r\n"  # so that the first line is like any other
                self._step, self._searched = self._data, 0
                return b"354 Go on\r\n"
            case b"BDAT" if self._chunking:
                return self._begin_chunk(argument)
            case b"EHLO":
                self._reset()
                return self._extensions()
            case b"STARTTLS" if self._starttls:
                self._reset()
                self._input.clear()  # RFC 3207 §4.2
                self._starttls, self.wants_tls = False, True
                return b"220 2.0.0 Ready\r\n"
            case b"RSET" | b"HELO":
                self._reset()
            case b"NOOP":
                pass
            case b"QUIT":
                self.ended = True
                return b"221 2.0.0 Bye\r\n"
            case b"MAIL" | b"RCPT" | b"DATA":
                return _OUT_OF_ORDER
            case _:
                return b"502 5.5.1 Not implemented\r\n"
        return _OK

    def _extensions(self) -> bytes:
        return (
            b"250-mx.example\r\n250-PIPELINING\r\n250-SIZE 52428800\r\n"
            + b"250-CHUNKING\r\n" * self._chunking
            + b"250-STARTTLS\r\n" * self._starttls
            + b"250 8BITMIME\r\n"
        )

    def _data(self) -> bytes | None:
        if (end := self._input.find(_FINAL_DOT, self._searched)) < 0:
            self._searched = max(0, len(self._input) - len(_FINAL_DOT))
            return None
        self._step = self._command
        return self._accept(self._take(end + len(_FINAL_DOT))[:-3].replace(b"\r\n.", b"\r\n")[2:])

    def _begin_chunk(self, argument: bytes) -> bytes:
        size, _, marker = argument.upper().partition(b" ")
        if not size.isdigit() or marker not in (b"", b"LAST"):
            self.ended = True  # nobody can tell where the next command starts
            return b"501 5.5.4 Bad BDAT\r\n"
        self._step, self._chunk_size, self._chunk_is_last = self._chunk, int(size), bool(marker)
        return b""

    def _chunk(self) -> bytes | None:
        if len(self._input) < self._chunk_size:
            return None
        self._step, chunk = self._command, self._take(self._chunk_size)
        if not self._recipients:  # a refused chunk is still read (RFC 3030 §2)
            return _OUT_OF_ORDER
        self._chunks.append(chunk)
        return self._accept(b"".join(self._chunks)) if self._chunk_is_last else _OK

    def _accept(self, content: bytes) -> bytes:
        for recipient in self._recipients:
            self._deliver(recipient, content)
        self._reset()
        return _OK
