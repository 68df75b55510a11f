"""Importing and exporting an account's suppressions, for the commands and the API alike."""

import heapq
import math
from collections import Counter
from collections.abc import AsyncGenerator, Collection, Sequence
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from waybill_engine.concurrency.workers import in_thread, share_of
from waybill_engine.errors import quoted
from waybill_engine.mail.charsets import is_charset
from waybill_engine.record.statistics import find_zone
from waybill_engine.suppression_files import write
from waybill_engine.suppression_files.dates import Order
from waybill_engine.suppression_files.errors import BadSuppressionFile, Problem
from waybill_engine.suppression_files.read import (
    MAX_ROWS,
    ImportOptions,
    SuppressionFile,
    read_suppression_file,
    slug_of,
)
from waybill_engine.suppression_files.tables import is_json
from waybill_storage.accounts import streams, suppressions
from waybill_storage.accounts.accounts import Account
from waybill_storage.db.database import Database
from waybill_storage.ledger.entries import EVERY_STREAM, SuppressionReason


class ImportRequest(NamedTuple):
    """The options of `waybill suppressions import`, as they were typed."""

    reason: SuppressionReason | None
    stream: str
    map_stream: Sequence[str]
    date_order: Order | None
    timezone: str
    encoding: str
    skip_invalid: bool
    dry_run: bool


class ImportReport(Struct, rename="camel", kw_only=True):
    dry_run: bool
    rows: int = 0
    added: int
    raised: int
    present: int
    repeated: int = 0
    invalid: int = 0
    soft: int = 0
    active: int = 0
    undated: int = 0
    reasons: dict[SuppressionReason, int]


async def import_file(
    database: Database,
    account: Account,
    data: bytes,
    request: ImportRequest,
    max_rows: int = MAX_ROWS,
    max_json_values: float = math.inf,
) -> ImportReport:
    """Import all of a file, or raise `BadSuppressionFile` and import none of it."""
    slugs = {each.slug for each in await streams.every(database, account.number)}
    if (zone := find_zone(request.timezone.strip())) is None:
        problem = f"{quoted(request.timezone)} is not a zone like Europe/Berlin"
        raise BadSuppressionFile(Problem(problem, "timezone"))
    if not is_charset(request.encoding):
        problem = f"{quoted(request.encoding)} is not a text encoding"
        raise BadSuppressionFile(Problem(problem, "encoding"))
    options = ImportOptions(
        streams=slugs,
        reason=request.reason,
        stream=_our_stream("stream", request.stream, slugs),
        renamed=dict(_renaming(pair, slugs) for pair in request.map_stream),
        order=request.date_order,
        zone=zone,
        skip_invalid=request.skip_invalid,
        max_rows=max_rows,
    )
    read = partial(_read, data, request.encoding, options, max_json_values)
    rows, counts = await in_thread(share_of(account.number, bulk=True), read)
    merged = await suppressions.merge(database, account.ref, rows, dry_run=request.dry_run)
    reasons = dict(sorted(Counter(row.reason for row in rows).items()))
    return ImportReport(dry_run=request.dry_run, reasons=reasons, **counts, **merged._asdict())


async def exported(database: Database, account: int, *, as_json: bool) -> AsyncGenerator[str, None]:
    yield "[" if as_json else write.CSV_HEADER
    before = "\n"
    async for batch in suppressions.every(database, account):
        yield before + ",\n".join(map(write.as_json, batch)) if as_json else write.as_csv(batch)
        before = ",\n"
    if as_json:
        yield "\n]\n"


def _read(
    data: bytes, encoding: str, options: ImportOptions, max_json_values: float
) -> SuppressionFile:
    try:
        text = data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        advice = "save it as CSV in UTF-8, or give its encoding, such as cp1252 or utf-16"
        problem = f"the file is not {encoding} text at byte {error.start:,}; {advice}"
        raise BadSuppressionFile(Problem(problem, "encoding")) from None
    if is_json(text) and sum(map(text.count, ",[{")) > max_json_values:
        raise BadSuppressionFile(f"the file has more than {max_json_values:,} values; split it")
    rows, counts = read_suppression_file(text, options)
    # The merge sorts them. One sort of a shuffled list would hold the interpreter lock for long.
    runs = [sorted(batch) for batch in suppressions.batches(rows)]
    return SuppressionFile(list(heapq.merge(*runs)), counts)


def _our_stream(option: str, text: str, slugs: Collection[str]) -> str:
    slug = slug_of(text)
    if slug != EVERY_STREAM and slug not in slugs:
        raise BadSuppressionFile(Problem(f"the account has no stream {quoted(slug)}", option))
    return slug


def _renaming(pair: str, slugs: Collection[str]) -> tuple[str, str]:
    theirs, _, ours = pair.rpartition("=")
    if not theirs.strip() or not ours.strip():
        raise BadSuppressionFile(Problem(f"{quoted(pair)} is not like outbound=news", "map-stream"))
    return slug_of(theirs), _our_stream("map-stream", ours, slugs)
