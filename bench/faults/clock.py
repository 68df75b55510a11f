"""A wall clock that can jump, for the processes started under libfaketime and for no others."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

CACHE_SECONDS = 1  # how long a process may take to notice a jump


def find_library() -> Path | None:
    patterns = ("lib/*/faketime", "lib*/faketime", "local/lib/faketime")
    found = (path for each in patterns for path in Path("/usr").glob(f"{each}/libfaketime.so.1"))
    return next(found, None)


class Clock:
    def __init__(self, directory: Path, library: Path) -> None:
        self._library = library
        self._offset = directory / "clock"
        self._pids = directory / "clock-pids"
        self._pids.touch()
        self._pids.chmod(0o666)  # PostgreSQL runs as another user
        self._set(0)

    def wrapper(self, *, threads: bool) -> list[str]:
        """A command that becomes the command after it, on this clock."""
        library = self._library.with_name("libfaketimeMT.so.1") if threads else self._library
        return [
            *("/bin/sh", "-c", 'echo $$ >>"$0" && exec /usr/bin/env "$@"', str(self._pids)),
            f"LD_PRELOAD={library}",
            f"FAKETIME_TIMESTAMP_FILE={self._offset}",
            f"FAKETIME_CACHE_DURATION={CACHE_SECONDS}",
            "FAKETIME_DONT_FAKE_MONOTONIC=1",  # as when a real clock is set
            "FAKETIME_FORCE_MONOTONIC_FIX=0",  # which would break timed waits
            "NO_FAKE_STAT=1",
        ]

    @contextmanager
    def jumped(self, seconds: int) -> Iterator[None]:
        self._set(seconds)
        try:
            yield
        finally:
            self._set(0)

    def close(self) -> None:
        """Remove the shared memory that libfaketime leaves when a process is killed."""
        for pid in self._pids.read_text().split():
            for name in (f"faketime_shm_{pid}", f"sem.faketime_sem_{pid}"):
                Path("/dev/shm", name).unlink(missing_ok=True)

    def _set(self, seconds: int) -> None:
        draft = self._offset.with_suffix(".new")
        draft.write_text(f"{seconds:+d}\n")
        draft.chmod(0o644)
        draft.replace(self._offset)  # so that nobody reads half of it
