"""The copy of the checkpoints that is kept outside the database, a file for each account."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from waybill_engine.proof.signatures import Seal, as_checkpoint, shown
from waybill_storage.checkpoints import Checkpoint

_TAIL_BYTES = 16 << 10


class Witness:
    """Its methods block. Workers share the files, and so only ever append whole lines."""

    def __init__(self, data_directory: Path, seal: Seal) -> None:
        self._directory = data_directory / "checkpoints"
        self._seal = seal

    def _file(self, account: str) -> Path:
        return self._directory / f"{account}.jsonl"

    def add(self, account: str, checkpoints: Sequence[Checkpoint]) -> None:
        self._directory.mkdir(exist_ok=True)
        text = "".join(json.dumps(shown(account, checkpoint)) + "\n" for checkpoint in checkpoints)
        with self._file(account).open("ab+", buffering=0) as file:
            torn = file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n"
            file.write(("\n" + text if torn else text).encode())
            os.fsync(file)

    def latest(self, account: str) -> Checkpoint | None:
        newest_first = sorted(self.read(account, _TAIL_BYTES), key=lambda c: (c.at, c.seq))[::-1]
        return next((c for c in newest_first if self._seal.made(shown(account, c), account)), None)

    def read(self, account: str, last_bytes: int | None = None) -> Iterator[Checkpoint]:
        try:
            with self._file(account).open("rb") as file:
                if last_bytes:
                    file.seek(max(file.seek(0, os.SEEK_END) - last_bytes, 0))
                for line in file:
                    with suppress(ValueError, LookupError, TypeError):  # cut by a crash or the seek
                        yield as_checkpoint(json.loads(line))
        except FileNotFoundError:
            return
