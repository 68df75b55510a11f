"""The rows of a CSV or JSON file, by column name."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from waybill_engine.mail.pieces import stop_if_cancelled
from waybill_engine.suppression_files.errors import BadSuppressionFile

# Best first: beside a column that says "email", one named "address" is usually postal.
ADDRESS_COLUMNS = ("email", "emailaddress", "address", "recipient", "recipientemail")
MAX_TITLE_ROWS = 50
MAX_COLUMNS = 2000
MAX_ROW_LENGTH = 1_000_000

# Matches a cell that a spreadsheet would run as a formula, even if apostrophes already escape it.
_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")
_LISTS = "items results data suppressions suppresseddestinationsummaries bounces".split()
_LISTS += ["members", "unsubscribes", "contacts"]
_SPACE = re.compile(r"\s*")

FileRow = dict[str, str]


@lru_cache(maxsize=1024)
def normal_name(text: str) -> str:
    """Normalise a column name, so that `Created At`, `created_at` and `createdAt` are equal."""
    return "".join(filter(str.isalnum, text.lower()))


def escape_formula(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


def is_json(text: str) -> bool:
    return bool(re.match(r"\s*[\[{]", text))


def read_rows(text: str, used: Collection[str]) -> Iterator[tuple[int, FileRow]]:
    """Yield each row that is not empty, with its row number or its position in the JSON.

    Some providers repeat a column. That is an error only where it is `used` and the two disagree.
    """
    if is_json(text):
        records = (record for document in _documents(text) for record in _records(document))
        numbered = ((n, _json_row(n, record)) for n, record in enumerate(records, 1))
        return ((number, row) for number, row in numbered if any(row.values()))
    return _csv_rows(text, used)


def _documents(text: str) -> Iterator[Any]:
    """Yield each JSON document: a single one, JSON Lines, or an API's pages in a row."""
    # A hook in Python lets other threads run while a large document is decoded.
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, object_hook=lambda record: record)
    place = 0
    while (space := _SPACE.match(text, place)) and space.end() < len(text):
        try:
            document, place = decoder.raw_decode(text, space.end())
        except json.JSONDecodeError as error:
            where = f"line {error.lineno}, column {error.colno}"
            raise BadSuppressionFile(f"{where}: not valid JSON: {error.msg}") from None
        except RecursionError:
            raise BadSuppressionFile("the JSON is nested too deeply") from None
        yield document


def _records(document: Any) -> Iterator[Any]:
    for item in document if isinstance(document, list) else [document]:
        if not isinstance(item, dict) or any(normal_name(name) in ADDRESS_COLUMNS for name in item):
            yield item
            continue
        lists = {
            normal_name(name): value for name, value in item.items() if isinstance(value, list)
        }
        known = [lists[name] for name in _LISTS if name in lists]
        for records in known or lists.values() or [[item]]:
            yield from records


def _json_row(number: int, record: Any) -> FileRow:
    if number % 1000 == 0:
        stop_if_cancelled()
    if record is None or isinstance(record, str):
        return {"address": (record or "").strip()}
    if not isinstance(record, dict):
        raise BadSuppressionFile(f"row {number}: expected an object or an address")
    row = {normal_name(name): "" if v is None else str(v).strip() for name, v in record.items()}
    if isinstance(reason := record.get("reason"), dict):  # as Brevo writes it
        row["reason"] = str(reason.get("code") or "")
        row.setdefault("detail", str(reason.get("message") or ""))
    return row


def _csv_rows(text: str, used: Collection[str]) -> Iterator[tuple[int, FileRow]]:
    separator, skipped, names = _layout(text[:100_000])
    if len(blank := dict.fromkeys(names, "")) > MAX_COLUMNS:
        raise BadSuppressionFile(f"row {skipped}: the header has more than {MAX_COLUMNS:,} names")
    unique = set(used) - ({"address"} if {"email", "emailaddress"} & set(names) else set())
    lines = io.StringIO(text, newline="")
    for _ in range(skipped):
        lines.readline()
    number, row_start = skipped, lines.tell()

    def bounded_lines() -> Iterator[str]:
        for line in lines:
            if lines.tell() - row_start > MAX_ROW_LENGTH:
                raise BadSuppressionFile(f"row {number + 1}: over {MAX_ROW_LENGTH:,} characters")
            yield line

    try:
        for cells in _reader(bounded_lines(), separator):
            number, row_start = number + 1, lines.tell()
            if number % 1000 == 0:
                stop_if_cancelled()
            cells = [unescape_formula(cell.strip()) for cell in cells]
            if any(cells[len(names) :]):
                raise BadSuppressionFile(
                    f"row {number}: it has more cells than the header has names; "
                    f"quote any value that holds {separator!r}"
                )
            # Files that were joined repeat their header.
            if any(cells) and not all(map(_is_name, cells, names)):
                yield number, _filled(blank.copy(), number, names, cells, unique)
    except csv.Error as error:
        raise BadSuppressionFile(f"row {number + 1}: not valid CSV: {error}") from None


def _filled(
    row: FileRow, number: int, names: list[str], cells: list[str], unique: set[str]
) -> FileRow:
    for name, cell in zip(names, cells, strict=False):
        if not row[name]:
            row[name] = cell
        elif cell and cell != row[name] and name in unique:
            raise BadSuppressionFile(f"row {number}: two columns are named {name}, and they differ")
    return row


def _is_name(cell: str, name: str) -> bool:
    return "@" not in cell and normal_name(cell) == name


def _reader(lines: Iterator[str], separator: str) -> Iterator[list[str]]:
    # Strict, or an unclosed quote would swallow every row after it.
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)


def _layout(start: str) -> tuple[str, int, list[str]]:
    """Return the separator, the number of lines before the first row, and the column names."""
    lines = list(islice(io.StringIO(start, newline=""), MAX_TITLE_ROWS + 1))
    for number, line in enumerate(lines, 1):
        splits = {
            mark: next(csv.reader([line], delimiter=mark, skipinitialspace=True), [])
            for mark in ",;\t|"
        }
        for separator, cells in sorted(splits.items(), key=lambda split: -len(split[1])):
            names = ["" if "@" in cell else normal_name(cell) for cell in cells]
            if any(name in ADDRESS_COLUMNS for name in names) and "@" not in line:
                if any(_is_lone_address(above) for above in lines[: number - 1]):
                    raise BadSuppressionFile(f"row {number}: there are addresses above this header")
                return separator, number, names
    first = next((line for line in lines if line.strip()), "")
    if _is_lone_address(first):
        return ",", 0, ["address"]
    if any(line.lstrip().startswith(("{", "[")) for line in lines):
        raise BadSuppressionFile("line 1: there is text before the JSON; remove it")
    if not first:
        raise BadSuppressionFile("the file is empty")
    raise BadSuppressionFile(
        f"none of the first {MAX_TITLE_ROWS + 1} lines is a header with an address column; "
        "name that column address, email or recipient"
    )


def _is_lone_address(line: str) -> bool:
    return bool(re.fullmatch(r"[^\s@,;]+@[^\s@,;]+,*", line.strip()))
