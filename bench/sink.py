"""Postfix's `smtp-sink`: the receiver that counts, and can keep, what a system delivers."""

import os
import pwd
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench import VoidRun
from rig.waiting import wait_for

SMTP_SINK = Path("/usr/sbin/smtp-sink")

_MAX_CONNECTIONS = 1000
_STALL_SECONDS = 30


@dataclass(frozen=True)
class Sink:
    host: str
    port: int
    directory: Path
    process: subprocess.Popen[bytes]

    def count(self, total: bytes = b"mesg") -> int:
        """Messages received, from the last of the running totals that it prints."""
        with (self.directory / "totals").open("rb") as totals:
            totals.seek(max(0, totals.seek(0, os.SEEK_END) - 200))
            counts = re.findall(total + rb"=(\d+)\s", totals.read())
        return int(counts[-1]) if counts else 0

    def await_count(self, expected: int) -> None:
        seen, progress_at = 0, time.monotonic()
        while (count := self.count()) < expected:
            if count > seen:
                seen, progress_at = count, time.monotonic()
            elif time.monotonic() - progress_at > _STALL_SECONDS:
                raise VoidRun(f"delivery stalled at {count} of {expected} messages")
            time.sleep(0.01)

    def kept(self) -> list[bytes]:
        """Each message, under the sink's own headers and with LF line ends."""
        return [file.read_bytes() for file in self.directory.glob("mail/*")]


def why_unavailable() -> str | None:
    return None if SMTP_SINK.exists() else "smtp-sink, from Debian's postfix package, is missing"


@contextmanager
def running(
    host: str, port: int, *, keep: bool = False, tls_delay: float | None = None
) -> Iterator[Sink]:
    """With a `tls_delay`, even of zero, it is `tls_sink` instead."""
    with tempfile.TemporaryDirectory(prefix="sink-") as name:
        options = ["-4", "-c", "-h", "sink.example", "-m", str(_MAX_CONNECTIONS)]
        if os.geteuid() == 0:
            options += ["-u", "nobody"]
            os.chown(name, pwd.getpwnam("nobody").pw_uid, -1)
        if keep:
            options += ["-d", f"{name}/mail/"]
        command = [str(SMTP_SINK), *options, f"{host}:{port}", str(_MAX_CONNECTIONS)]
        if tls_delay is not None:
            command = [sys.executable, "-m", "bench.tls_sink", host, str(port), str(tls_delay)]
        with (
            Path(name, "totals").open("wb") as totals,
            subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=totals) as process,
        ):
            sink = Sink(host, port, Path(name), process)
            try:
                wait_for(lambda: process.poll() is not None or _listens(sink), "smtp-sink")
                if process.returncode is not None:
                    raise VoidRun(f"smtp-sink exited with {process.returncode}")
                yield sink
            finally:
                process.terminate()


def _listens(sink: Sink) -> bool:
    with socket.socket() as client:
        return client.connect_ex((sink.host, sink.port)) == 0
