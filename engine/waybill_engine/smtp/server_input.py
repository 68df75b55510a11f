"""Cutting what a client sends into commands and messages, without I/O and in bounded memory."""

import re

MAX_COMMAND_LENGTH = 4096

# Clients that end lines with a bare LF stuff those lines too.
_STUFFING = re.compile(rb"\n\.(?:(?<=\r\n\.)|(?=\.))")
_END = b"\r\n.\r\n"


class TooLong(Exception):
    """A line or message was too long. All of it has been skipped, so the session can go on."""


class LineReader:
    def __init__(self) -> None:
        self._buffer = bytearray()
        self._searched: int | None = None  # set while a message is being read
        self._overflowed = False

    def __len__(self) -> int:
        return len(self._buffer)

    def feed(self, data: bytes | bytearray) -> None:
        self._buffer += data

    def next_line(self) -> bytes | None:
        end = self._buffer.find(b"\n")
        if end < 0:
            if len(self._buffer) > MAX_COMMAND_LENGTH:
                self._overflowed = True
                self._buffer.clear()
            return None
        return self._cut(end, 1, MAX_COMMAND_LENGTH).removesuffix(b"\r")

    def next_message(self, max_bytes: int) -> bytes | None:
        """Return the next whole message, or None if more input is needed.

        Only CRLF.CRLF ends a message, or one could be smuggled inside another.
        """
        if self._searched is None:
            self._buffer[:0] = b"\r\n"  # the end of the DATA line
            self._searched = 0
        end = self._buffer.find(_END, self._searched)
        if end < 0:
            if len(self._buffer) > max_bytes + len(_END):
                self._overflowed = True
                del self._buffer[: -len(_END)]
            self._searched = max(len(self._buffer) - len(_END), 0)
            return None
        self._searched = None
        return _STUFFING.sub(b"\n", self._cut(end + 2, 3, max_bytes + 2))[2:]

    def _cut(self, length: int, terminator: int, limit: int) -> bytes:
        piece = bytes(self._buffer[:length])
        del self._buffer[: length + terminator]
        overflowed, self._overflowed = self._overflowed, False
        if overflowed or length > limit:
            raise TooLong
        return piece
