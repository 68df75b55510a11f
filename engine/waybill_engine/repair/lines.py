"""Line endings and line lengths. Nothing here makes an object for each line of a message."""

from collections.abc import Iterator

from waybill_engine.mail.pieces import has_only_crlf, joined, pieces

MAX_LINE_LENGTH = 998  # RFC 5322 §2.1.1
FOLD_AT = 900


def with_crlf(raw: bytes) -> bytes:
    """Return `raw` with CRLF at the end of every line.

    A later server would rewrite a bare CR or LF and break our signature, or misread it as the end
    of the message. CR CR LF and LF CR are each one ending: they come from converting twice.
    """
    return raw if has_only_crlf(raw) else joined(map(_piece_with_crlf, pieces(raw)))


def _piece_with_crlf(raw: bytes) -> bytes:
    for ending in (b"\r\r\r\n", b"\r\r\n", b"\r\n", b"\n\r", b"\r"):
        raw = raw.replace(ending, b"\n")
    return raw.replace(b"\n", b"\r\n")


def long_lines(data: bytes, start: int = 0, end: int | None = None) -> Iterator[tuple[int, int]]:
    """Yield the span of each line that is too long, without its CRLF."""
    end = len(data) if end is None else end
    while end - start > MAX_LINE_LENGTH:
        found = data.rfind(b"\r\n", start, min(start + MAX_LINE_LENGTH + 2, end))
        if found < 0:
            found = data.find(b"\r\n", start, end)
            found = end if found < 0 else found
            yield start, found
        start = found + 2


def fits_smtp(data: bytes, start: int = 0, end: int | None = None) -> bool:
    return data.find(b"\0", start, end) < 0 and not any(long_lines(data, start, end))


def folded(data: bytes) -> bytes:
    """Break each long line as a header field is folded, at white space if there is any."""
    return joined(_folded_parts(data))


def _folded_parts(data: bytes) -> Iterator[bytes | memoryview]:
    view, position = memoryview(data), 0
    for start, end in long_lines(data):
        yield view[position:start]
        for number, line in enumerate(filter(bytes.strip, _folds(data, start, end))):
            yield b"\r\n" + line if number else line
        position = end
    yield view[position:]


def _folds(data: bytes, start: int, end: int) -> Iterator[bytes]:
    indent = b""
    while end - start > FOLD_AT:
        stop = start + FOLD_AT
        space = max(data.rfind(b" ", start + 1, stop), data.rfind(b"\t", start + 1, stop))
        # In a list with no spaces, one can go after a separator without changing the meaning.
        separator = max(data.rfind(mark, start, stop - 1) + 1 for mark in (b",", b">", b";"))
        cut = space if space > start else separator or _character_start(data, stop)
        yield indent + data[start:cut]
        indent, start = b"" if data[cut] in b" \t" else b" ", cut
    yield indent + data[start:end]


def _character_start(data: bytes, position: int) -> int:
    """Step back so as not to cut a UTF-8 character in two."""
    return next(
        (at for at in range(position, position - 4, -1) if data[at] & 0xC0 != 0x80), position
    )
