"""Logging what a stranger can cause, without filling the log or quoting what was sent."""

import math
import traceback

import structlog
import trio

log = structlog.get_logger()

WINDOW_SECONDS = 60
MAX_EXCEPTIONS = 10


class LimitedLog:
    """Writes one kind of line, at most `per_minute` times a minute.

    The next line that is written gives the number that were left out, as `skipped`.
    """

    def __init__(self, event: str, per_minute: int, level: str = "warning") -> None:
        self._event = event
        self._per_minute = per_minute
        self._level = level
        self._window_ends = -math.inf
        self._written = self._skipped = 0

    def write(self, **fields: object) -> None:
        if (now := trio.current_time()) >= self._window_ends:
            self._window_ends, self._written = now + WINDOW_SECONDS, 0
        if self._written >= self._per_minute:
            self._skipped += 1
            return
        if self._skipped:
            fields["skipped"] = self._skipped
        self._written, self._skipped = self._written + 1, 0
        getattr(log, self._level)(self._event, **fields)


def traceback_without_values(error: BaseException) -> str:
    """Format the frames and class of an error, of its causes, and of the members of a group.

    Their messages are left out, because a parser's error often quotes its input, such as a key.
    """
    errors, lines = [error], []
    for current in errors:  # the list grows as causes are found
        lines.append("Traceback (most recent call last):\n")
        lines += traceback.format_tb(current.__traceback__)
        lines.append(f"{type(current).__name__}\n")
        members = current.exceptions if isinstance(current, BaseExceptionGroup) else ()
        for other in (*members, current.__cause__ or current.__context__):
            if other is not None and other not in errors and len(errors) < MAX_EXCEPTIONS:
                errors.append(other)
    return "".join(lines)
