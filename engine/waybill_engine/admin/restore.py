"""Loading a backup into an empty database, verifying its chains, and holding its queued mail."""

import re
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import msgspec

from waybill_engine.admin.backup import FORMAT, MANIFEST, BackupManifest, Progress
from waybill_engine.errors import invalid
from waybill_engine.proof import checkpoint_file
from waybill_engine.proof.checkpointer import ChainBroken, Checkpointer
from waybill_storage.accounts import accounts
from waybill_storage.db import dump
from waybill_storage.db.database import Database
from waybill_storage.db.keyring import Keyring, has_keyring, unlock
from waybill_storage.queue import holds

PIECE_BYTES = 1 << 20

_CHECKPOINTS = re.compile(r"checkpoints/(acc_[\w-]{22})\.jsonl", re.ASCII)


@dataclass(slots=True)
class Restored:
    made_at: str
    held: int  # messages
    accounts: int = 0
    events: int = 0  # that were verified
    abandoned: int = 0  # checkpoints that this machine signed after the backup
    erased: int = 0  # recipients who were erased after the backup, and now are again
    broken: dict[str, str] = field(default_factory=dict)  # the problem, by account


@contextmanager
def opened(file: Path) -> Iterator[tuple[ZipFile, BackupManifest]]:
    """Open a backup. Damage that is found inside the block is refused in the same way."""
    try:
        with ZipFile(file) as archive:
            manifest = msgspec.json.decode(_member(archive, MANIFEST), type=BackupManifest)
            if manifest.format != FORMAT:
                raise invalid(None, f"{file} was made by Waybill {manifest.waybill}; use that")
            yield archive, manifest
    except (BadZipFile, zlib.error, EOFError, NotImplementedError, msgspec.DecodeError) as error:
        problem = f"{file} is damaged, or was not made by `waybill backup` ({error})"
        raise invalid(None, problem) from None


async def restore(
    database: Database,
    data_directory: Path,
    archive: ZipFile,
    manifest: BackupManifest,
    secret: Callable[[], str],
    progress: Progress,
    on_loaded: Callable[[], None],
) -> Restored:
    """Load all of the backup or none of it. A chain that is broken is loaded too, and reported."""
    layout, keyring = dump.Layout(manifest.schema, manifest.last_numbers), None
    with tempfile.TemporaryDirectory(dir=data_directory) as scratch:
        files = _extract_checkpoints(archive, Path(scratch))
        async with dump.loading(database, layout) as connection:
            for table in layout.tables:
                await dump.load(connection, table, _pieces(archive, table, progress))
                # The keyring comes first, so a wrong secret is found before the long work.
                if table == "keyring" and await has_keyring(connection):
                    keyring = await unlock(connection, secret())
            await dump.finish_loading(connection, layout)
            held = await holds.hold_restored(connection)
            # Before the commit, so that no interruption can leave the data without its evidence.
            for account in files:
                checkpoint_file.merge(Path(scratch), data_directory, account)
        on_loaded()
        restored = Restored(manifest.made_at, sum(held.values()))
        keyring = keyring or await unlock(database, secret())
        await _verify(database, keyring, Path(scratch), data_directory, restored, progress)
    return restored


async def _verify(
    database: Database,
    keyring: Keyring,
    scratch: Path,
    data_directory: Path,
    restored: Restored,
    progress: Progress,
) -> None:
    """Judge each chain by the backup's own checkpoints. Only then may later ones be abandoned."""
    as_backed_up = Checkpointer(database, keyring, scratch)
    ours = Checkpointer(database, keyring, data_directory)
    everyone = await accounts.every(database)
    for account in everyone:
        restored.accounts += 1
        progress(f"verifying chain {restored.accounts:,} of {len(everyone):,}", 0)
        checked, fault = await as_backed_up.verify(account.ref)
        restored.events += checked
        try:
            if not fault:
                restored.abandoned += await ours.accept_restore(account.ref, is_known=True)
        except ChainBroken as broken:
            fault = broken.fault
        if fault:
            restored.broken[account.name] = fault.problem


def _extract_checkpoints(archive: ZipFile, directory: Path) -> set[str]:
    matches = list(filter(None, map(_CHECKPOINTS.fullmatch, archive.namelist())))
    archive.extractall(directory, [match[0] for match in matches])
    return {match[1] for match in matches}


def _member(archive: ZipFile, name: str) -> bytes:
    _require(archive, name)
    return archive.read(name)


def _require(archive: ZipFile, name: str) -> None:
    if name not in archive.namelist():
        raise BadZipFile(f"it has no {name}")


def _pieces(archive: ZipFile, table: str, progress: Progress) -> Iterator[bytes]:
    _require(archive, name := f"tables/{table}")
    with archive.open(name) as member:
        while piece := member.read(PIECE_BYTES):  # the last read checks the CRC
            progress(table, len(piece))
            yield piece
