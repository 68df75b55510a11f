"""The mail servers that are measured, each behind the same small interface."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from bench.network import Network
from bench.workload import HTML, Shares


class System(Protocol):
    def prepare(self, shares: Shares) -> Callable[[], None]:
        """Encode the mail, off the clock. Calling the result submits it all."""

    def check(self, messages: int) -> None:
        """Raise VoidRun unless its own record of that many deliveries is in order."""


@dataclass(frozen=True)
class Setup:
    connections: int = 100  # for delivery, in all
    html: str = HTML


Starter = Callable[[Network, Setup], AbstractContextManager[System]]
