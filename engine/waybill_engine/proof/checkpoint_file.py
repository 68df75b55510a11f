"""The copy of the checkpoints that is kept outside the database, a file for each account."""

import fcntl
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from waybill_engine.files import write_atomically
from waybill_engine.proof.signatures import SigningKeys, as_checkpoint, checkpoint_json
from waybill_storage.ledger.checkpoints import Checkpoint

_TAIL_BYTES = 16 << 10


def file_of(data_directory: Path, account: str) -> Path:
    return data_directory / "checkpoints" / f"{account}.jsonl"


def merge(source: Path, data_directory: Path, account: str) -> None:
    """Add an account's checkpoints from another data directory. No node may be running."""
    files = [file_of(directory, account) for directory in (source, data_directory)]
    found = {checkpoint for file in files for checkpoint in _read(file)}
    files[1].parent.mkdir(exist_ok=True)
    in_order = sorted(found, key=lambda checkpoint: (checkpoint.at, checkpoint.seq))
    write_atomically(files[1], (_line(account, each) for each in in_order), replace=True)


class CheckpointFile:
    """Reads and writes the checkpoint files. Its methods block.

    Workers share the files, and append whole lines under a shared lock.
    """

    def __init__(self, data_directory: Path, keys: SigningKeys) -> None:
        self._data_directory = data_directory
        self._keys = keys

    def _file(self, account: str) -> Path:
        return file_of(self._data_directory, account)

    @contextmanager
    def _locked(self, account: str, mode: int) -> Iterator[int]:
        """Lock the directory. A lock on the file would be lost when trimming replaces it."""
        (path := self._file(account).parent).mkdir(exist_ok=True)
        directory = os.open(path, os.O_RDONLY)
        try:
            fcntl.flock(directory, mode)
            yield directory
        finally:
            os.close(directory)

    def add(self, account: str, checkpoints: Sequence[Checkpoint]) -> None:
        text = "".join(_line(account, checkpoint) for checkpoint in checkpoints)
        with (
            self._locked(account, fcntl.LOCK_SH) as directory,
            self._file(account).open("ab+") as file,
        ):
            size = file.tell()
            torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
            file.write(("\n" + text if torn else text).encode())
            file.flush()
            os.fsync(file)
            if not size:
                os.fsync(directory)

    def trim(self, account: str, pruned_to: int) -> None:
        """Drop the checkpoints of pruned events, once they are half of the file."""
        file = self._file(account)
        half = file.stat().st_size // 2 if file.exists() else 0
        middle = next(self.read(account, half + 1), None)
        if middle is None or middle.seq >= pruned_to:
            return
        with self._locked(account, fcntl.LOCK_EX):
            kept = (_line(account, c) for c in self.read(account) if c.seq >= pruned_to)
            write_atomically(file, kept, replace=True)

    def latest(self, account: str) -> Checkpoint | None:
        """Skip a damaged line, but not one under a key that the database may have lost."""
        newest_first = sorted(self.read(account, _TAIL_BYTES), key=lambda c: (c.at, c.seq))[::-1]
        for each in newest_first:
            is_ours = self._keys.made(checkpoint_json(account, each), account)
            if is_ours or each.key_id not in self._keys.public_keys:
                return each
        return None

    def read(self, account: str, last_bytes: int | None = None) -> Iterator[Checkpoint]:
        return _read(self._file(account), last_bytes)


def _read(path: Path, last_bytes: int | None = None) -> Iterator[Checkpoint]:
    with suppress(FileNotFoundError), path.open("rb") as file:
        if last_bytes:
            file.seek(max(file.seek(0, os.SEEK_END) - last_bytes, 0))
        for line in file:
            with suppress(ValueError, LookupError, TypeError):  # cut by a crash or the seek
                yield as_checkpoint(json.loads(line))


def _line(account: str, checkpoint: Checkpoint) -> str:
    return json.dumps(checkpoint_json(account, checkpoint)) + "\n"
