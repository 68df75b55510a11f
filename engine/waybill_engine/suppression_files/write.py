"""Writing our own export file, which `read.py` imports without loss."""

import csv
import io
import json
from collections.abc import Iterable

from waybill_engine.suppression_files.tables import escape_formula
from waybill_storage.accounts.suppressions import SuppressionRow
from waybill_storage.ids import show_time

COLUMNS = ("address", "reason", "stream", "createdAt", "detail", "smtpStatus")
CSV_HEADER = ",".join(COLUMNS) + "\r\n"


def as_csv(suppression_rows: Iterable[SuppressionRow]) -> str:
    # All quoted, or a spreadsheet that splits at semicolons could find a formula within a cell.
    text = io.StringIO(newline="")
    rows = ([escape_formula(value or "") for value in _values(row)] for row in suppression_rows)
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue()


def as_json(row: SuppressionRow) -> str:
    return json.dumps(dict(zip(COLUMNS, _values(row), strict=True)))


def _values(row: SuppressionRow) -> tuple[str | None, ...]:
    address, stream, reason, created_at, detail, smtp_status = row
    return address, reason, stream or None, show_time(created_at), detail, smtp_status
