"""Telling a server's replies to MAIL, RCPT and BDAT apart, though all three are 250.

One stray reply shifts the rest, and RCPT's 250 would then pass for a delivery. With DATA, the 354
shows such a shift. With BDAT, only the words can.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from waybill_engine.smtp.replies import Reply

# Usually an enhanced status code. An address in front of it is skipped.
_FIRST_WORD = re.compile(rb"(?:<[^>]*>)?\W*([\w.]*)")


def _first_word(reply: Reply) -> bytes:
    match = _FIRST_WORD.match(reply.lines[0])
    return match[1] if match else b""


@dataclass(frozen=True, slots=True)
class Wording:
    """How each reply began in a connection's first delivery, if that was by BDAT."""

    words: tuple[bytes, ...] = ()

    @classmethod
    def of(cls, replies: Sequence[Reply]) -> "Wording":
        return cls(tuple(map(_first_word, replies)))

    @property
    def is_telling(self) -> bool:
        """Whether the verdict on a message differs from the replies to its envelope."""
        return bool(self.words) and self.words[-1] not in self.words[:-1]

    def lags(self, replies: Sequence[Reply]) -> bool:
        """Return whether a transaction's latest reply is worded as an earlier one should be."""
        word = _first_word(replies[-1])
        *earlier, due = self.words[: len(replies)]
        return word != due and word in earlier
