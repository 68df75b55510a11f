"""Our own dump, which `reading` takes back unchanged."""

import csv
import io
import json
from collections.abc import Iterable

from waybill_engine.suppression_files.tables import disarmed
from waybill_storage.accounts.suppressions import Listing
from waybill_storage.ids import show_time

COLUMNS = ("address", "reason", "stream", "createdAt", "detail", "smtpStatus")
CSV_HEADER = ",".join(COLUMNS) + "\r\n"


def as_csv(listings: Iterable[Listing]) -> str:
    # All quoted, or a spreadsheet that splits at semicolons could find a formula within a cell.
    text = io.StringIO(newline="")
    rows = ([disarmed(value or "") for value in _values(listing)] for listing in listings)
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue()


def as_json(listing: Listing) -> str:
    return json.dumps(dict(zip(COLUMNS, _values(listing), strict=True)))


def _values(listing: Listing) -> tuple[str | None, ...]:
    address, stream, reason, created_at, detail, smtp_status = listing
    return address, reason, stream or None, show_time(created_at), detail, smtp_status
