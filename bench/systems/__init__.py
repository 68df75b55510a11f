"""The mail servers that are measured, each behind the same small interface."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from bench.network import Network
from bench.workload import Shares


class System(Protocol):
    def prepare(self, shares: Shares) -> Callable[[], None]:
        """Encode the mail, off the clock. Calling the result submits it all."""

    def check(self, messages: int) -> None:
        """Raise VoidRun unless its own record of that many deliveries is in order."""


# Starts a system that delivers into the network over so many connections in all.
Starter = Callable[[Network, int], AbstractContextManager[System]]
