"""Sampling a process with py-spy."""

import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

HELP = "py-spy's record of Waybill's last run: .svg, .json (speedscope) or collapsed stacks"

_FORMATS = {".svg": "flamegraph", ".json": "speedscope"}


def why_unavailable() -> str | None:
    return None if shutil.which("py-spy") else "py-spy is not on PATH"


@contextmanager
def recording(pid: int, output: Path, *, children: bool = False) -> Iterator[None]:
    """Write a flame graph (.svg), a speedscope file (.json), or else collapsed stacks."""
    command = ["py-spy", "record", "--nonblocking", "--pid", str(pid), "--output", str(output)]
    command += ["--format", _FORMATS.get(output.suffix, "raw")]
    command += ["--subprocesses"] if children else []
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as spy:
        try:
            yield
        finally:
            spy.send_signal(signal.SIGINT)  # its cue to write the file
