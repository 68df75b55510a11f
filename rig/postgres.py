"""Direct access to a node's PostgreSQL, and a proxy that cuts its connections."""

import secrets
import select
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import psycopg

from rig.waiting import TIMEOUT

_READY_FOR_QUERY = b"Z\x00\x00\x00\x05I"  # and outside any transaction

# With `public` first on the search path, these stand in for PostgreSQL's own.
MOVABLE_CLOCK = """
create table jump as select interval '0' as ahead;
create function public.now() returns timestamptz language sql stable
as 'select pg_catalog.now() + ahead from public.jump';
create function public.clock_timestamp() returns timestamptz language sql
as 'select pg_catalog.clock_timestamp() + ahead from public.jump';
"""


class Database:
    """One database in the cluster whose socket is in `directory`."""

    def __init__(self, directory: Path, name: str) -> None:
        self.directory = directory
        self.name = name
        self.url = f"postgresql://waybill@/{name}?host={directory}"

    def connect(self) -> psycopg.Connection[Any]:
        """A connection that commits each statement, and takes arguments as $1, $2 and so on."""
        return psycopg.connect(self.url, autocommit=True, cursor_factory=psycopg.RawCursor)

    def query(self, sql: str, *arguments: object, triggers: bool = True) -> list[Any]:
        with self.connect() as connection:
            connection.execute(f"set statement_timeout = {int(TIMEOUT * 1000)}")
            if not triggers:
                connection.execute("set session_replication_role = replica")
            cursor = connection.execute(sql, arguments or None)
            return cursor.fetchall() if cursor.description is not None else []

    def value(self, sql: str, *arguments: object) -> Any:
        return self.query(sql, *arguments)[0][0]

    def dump(self) -> str:
        programs = Path(self.value("select setting from pg_config where name = 'BINDIR'"))
        command = [str(programs / "pg_dump"), self.url]
        return subprocess.check_output(command, text=True, errors="replace", timeout=TIMEOUT)


def empty_database(directory: Path) -> AbstractContextManager[Database]:
    return copy_of(Database(directory, "template1"))


@contextmanager
def copy_of(template: Database) -> Iterator[Database]:
    """A new database in the same cluster. Nothing may be connected to `template`."""
    directory = template.directory
    cluster = Database(directory, "postgres")
    name = f"test_{secrets.token_hex(6)}"
    cluster.query(f"create database {name} template {template.name}")
    try:
        yield Database(directory, name)
    finally:
        cluster.query(f"drop database {name} with (force)")


class Proxy:
    """Stands between a node and its database, at `url`, and fails on request."""

    def __init__(self, database: Database) -> None:
        self.cuts = 0
        self._upstream = str(database.directory / ".s.PGSQL.5432")
        self._traps: list[tuple[bytes, bool]] = []
        self._away = False
        self._clients: set[socket.socket] = set()
        self._lock = threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self.port: int = self._listener.getsockname()[1]
        self.url = f"postgresql://waybill@127.0.0.1:{self.port}/{database.name}?sslmode=disable"

    def __enter__(self) -> Self:
        self._acceptor.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        self._cut_all()

    def cut_at(self, marker: bytes, *, committed: bool) -> None:
        """Cut the next connection that sends `marker`.

        If `committed`, the statement runs and only its answer is lost; if not, it never arrives.
        """
        with self._lock:
            self._traps.append((marker, committed))

    @contextmanager
    def outage(self) -> Iterator[None]:
        self._away = True
        self._cut_all()
        try:
            yield
        finally:
            self._away = False

    def _cut_all(self) -> None:
        with self._lock:
            for client in self._clients:
                with suppress(OSError):
                    client.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        while True:
            try:
                client, _ = self._listener.accept()
            except OSError:
                return
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, socket.socket(socket.AF_UNIX) as server:
            with self._lock:
                self._clients.add(client)
            with suppress(OSError):
                if not self._away:
                    server.connect(self._upstream)
                    self._relay(client, server)
            with self._lock:
                self._clients.remove(client)

    def _relay(self, client: socket.socket, server: socket.socket) -> None:
        sent = b""  # with the end of the previous chunk, since a marker may span two
        committed = None
        while True:
            source = select.select([client, server], [], [])[0][0]
            if not (chunk := source.recv(1 << 20)):
                return
            if source is server:
                if committed and chunk.endswith(_READY_FOR_QUERY):
                    break
                client.sendall(chunk)
                continue
            sent = sent[-256:] + chunk
            if committed is None and (committed := self._spring(sent)) is False:
                break
            server.sendall(chunk)
        with self._lock:
            self.cuts += 1

    def _spring(self, sent: bytes) -> bool | None:
        with self._lock:
            if self._traps and self._traps[0][0] in sent:
                return self._traps.pop(0)[1]
        return None
