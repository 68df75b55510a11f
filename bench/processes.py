"""What processes have used, as Linux tells it."""

import os
from contextlib import suppress
from pathlib import Path


def _figures(path: str) -> list[int]:
    return [int(word) for word in Path(path).read_text().rpartition(")")[2].split()[11:15]]


def cpu_seconds(pid: int, *, main_thread: bool = False) -> float:
    user, system, *_ = _figures(
        f"/proc/{pid}/task/{pid}/stat" if main_thread else f"/proc/{pid}/stat"
    )
    return (user + system) / os.sysconf("SC_CLK_TCK")


def family_cpu_seconds(pid: int) -> float:
    """With its children, living and dead."""
    ticks = sum(_figures(f"/proc/{pid}/stat"))
    for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        with suppress(OSError):
            ticks += sum(_figures(f"/proc/{child}/stat"))
    return ticks / os.sysconf("SC_CLK_TCK")


def peak_megabytes(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
