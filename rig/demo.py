"""`waybill demo`, run as a visitor would."""

import re
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rig.node import WAYBILL
from rig.waiting import TIMEOUT


@dataclass(frozen=True)
class Demo:
    url: str
    test_key: str
    live_key: str
    empty_key: str
    operator_key: str
    support_key: str


@contextmanager
def demo() -> Iterator[Demo]:
    """Yield once the demo has its tenants and their first mail, which may not be delivered yet."""
    command = [str(WAYBILL), "demo", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            banner = _read_banner(process)
            yield Demo(*re.findall(r"(?:http://|wb_)\S+", banner))
        finally:
            process.terminate()
            try:
                process.wait(TIMEOUT)
            except subprocess.TimeoutExpired:
                process.kill()
                raise
    assert process.returncode == 0, f"the demo exited with status {process.returncode}"


def _read_banner(process: subprocess.Popen[str]) -> str:
    assert process.stdout is not None
    deadline = threading.Timer(TIMEOUT, process.terminate)  # which ends the read below
    deadline.start()
    banner = ""
    try:
        for line in process.stdout:
            banner += line
            if "Ctrl-C" in line:
                return banner
    finally:
        deadline.cancel()
    raise AssertionError(f"the demo ended, or took {TIMEOUT:g}s, after printing {banner!r}")
