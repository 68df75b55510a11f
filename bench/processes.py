"""What processes have used, as Linux tells it."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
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
    for child in _children(pid):
        with suppress(OSError):
            ticks += sum(_figures(f"/proc/{child}/stat"))
    return ticks / os.sysconf("SC_CLK_TCK")


def _children(pid: int) -> set[str]:
    children = set()
    for thread in Path(f"/proc/{pid}/task").iterdir():  # each lists only those that it started
        with suppress(OSError):
            children.update((thread / "children").read_text().split())
    return children


@contextmanager
def spending(read: Callable[[], dict[str, float]]) -> Iterator[dict[str, float]]:
    """Once the block has ended, the dictionary holds how much each reading grew during it."""
    before = read()
    spent: dict[str, float] = {}
    yield spent
    spent.update({part: seconds - before[part] for part, seconds in read().items()})


def peak_megabytes(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
