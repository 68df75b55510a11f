"""SMTP replies, parsed from bytes without any I/O (RFC 5321 §4.2)."""

import re
from collections.abc import Callable
from typing import NamedTuple

MAX_REPLY_BYTES = 32 * 1024
MAX_TEXT_LENGTH = 1000

_LINE = re.compile(rb"([2-5]\d\d)(?:(-)|\s|$)")
_ENHANCED = re.compile(r"(?<![\d.])([245]\.\d{1,3}\.\d{1,3})(?!\.?\d)")


class NotSmtp(Exception):
    pass


def as_text(line: bytes) -> str:
    """Decode a line into text that any database or JSON parser will accept."""
    return line.decode(errors="replace").replace("\0", "\ufffd")


def enhanced_code(text: str) -> str | None:
    """Return the first RFC 3463 status in a diagnostic, if there is one."""
    match = _ENHANCED.search(text)
    return match[1] if match else None


class Reply(NamedTuple):
    code: int
    lines: tuple[bytes, ...]  # without their codes

    @property
    def positive(self) -> bool:
        return self.code < 300

    @property
    def text(self) -> str:
        return as_text(b"\n".join(self.lines))[:MAX_TEXT_LENGTH]


class ReplyParser:
    """Parses replies from bytes. Every line, well formed or not, is passed to `on_line`."""

    def __init__(self, on_line: Callable[[bytes], None]) -> None:
        self._on_line = on_line
        self._buffer = bytearray()
        self._lines: list[bytes] = []
        self._size = 0

    @property
    def has_leftovers(self) -> bool:
        return bool(self._buffer)

    def feed(self, data: bytes) -> None:
        self._buffer += data

    def next_reply(self) -> Reply | None:
        """Return the next whole reply, or None if more bytes are needed."""
        while (end := self._buffer.find(b"\n", 0, MAX_REPLY_BYTES - self._size)) >= 0:
            line = bytes(self._buffer[:end]).removesuffix(b"\r")
            del self._buffer[: end + 1]
            self._size += end + 1
            self._on_line(line)
            match = _LINE.match(line)
            if match is None:
                raise NotSmtp("the server sent something that is not an SMTP reply")
            self._lines.append(line[4:])
            if not match[2]:
                reply = Reply(int(match[1]), tuple(self._lines))
                self._lines, self._size = [], 0
                return reply
        if self._size + len(self._buffer) >= MAX_REPLY_BYTES:
            raise NotSmtp(f"the server's reply ran past {MAX_REPLY_BYTES} bytes")
        return None

    def discard_buffer(self) -> None:
        """Pass the start of any unparsed input to `on_line`, and drop all of that input."""
        for line in re.split(rb"\r?\n", self._buffer[:1000]):
            if line:
                self._on_line(line)
        self._buffer.clear()
