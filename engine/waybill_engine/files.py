"""Writing a file so that a crash leaves its old content or its new content, never a mixture."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


def write_atomically(file: Path, lines: Iterable[str], *, replace: bool) -> None:
    with opened_atomically(file, replace=replace) as stream:
        stream.writelines(line.encode() for line in lines)


@contextmanager
def opened_atomically(file: Path, *, replace: bool) -> Iterator[BinaryIO]:
    """Write a private file, and sync it to disk before it gets its name. This blocks.

    With `replace`, an existing file keeps its owner even if root runs this. Without, an existing
    file is left as it is, so the first of several racing processes wins.
    """
    temporary = file.with_name(f"{file.name}.{os.getpid()}")
    try:
        with open(temporary, "wb", opener=_private) as stream:
            if replace and file.exists():
                os.fchown(stream.fileno(), file.stat().st_uid, -1)
            yield stream
            stream.flush()
            os.fsync(stream)
        if replace:
            temporary.replace(file)
        else:
            with suppress(FileExistsError):
                os.link(temporary, file)
    finally:
        temporary.unlink(missing_ok=True)
    directory = os.open(file.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


def _private(name: str, flags: int) -> int:
    return os.open(name, flags, 0o600)
