"""This process's recent faults of its own, as opposed to a peer's. `/readyz` shows them."""

import os
import time

SHOWN_SECONDS = 15

_latest: dict[str, tuple[float, str]] = {}


def note(kind: str, error: BaseException | str) -> None:
    """Make the node unready for a short while. Any task or thread may call this. It logs nothing.

    Never call it for what a client or a peer can cause at will. `kind` is a fixed phrase. Anyone
    may read `/readyz`, so an exception is shown without its text, which may hold a path or address.
    """
    if isinstance(error, OSError) and error.errno:
        error = os.strerror(error.errno)
    _latest[kind] = time.monotonic(), error if isinstance(error, str) else type(error).__name__


def recent() -> list[str]:
    since = time.monotonic() - SHOWN_SECONDS
    return [f"{kind}: {why}" for kind, (at, why) in _latest.copy().items() if at > since]
