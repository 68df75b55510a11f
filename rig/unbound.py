"""A private instance of Debian's unbound, which forwards every query to one server on loopback."""

import os
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rig.postfix import free_port
from rig.waiting import wait_for

UNBOUND = Path("/usr/sbin/unbound")

# Its queries leave from 127.0.0.1, so they cannot reach another machine.
_CONFIG = """\
server:
    interface: {host}@{port}
    outgoing-interface: 127.0.0.1
    do-ip6: no
    do-not-query-localhost: no
    so-reuseport: no
    module-config: "iterator"
    outgoing-range: 4096
    num-queries-per-thread: 2048
    msg-cache-size: 32m
    rrset-cache-size: 64m
    infra-cache-min-rtt: 1000
    directory: "{directory}"
    chroot: ""
    username: ""
    pidfile: ""
    logfile: "log"
    verbosity: 0
forward-zone:
    name: "."
    forward-addr: {upstream}
"""


@dataclass(frozen=True)
class Unbound:
    host: str
    port: int
    pid: int


def why_unavailable() -> str | None:
    return None if UNBOUND.exists() else "Debian's unbound package is not installed"


@contextmanager
def resolver(upstream: str) -> Iterator[Unbound]:
    """`upstream` is HOST:PORT. As root it listens on port 53, the only one resolv.conf can name."""
    # The address comes from the process id, so that two runs at once do not collide.
    high, middle, low = os.getpid().to_bytes(3)
    host, port = f"127.{128 + high}.{middle}.{low}", 53 if os.geteuid() == 0 else free_port()
    with tempfile.TemporaryDirectory(prefix="unbound-") as name:
        config = Path(name, "unbound.conf")
        config.write_text(
            _CONFIG.format(
                host=host, port=port, directory=name, upstream=upstream.replace(":", "@")
            )
        )
        with subprocess.Popen([UNBOUND, "-d", "-c", config], stdin=subprocess.DEVNULL) as process:
            try:
                wait_for(lambda: process.poll() is not None or _listens(host, port), "unbound")
                if process.returncode is not None:
                    log = "".join(file.read_text() for file in Path(name).glob("log"))
                    raise RuntimeError(f"unbound exited with {process.returncode}: {log}")
                yield Unbound(host, port, process.pid)
            finally:
                process.kill()


def _listens(host: str, port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex((host, port)) == 0
