"""Working through large data a piece at a time.

One call into C, such as a pattern or `replace`, keeps the interpreter lock until it returns, so it
stops the event loop even from a thread. It may also make an object for each match. Small pieces
bound both. Between two pieces, a worker thread ends if its caller has been cancelled.
"""

import io
from collections.abc import Iterable, Iterator

import trio

PIECE_BYTES = 64 << 10


def stop_if_cancelled() -> None:
    """In a worker thread, raise `trio.Cancelled` if the task that waits for it was cancelled."""
    try:
        trio.from_thread.check_cancelled()
    except RuntimeError:  # this is not a worker thread
        return


def slices(data: bytes, size: int = PIECE_BYTES) -> Iterator[bytes]:
    """Yield pieces of exactly `size` bytes, and then the rest."""
    for start in range(0, len(data), size):
        if start:
            stop_if_cancelled()
        yield data[start : start + size]


def pieces(data: bytes) -> Iterable[bytes]:
    """Return pieces that end where a line does. Only a line longer than a piece is cut."""
    return (data,) if len(data) <= PIECE_BYTES else _pieces(data)


def _pieces(data: bytes) -> Iterator[bytes]:
    start = 0
    while len(data) - start > PIECE_BYTES:
        end = _cut(data, start, start + PIECE_BYTES)
        yield data[start:end]
        start = end
        stop_if_cancelled()
    yield data[start:]


def _cut(data: bytes, start: int, end: int) -> int:
    if line_end := data.rfind(b"\n", start, end) + 1:
        ends_in_lf_cr = data.startswith(b"\r", line_end) and not data.startswith(b"\r\n", line_end)
        return line_end + ends_in_lf_cr
    # Keep a CRLF whole, and also an escape of quoted-printable.
    escape = data.rfind(b"=", end - 2, end)
    return escape if escape >= 0 else end - data.endswith(b"\r", start, end)


def windows(data: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield spans to search with a pattern that begins with CRLF and reads only that line."""
    while (stop := data.find(b"\r\n", start + PIECE_BYTES, end)) >= 0:
        yield start, stop
        start = stop
        stop_if_cancelled()
    yield start, end


def joined(parts: Iterable[bytes | memoryview]) -> bytes:
    """Join as `b"".join` does, but without holding all the parts and the result at once."""
    result = io.BytesIO()
    for part in parts:
        result.write(part)
    return result.getvalue()


def replaced(data: bytes, old: bytes, new: bytes) -> bytes:
    """Replace a line ending or a single byte."""
    if len(data) <= PIECE_BYTES:
        return data.replace(old, new)
    return joined(piece.replace(old, new) for piece in pieces(data))


def has_only_crlf(data: bytes) -> bool:
    return all(piece.replace(b"\r", b"").replace(b"\n", b"\r\n") == piece for piece in pieces(data))
