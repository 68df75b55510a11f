"""The verbatim record of one attempt's conversation."""

import time
from base64 import b64encode
from collections.abc import Iterable
from typing import Literal

from waybill_engine.smtp.replies import as_text

LARGEST = 64 * 1024
_LINE_OVERHEAD = 32

Line = dict[str, str | int]


class Transcript:
    def __init__(self) -> None:
        self.lines: list[Line] = []
        self._began = time.monotonic()
        self._room = LARGEST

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

    def repeat(self, lines: Iterable[Line]) -> None:
        """Add lines from before this attempt: the opening of the connection that it reuses."""
        now = self.elapsed_ms
        for line in lines:
            self._add({**line, "ms": now})

    def _add(self, line: Line) -> None:
        if self._room < 0:
            return
        self._room -= len(str(line["text"])) + len(str(line.get("base64", ""))) + _LINE_OVERHEAD
        if self._room < 0:
            cut = f"The transcript is truncated here: it passed its cap of {LARGEST} bytes"
            line = {"dir": "*", "ms": line["ms"], "text": cut}
        self.lines.append(line)
