"""PgBouncer in session mode, in front of a test's database."""

import os
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from rig.node import scratch_directory
from rig.postgres import Database
from rig.waiting import wait_for

PROGRAM = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")


@contextmanager
def in_front_of(database: Database) -> Iterator[str]:
    """Run it with its default options, and give the URL that leads through it."""
    assert PROGRAM is not None
    owner = database.directory.stat().st_uid  # only the cluster's user can reach its socket
    with scratch_directory() as directory:
        os.chown(directory, owner, -1)
        (directory / "pgbouncer.ini").write_text(
            f"[databases]\n* = host={database.directory} port=5432 user=waybill\n"
            f"[pgbouncer]\nunix_socket_dir = {directory}\nauth_type = any\n"
            "pool_mode = session\ndefault_pool_size = 50\n"
        )

        def listening() -> bool:
            with socket.socket(socket.AF_UNIX) as probe:
                return probe.connect_ex(f"{directory}/.s.PGSQL.6432") == 0

        with subprocess.Popen([PROGRAM, "-q", directory / "pgbouncer.ini"], user=owner) as process:
            try:
                wait_for(listening, "PgBouncer to listen")
                yield f"postgresql://waybill@/{database.name}?host={directory}&port=6432"
            finally:
                process.kill()
