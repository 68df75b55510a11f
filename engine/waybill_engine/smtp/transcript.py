"""The verbatim record of one attempt's conversation."""

import time
from base64 import b64encode
from typing import Literal, NamedTuple

from waybill_engine.smtp.replies import as_text

MAX_BYTES = 64 * 1024
_LINE_OVERHEAD = 32

Line = dict[str, str | int]


class Excerpt(NamedTuple):
    """The opening lines of a connection, which each attempt that reuses it repeats."""

    lines: list[Line]
    size: int


def _size(line: Line) -> int:
    return len(str(line["text"])) + len(str(line.get("base64", ""))) + _LINE_OVERHEAD


class Transcript:
    def __init__(self) -> None:
        self.lines: list[Line] = []
        self._began = time.monotonic()
        self._room = MAX_BYTES

    @property
    def elapsed_ms(self) -> int:
        return int((time.monotonic() - self._began) * 1000)

    def wire(self, direction: Literal["C", "S"], data: bytes) -> None:
        line: Line = {"dir": direction, "ms": self.elapsed_ms, "text": (text := as_text(data))}
        if "\r" in text or ("\ufffd" in text and text.encode() != data):
            line["base64"] = b64encode(data).decode()
        self._add(line)

    def note(self, text: str) -> None:
        self._add({"dir": "*", "ms": self.elapsed_ms, "text": text})

    def excerpt(self, first: int) -> Excerpt:
        lines = [{**line, "ms": 0} for line in self.lines[first:]]
        return Excerpt(lines, sum(map(_size, lines)))

    def repeat(self, excerpt: Excerpt) -> None:
        now = self.elapsed_ms
        if now == 0 and excerpt.size <= self._room:  # nearly always, and then nothing is copied
            self.lines += excerpt.lines
            self._room -= excerpt.size
        else:
            for line in excerpt.lines:
                self._add({**line, "ms": now})

    def _add(self, line: Line) -> None:
        if self._room < 0:
            return
        self._room -= _size(line)
        if self._room < 0:
            cut = f"The transcript is truncated here: it passed its cap of {MAX_BYTES} bytes"
            line = {"dir": "*", "ms": line["ms"], "text": cut}
        self.lines.append(line)
