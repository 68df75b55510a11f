"""A scenario's results, as a table and as JSON."""

import json
import math
import operator
import os
import platform
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from rich.console import Console
from rich.table import Table
from rich.text import Text

_RELATIONS = {"<": operator.lt, "<=": operator.le, ">=": operator.ge}


@dataclass(frozen=True)
class Target:
    relation: Literal["<", "<=", ">="]
    bound: float


@dataclass(frozen=True)
class Row:
    measure: str
    value: float
    unit: str
    target: Target | None = None

    @property
    def shown(self) -> str:
        whole = isinstance(self.value, int) or self.value >= 100
        return f"{self.value:,.{0 if whole else 2}f} {self.unit}"

    @property
    def met(self) -> bool | None:
        if self.target is None:
            return None
        return bool(_RELATIONS[self.target.relation](self.value, self.target.bound))


def percentile(samples: Iterable[float], percent: float) -> float:
    """By nearest rank, so it is always a value that was seen."""
    ordered = sorted(samples)
    return ordered[math.ceil(len(ordered) * percent / 100) - 1]


def progress(text: str) -> None:
    print(text, file=sys.stderr)


def show(scenario: str, rows: Sequence[Row]) -> None:
    table = Table("Measure", title=scenario)
    for heading in ("Value", "Target", "Met"):
        table.add_column(heading, justify="right", no_wrap=True)
    verdicts = {None: "", True: "[green]yes", False: "[bold red]NO"}
    for row in rows:
        target = f"{row.target.relation} {row.target.bound:,g}" if row.target else ""
        table.add_row(Text(row.measure), row.shown, target, verdicts[row.met])
    Console(width=None if sys.stdout.isatty() else 120).print(table)


def write(file: Path, options: Mapping[str, object], rows: Sequence[Row]) -> None:
    document = {
        "options": options,
        "machine": {"platform": platform.platform(), "cores": os.cpu_count()},
        "rows": [asdict(row) | {"met": row.met} for row in rows],
    }
    file.write_text(json.dumps(document, indent=2, default=str) + "\n", encoding="utf-8")
