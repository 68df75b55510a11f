"""Writing a backup: a ZIP file with each table's rows, the checkpoint files and a manifest."""

import os
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

import msgspec

from waybill_engine.errors import invalid
from waybill_engine.files import opened_atomically
from waybill_storage.db import dump
from waybill_storage.db.database import Database
from waybill_storage.ids import now, show_time

FORMAT = 1
MANIFEST = "waybill-backup.json"

_CIPHERTEXT = ("bodies", "headers")  # which does not compress

# Told what is being done, and how many more bytes of it are done.
Progress = Callable[[str, int], None]


class BackupManifest(msgspec.Struct, rename="camel"):
    format: int
    waybill: str
    made_at: str
    schema: int
    last_numbers: dict[str, int | None]


async def back_up(
    database: Database, data_directory: Path, file: Path, progress: Progress
) -> BackupManifest:
    """Write the backup, while nodes go on working. `file` gets its name only when it is whole."""
    _check_replaceable(file)
    with (
        opened_atomically(file, replace=True) as stream,
        ZipFile(stream, "w", ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        # These go first, so that none of their checkpoints is later than the database's snapshot.
        for path in _checkpoint_files(data_directory):
            with suppress(FileNotFoundError):  # its account was just deleted
                archive.write(path, f"checkpoints/{path.name}")
        async with dump.snapshot(database) as (connection, layout):
            made_at = show_time(now())
            for table in layout.tables:
                archive.compression = ZIP_STORED if table in _CIPHERTEXT else ZIP_DEFLATED
                with archive.open(f"tables/{table}", "w", force_zip64=True) as member:
                    async for piece in dump.rows_of(connection, table):
                        progress(table, member.write(piece))
        manifest = BackupManifest(FORMAT, version("waybill-mta"), made_at, *layout)
        archive.writestr(MANIFEST, msgspec.json.encode(manifest))
    return manifest


def _checkpoint_files(data_directory: Path) -> list[Path]:
    return sorted(data_directory.glob("checkpoints/*.jsonl"))


def _check_replaceable(file: Path) -> None:
    """A slip in the name must not destroy the settings, say."""
    if not os.path.lexists(file) or (file.is_file() and not file.stat().st_size):
        return
    if file.is_file():
        with suppress(BadZipFile), ZipFile(file) as archive:
            if MANIFEST in archive.namelist():
                return
    raise invalid(None, f"{file} exists and is not a backup, so it is left alone")
