"""A message of any size, put together cheaply when it is sent, as MIME or as JSON."""

import base64
import re
from dataclasses import dataclass
from functools import cache
from random import Random

from bench import workload

_MAX_HTML_BYTES = 60_000  # a larger message is a short one with an attachment
_COVER_BYTES = 10_000
_HEADER_BYTES = 600
_TEXT_SHARE = 0.25
_LINE_BYTES = 78  # with CRLF
_STOCK_LINES = 20_000

_BODY = """\
Content-Type: multipart/alternative; boundary="=_body"

--=_body
Content-Type: text/plain; charset=us-ascii

{text}
--=_body
Content-Type: text/html; charset=us-ascii

{html}
--=_body--
""".replace("\n", "\r\n")

_WITH_ATTACHMENT = """\
Content-Type: multipart/mixed; boundary="=_mixed"

--=_mixed
{body}
--=_mixed
Content-Type: application/pdf
Content-Disposition: attachment; filename="invoice.pdf"
Content-Transfer-Encoding: base64

{file}
--=_mixed--
""".replace("\n", "\r\n")


@dataclass(frozen=True)
class Message:
    number: int
    domain: str
    size: int  # roughly, in bytes, as MIME

    @property
    def recipient(self) -> str:
        return f"{self.number}reader@{self.domain}"

    def composed(self) -> bytes:
        text, html, file = self._parts()
        body = _BODY.format(text=text, html=html)
        if file:
            body = _WITH_ATTACHMENT.format(body=body, file=file)
        return (
            f"From: {workload.FROM}\r\nTo: {self.recipient}\r\nSubject: {workload.SUBJECT}\r\n"
            "Date: Mon, 06 Oct 2025 12:20:00 +0000\r\n"
            f"Message-ID: <{self.number}@{workload.SENDER_DOMAIN}>\r\nMIME-Version: 1.0\r\n{body}"
        ).encode()

    def draft(self) -> dict[str, object]:
        text, html, file = self._parts()
        draft: dict[str, object] = {
            "from": workload.FROM,
            "to": self.recipient,
            "subject": workload.SUBJECT,
            "text": text,
            "html": html,
        }
        if file:
            draft["attachments"] = [{"filename": "invoice.pdf", "content": "".join(file.split())}]
        return draft

    def _parts(self) -> tuple[str, str, str]:
        """Text, HTML and an attachment in base64. No two messages have the same body."""
        readable = self.size if self.size <= _MAX_HTML_BYTES else _COVER_BYTES
        room = readable - _HEADER_BYTES
        text, html, file = _stocks()
        return (
            f"Order {self.number}\r\n{self._cut(text, room * _TEXT_SHARE)}",
            self._cut(html, room * (1 - _TEXT_SHARE)),
            self._cut(file, self.size - readable),
        )

    def _cut(self, stock: str, size: float) -> str:
        lines = int(size / _LINE_BYTES)
        first = self.number * 997 % (_STOCK_LINES - lines)
        return stock[first * _LINE_BYTES : (first + lines) * _LINE_BYTES]


@cache
def _stocks() -> tuple[str, str, str]:
    """Lines of equal length. The words are shuffled, as repeated text would compress too well."""
    random, words = Random(1), re.findall(r"[A-Za-z]+", workload.TEXT)

    def lines(before: str, after: str) -> str:
        width = _LINE_BYTES - len(f"{before}{after}\r\n")
        return "".join(
            f"{before}{' '.join(random.choices(words, k=20))[:width]:.<{width}}{after}\r\n"
            for _ in range(_STOCK_LINES)
        )

    file = base64.encodebytes(random.randbytes(57 * _STOCK_LINES)).decode().replace("\n", "\r\n")
    return lines("", "."), lines('<p style="margin:8px 24px">', "</p>"), file


def warm_up() -> None:
    """Make the stock of lines now, so that it is not made on the clock."""
    _stocks()
