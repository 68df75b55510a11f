"""Cutting what a client sends into commands and messages, without I/O and in bounded memory."""

import io
import re

MAX_COMMAND_LENGTH = 4096
VERB_LENGTH = 4

# Clients that end lines with a bare LF stuff those lines too.
_STUFFING = re.compile(rb"\n\.(?:(?<=\r\n\.)|(?=\.))")
_END = b"\r\n.\r\n"
# Input is not cut after one of these, because what follows may make it stuffing.
_UNDECIDED = (b"\r\n.", b"\n.", b"\r\n", b"\n", b"\r")


class TooLong(Exception):
    """A line or message was too long. All of it has been skipped, so the session can go on."""

    def __init__(self, verb: bytes = b"") -> None:
        self.verb = verb  # the first letters, if it was a line


class LineReader:
    def __init__(self) -> None:
        self._buffer = bytearray()
        self._message: io.BytesIO | None = None  # the unstuffed part of the message being read
        self._received = 0  # the bytes that this part had before unstuffing
        self._overflowed = False

    def __len__(self) -> int:
        return len(self._buffer) + (self._message.tell() if self._message else 0)

    def feed(self, data: bytes | bytearray) -> None:
        self._buffer += data

    def next_line(self) -> bytes | None:
        end = self._buffer.find(b"\n")
        if end < 0:
            if len(self._buffer) > MAX_COMMAND_LENGTH:
                self._overflowed = True
                del self._buffer[VERB_LENGTH:]
            return None
        line = bytes(self._buffer[:end])
        del self._buffer[: end + 1]
        overflowed, self._overflowed = self._overflowed, False
        if overflowed or end > MAX_COMMAND_LENGTH:
            raise TooLong(line[:VERB_LENGTH].upper())
        return line.removesuffix(b"\r")

    def next_bytes(self, most: int) -> bytes:
        """Return what has arrived of a chunk, exactly as it came."""
        data = bytes(self._buffer[:most])
        del self._buffer[:most]
        return data

    def next_message(self, max_bytes: int) -> bytes | None:
        """Return the next whole message, or None if more input is needed.

        Only CRLF.CRLF ends a message, or one could be smuggled inside another. Each call
        unstuffs what has arrived, so that no single step has to work through a whole message.
        """
        if not self._buffer:
            return None
        if self._message is None:
            self._buffer[:0] = b"\r\n"  # the end of the DATA line
            self._message, self._received = io.BytesIO(), 0
        message, end = self._message, self._buffer.find(_END)
        if end < 0:
            self._unstuff(message, self._decided_length(), max_bytes)
            return None
        self._unstuff(message, end + 2, max_bytes)
        del self._buffer[:3]
        overflowed, self._overflowed, self._message = self._overflowed, False, None
        if overflowed:
            raise TooLong
        return message.getvalue()

    def _decided_length(self) -> int:
        """Return how much of the buffer means the same whatever arrives next."""
        length = len(self._buffer) - len(_END)
        if length < len(_END):
            return 0
        undecided = (each for each in _UNDECIDED if self._buffer.endswith(each, 0, length))
        return length - len(next(undecided, b""))

    def _unstuff(self, message: io.BytesIO, length: int, max_bytes: int) -> None:
        """Move the start of the buffer to the message, or drop both if that is too long."""
        data_line = 0 if self._received else 2
        self._received += length
        self._overflowed |= self._received > max_bytes + 2
        if self._overflowed:
            message.seek(0)
            message.truncate()
        else:
            message.write(_STUFFING.sub(b"\n", self._buffer[:length])[data_line:])
        del self._buffer[:length]
