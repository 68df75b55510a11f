"""A private PostgreSQL cluster on a Unix socket, run from the machine's own binaries.

Any number of Waybill processes share it: the first to come starts it and the last to leave
stops it.
"""

import errno
import fcntl
import os
import pwd
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import structlog

from waybill_storage.db.errors import StorageError, Unavailable

log = structlog.get_logger()

MIN_VERSION = 15
START_SECONDS = 600
STOP_SECONDS = 60
PROBE_SECONDS = 2

_SSL_REQUEST = bytes.fromhex("0000000804d2162f")  # any running server answers it with one byte

_SETTINGS = """
listen_addresses = ''
max_connections = 500
shared_buffers = 256MB
max_wal_size = 2GB
checkpoint_timeout = 15min
random_page_cost = 1.1
autovacuum_naptime = 10s
log_checkpoints = off
log_error_verbosity = terse  # details quote rows, and rows hold addresses
log_min_error_statement = panic
"""


class Cluster:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._data = directory / "data"
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            directory.chmod(0o700)  # whoever can reach the socket is the database's superuser
        except OSError as error:
            raise StorageError(f"cannot make {directory} private: {error.strerror}") from None
        self._owner = self._hand_over() if os.geteuid() == 0 else None
        self._descriptor = os.open(directory, os.O_RDONLY)
        # By way of its descriptor the directory has a name that is short enough for a socket,
        # and that the cluster's user can follow even when the real path is below /root.
        alias = Path(f"/proc/self/fd/{self._descriptor}")
        self._path = alias if alias.exists() else directory.absolute()

    @property
    def url(self) -> str:
        return f"postgresql://waybill@/postgres?port=5432&host={quote(str(self._path), safe='')}"

    @property
    def vanished(self) -> bool:
        """Whether the files of a cluster that was started are gone, from its name or altogether."""
        return not all((top / "data/PG_VERSION").exists() for top in (self.directory, self._path))

    def start(self, *, create: bool = True) -> None:
        """Create the cluster if it is new, and start it unless it is running."""
        with self._lock("start.lock"):
            if self._answers():
                return
            if not self._data.exists():
                if not create:
                    raise Unavailable(
                        f"the embedded database has vanished from {self._data}, or was never made"
                    )
                self._create()
            options = f"-p 5432 -k '{self._path}'"
            self._control(
                START_SECONDS, "start", "--log", f"{self._path}/postgres.log", "--options", options
            )

    def stop(self) -> None:
        """Ask the server to stop. If it is frozen it does so when it thaws, without our waiting."""
        if self._answers():
            wait = "--wait" if self._responsive() else "--no-wait"
            try:
                self._control(STOP_SECONDS, "stop", "--mode", "fast", wait)
            except StorageError as error:
                log.warning("database.not_stopped", error=str(error))

    @contextmanager
    def in_use(self, *, create: bool = True) -> Iterator[None]:
        with (self.directory / "users.lock").open("a") as users:
            fcntl.flock(users, fcntl.LOCK_SH)
            try:
                self.start(create=create)
                yield
            finally:
                # The lock's directory may have vanished. PostgreSQL then stops by itself.
                with suppress(FileNotFoundError), self._lock("start.lock"):
                    fcntl.flock(users, fcntl.LOCK_UN)
                    try:
                        fcntl.flock(users, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    except BlockingIOError:
                        pass  # another process still needs it
                    else:
                        self.stop()
                os.close(self._descriptor)

    def _hand_over(self) -> pwd.struct_passwd:
        """PostgreSQL refuses to run as root, so give the directory to someone else."""
        if uid := self.directory.stat().st_uid:
            return pwd.getpwuid(uid)
        try:
            owner = pwd.getpwnam("postgres")
        except KeyError:
            owner = pwd.getpwnam("nobody")
        os.chown(self.directory, owner.pw_uid, owner.pw_gid)
        return owner

    @contextmanager
    def _lock(self, name: str) -> Iterator[None]:
        with (self.directory / name).open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _answers(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)  # a frozen server's backlog fills up
            return probe.connect_ex(f"{self._path}/.s.PGSQL.5432") in (0, errno.EAGAIN)

    def _responsive(self) -> bool:
        with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(PROBE_SECONDS)
            probe.connect(f"{self._path}/.s.PGSQL.5432")
            probe.sendall(_SSL_REQUEST)
            return bool(probe.recv(1))
        return False

    def _create(self) -> None:
        # It is built under another name, so that an interrupted first start leaves nothing broken.
        draft = self.directory / "data.new"
        shutil.rmtree(draft, ignore_errors=True)
        locale = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"
        self._run(
            "initdb",
            "--pgdata",
            f"{self._path}/{draft.name}",
            "--username",
            "waybill",
            "--auth",
            "trust",
            "--encoding",
            "UTF8",
            "--locale",
            locale,
        )
        with (draft / "postgresql.conf").open("a") as settings:
            settings.write(_SETTINGS)
            settings.flush()
            os.fsync(settings)
        draft.rename(self._data)
        os.fsync(self._descriptor)

    def _control(self, seconds: int, *arguments: str) -> None:
        self._run("pg_ctl", "--pgdata", f"{self._path}/data", "--timeout", str(seconds), *arguments)

    def _run(self, program: str, *arguments: str) -> None:
        version_file = self._data / "PG_VERSION"
        version = int(version_file.read_text()) if version_file.exists() else None
        owner = self._owner
        try:
            subprocess.run(
                [find_binaries(version) / program, *arguments],
                user=owner.pw_uid if owner else None,
                group=owner.pw_gid if owner else None,
                extra_groups=[] if owner else None,
                pass_fds=[self._descriptor],
                cwd="/",
                env={"PATH": os.defpath, "LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                start_new_session=True,
                check=True,
            )
        except subprocess.CalledProcessError as error:
            raise StorageError(
                f"{program} failed: {error.stderr.strip()} (see {self.directory}/postgres.log)"
            ) from None
        except PermissionError as error:
            raise StorageError(f"the database's user cannot run {error.filename}") from None


def find_binaries(version: int | None = None) -> Path:
    """The directory of a PostgreSQL server of this major version, or of any that is new enough."""
    on_path = shutil.which("pg_ctl")
    candidates = [
        *([Path(on_path).resolve().parent] if on_path else []),
        *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True),
        Path(sys.prefix, "postgresql", "bin").resolve(),
        Path(os.environ.get("CONDA_PREFIX", sys.prefix), "bin"),
    ]
    for directory in candidates:
        if os.access(directory / "postgres", os.X_OK):
            banner = subprocess.check_output([directory / "postgres", "--version"], text=True)
            found = int(banner.split()[2].partition(".")[0].partition("beta")[0])
            if found == version or (version is None and found >= MIN_VERSION):
                return directory
    wanted = f"{version}, which made this data directory," if version else "15 or later"
    raise StorageError(
        f"PostgreSQL {wanted} is not installed. Install it (`apt-get install postgresql`, or "
        "`conda install -c conda-forge postgresql`), or set database_url."
    )


@contextmanager
def cluster(directory: Path) -> Iterator[str]:
    """Keep the cluster in `directory` running, and give its URL."""
    embedded = Cluster(directory)
    with embedded.in_use():
        yield embedded.url
