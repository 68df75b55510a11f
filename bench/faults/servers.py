"""A PostgreSQL that can be killed, cut off, starved of disk and replaced by its standby."""

import errno
import os
import pwd
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg

from rig.postgres import Database
from rig.waiting import wait_for
from waybill_storage.db.embedded import find_binaries

NODES = 3

_DISK = 16 << 30  # a ceiling: a tmpfs takes only the memory that its files need
_SLOW_SECONDS = 120
_SETTINGS = """
max_connections = 200
shared_buffers = 256MB
max_wal_size = 256MB
wal_keep_size = 128MB
random_page_cost = 1.1
autovacuum_naptime = 10s
"""


def _as_owner() -> dict[str, Any]:
    """Arguments for a subprocess, since PostgreSQL refuses to run as root."""
    if os.geteuid():
        return {}
    owner = pwd.getpwnam("nobody")
    return {"user": owner.pw_uid, "group": owner.pw_gid, "extra_groups": []}


def _children(parent: int) -> Iterator[int]:
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == parent:
                yield int(stat.parent.name)


class Server:
    """One server, with its socket and log in `directory`."""

    def __init__(self, directory: Path, data: Path) -> None:
        self.database = Database(directory, "postgres")
        self.data = data
        self.addresses: Sequence[str] = ()  # for TCP, beside the Unix socket
        self.wrapper: Sequence[str] = ()  # a command that becomes the server
        self._programs = find_binaries()
        self._process: subprocess.Popen[bytes] | None = None
        for path in (directory, data.parent):
            path.mkdir(mode=0o700)
            if owner := _as_owner():
                os.chown(path, owner["user"], owner["group"])

    def create(self) -> None:
        self._run("initdb", "-Uwaybill", "--auth=trust", "-EUTF8", "--locale=C.UTF-8", "--no-sync")
        with (self.data / "postgresql.conf").open("a") as settings:
            settings.write(_SETTINGS)

    def copy(self, primary: "Server") -> None:
        source = f"--dbname={primary.database.url}"
        self._run("pg_basebackup", source, "--checkpoint=fast", "-R", "--no-manifest")

    def start(self) -> None:
        """Wait until it answers, starting it as often as it is found to have stopped."""

        def answers() -> bool:
            if self._process is None or self._process.poll() is not None:
                self._launch()
            with suppress(psycopg.Error):
                return bool(self.database.value("select true"))
            return False

        wait_for(answers, "PostgreSQL to answer", _SLOW_SECONDS)

    def kill(self) -> None:
        """SIGKILL the postmaster and every backend, each of which leads its own process group."""
        if self._process is None or self._process.poll() is not None:
            return
        self._process.send_signal(signal.SIGSTOP)  # so that it forks no more
        for child in _children(self._process.pid):
            os.kill(child, signal.SIGKILL)
        self._process.kill()
        self._process.wait()

    def stop(self) -> None:
        """Unlike a kill, this gives back the server's shared memory."""
        if self._process is not None:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()

    def _launch(self) -> None:
        directory = self.database.directory
        with (directory / "log").open("ab") as log:
            self._process = subprocess.Popen(
                # Shared memory in files under the data directory goes when that does.
                [
                    *self.wrapper,
                    *(self._programs / "postgres", "-D", self.data, "-k", directory),
                    *("-c", "dynamic_shared_memory_type=mmap"),
                    *("-c", f"listen_addresses={','.join(self.addresses)}"),
                ],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env={},
                **_as_owner(),
            )

    def _run(self, program: str, *arguments: str) -> None:
        command = [str(self._programs / program), f"--pgdata={self.data}", *arguments]
        subprocess.run(
            command, stdout=subprocess.DEVNULL, cwd="/", env={}, check=True, **_as_owner()
        )


class Pair:
    """Two servers that take turns as the primary.

    With `tcp`, each has an address for each node, so that one node can be cut off. They trust
    every client, so `tcp` is only for a network namespace of the suite's own.
    """

    def __init__(self, directory: Path, disk: Path, wrapper: Sequence[str], *, tcp: bool) -> None:
        self.disk = disk
        self.primary, self.spare = (Server(directory / n, disk / n / "data") for n in "ab")
        self._servers = self.primary, self.spare
        for subnet, server in enumerate(self._servers, 2):
            server.wrapper = wrapper
            if tcp:
                server.addresses = [f"127.77.{subnet}.{node + 1}" for node in range(NODES)]

    def hosts(self, node: int) -> list[str]:
        """Where a node, counted from 0, finds the two servers."""
        return [
            server.addresses[node] if server.addresses else str(server.database.directory)
            for server in self._servers
        ]

    def url(self, node: int) -> str:
        return f"postgresql://waybill@/postgres?host={','.join(self.hosts(node))}"

    @property
    def database(self) -> Database:
        return self.primary.database

    @property
    def can_fill(self) -> bool:
        return self.disk.is_mount()

    def cut_connections(self) -> int:
        sql = """
            select count(pg_terminate_backend(pid)) from pg_stat_activity
            where application_name = 'waybill'
        """
        return int(self.database.value(sql))

    def add_standby(self) -> None:
        """Return once the spare has every commit so far, and each further one waits for it."""
        self.spare.copy(self.primary)
        self.spare.start()
        self.database.query("alter system set synchronous_standby_names = '*'")
        self.database.query("select pg_reload_conf()")
        synchronous = "select flush_lsn from pg_stat_replication where sync_state = 'sync'"
        wait_for(lambda: self.database.query(synchronous), "the standby", _SLOW_SECONDS)
        written = self.database.value("select pg_current_wal_lsn()")
        caught_up = f"{synchronous} and flush_lsn >= $1"
        wait_for(lambda: self.database.query(caught_up, written), "the standby", _SLOW_SECONDS)

    def promote(self) -> None:
        """Replace the primary, which must be dead."""
        self.primary, self.spare = self.spare, self.primary
        if not self.database.value("select pg_promote()"):
            raise TimeoutError("the standby was not promoted")
        shutil.rmtree(self.spare.data)

    @contextmanager
    def full_disk(self) -> Iterator[None]:
        ballast = self.disk / "ballast"
        self._resize(shutil.disk_usage(self.disk).used + (64 << 20))
        try:
            with ballast.open("wb", buffering=0) as file:
                while True:
                    file.write(bytes(1 << 20))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
        try:
            yield
        finally:
            self._resize(_DISK)
            ballast.unlink()
        self.primary.start()  # with no room for its WAL, PostgreSQL stops

    def _resize(self, size: int) -> None:
        subprocess.run(["mount", "-o", f"remount,size={size}", self.disk], check=True)


@contextmanager
def running_pair(directory: Path, wrapper: Sequence[str], *, tcp: bool) -> Iterator[Pair]:
    """The data goes on a tmpfs of its own, if this user may mount one."""
    disk = directory / "disk"
    disk.mkdir()
    if os.geteuid() == 0:
        mount = ["mount", "-t", "tmpfs", "-o", f"size={_DISK},mode=755", "tmpfs", str(disk)]
        subprocess.run(mount, check=False)
    try:
        pair = Pair(directory, disk, wrapper, tcp=tcp)
        try:
            pair.primary.create()
            pair.primary.start()
            yield pair
        finally:
            pair.primary.stop()
            pair.spare.stop()
    finally:
        if disk.is_mount():
            subprocess.run(["umount", "--lazy", disk], check=True)
