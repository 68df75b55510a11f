"""What can be measured. Each module is one scenario, and its docstring is its help."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from typing import Protocol

from bench.report import Row


class Scenario(Protocol):
    def add_options(self, parser: ArgumentParser) -> None: ...

    def obstacle(self, options: Namespace) -> str | None:
        """Why it cannot run with these options on this machine."""

    def run(self, options: Namespace) -> Iterator[Row]:
        """Raise VoidRun if the work was not all done."""


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not a whole number above zero")
    return int(text)
