"""Print to the terminal. Untrusted text is never treated as markup or as an escape sequence."""

import sys
from collections.abc import Mapping, Sequence

import click
import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def console() -> Console:
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


def plain(value: object) -> str:
    if isinstance(value, list):
        return " ".join(map(plain, value))
    text = "" if value is None else str(value)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def print_json(value: object) -> None:
    # JSON escapes the C0 control characters but not the C1 ones, which terminals also act on.
    text = msgspec.json.encode(value, enc_hook=str).decode()
    click.echo(text.translate({code: f"\\u{code:04x}" for code in range(0x7F, 0xA0)}))


def print_rows(rows: Sequence[Mapping[str, object]], *, as_json: bool, empty: str) -> None:
    if as_json:
        print_json(rows)
    elif not rows:
        click.echo(empty)
    else:
        table = Table(box=None, pad_edge=False)
        for name in rows[0]:
            table.add_column(name, overflow="fold", no_wrap=name == "id")
        for row in rows:
            table.add_row(*(Text(plain(value)) for value in row.values()))
        Console(width=None if sys.stdout.isatty() else 1000).print(table)
