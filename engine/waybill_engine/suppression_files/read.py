"""Turning the rows of a provider's export file into suppressions."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from itertools import takewhile
from typing import NamedTuple

from waybill_engine.errors import quoted
from waybill_engine.mail.mailboxes import parse_mailbox
from waybill_engine.suppression_files.dates import Ambiguous, Dates, Order
from waybill_engine.suppression_files.errors import BadSuppressionFile, NeedsOption, Problem
from waybill_engine.suppression_files.tables import (
    ADDRESS_COLUMNS,
    FileRow,
    normal_name,
    read_rows,
)
from waybill_storage.accounts.suppressions import SuppressionRow
from waybill_storage.ids import now
from waybill_storage.ledger.entries import EVERY_STREAM, SuppressionReason

MAX_ROWS = 5_000_000
MAX_PROBLEMS = 10
MAX_DETAIL_LENGTH = 100_000

# Strongest first: of two rows for one address and stream, the stronger is kept.
_SPELLINGS: dict[SuppressionReason, str] = {
    "complaint": "complaint complaints complained spamcomplaint spamreport spamreports spam fbl "
    "contactflaggedasspam",
    "spam_trap": "spamtrap",
    "unsubscribe": "unsubscribe unsubscribes unsubscribed unsub optout listunsubscribe "
    "unsubscribelink linkunsubscribe globalunsubscribe groupunsubscribe "
    "unsubscribedviaemail unsubscribedviama unsubscribedviaapi",
    "hard_bounce": "hardbounce hardbounced bounce bounces bounced bouncerule invalid invalidemail "
    "bademailaddress hardbounces cleaned",
    "manual": "manual manualsuppression manuallyadded manuallydeactivated compliance custom "
    "adminblocked",
}
_REASONS = {name: reason for reason, names in _SPELLINGS.items() for name in names.split()}
_RANKS = {reason: rank for rank, reason in enumerate(_SPELLINGS)}

# Failures that say nothing against the address, even when their reply has a 5xx code.
_SOFT = frozenset(
    "soft softbounce softbounces softbounced transient transientbounce temporary temporarybounce "
    "temporaryfailure tempfail deferred deferral delayed undetermined mailboxfull messagetoolarge "
    "contentrejected attachmentrejected autoresponder autoreply dnserror spamnotification "
    "virusnotification challengeverification dmarcpolicy addresschange openrelaytest smtpapierror "
    "inbounderror templaterenderingfailed".split()
)
# A receiver's block is such a failure too. But people also write "blocked" for their own decision.
_BLOCKS = ("block", "blocks", "blocked")
# A list of contacts, or a log, also has rows for people who still get mail.
_ACTIVE = ("subscribed", "subscribe", "active", "sent", "delivered")

_REASON_COLUMNS = ("suppressionreason", "reason", "type", "source")
_BOUNCE_KIND_COLUMNS = ("type", "bouncetype", "severity")
_STATE_COLUMNS = ("status", "state", "event")
# Mailchimp names no reason, but has a column for the time of each.
_EVENT_TIMES: dict[str, SuppressionReason] = {
    "unsubtime": "unsubscribe",
    "unsubscribedat": "unsubscribe",
    "cleantime": "hard_bounce",
}
_DATE_COLUMNS = (
    *_EVENT_TIMES,
    "blockedat",
    "createdat",
    "created",
    "createddate",
    "datecreated",
    "suppressedat",
    "bouncedat",
    "date",
    "timestamp",
    "createdatutc",
    "createdutc",
    "lastupdatetime",
    "updatedat",
    "updated",
    "lastchanged",
    "modifiedat",
)
_STREAM_COLUMNS = ("stream", "messagestream", "groupname")
_DETAIL_COLUMNS = (
    "detail",
    "error",
    "details",
    "description",
    "bouncedetail",
    "unsubreasonother",
    "unsubreason",
    "unsubscribereason",
)
_STATUS_COLUMNS = ("smtpstatus", "status", "code")
_DECIDING_COLUMNS = (
    *ADDRESS_COLUMNS,
    *_REASON_COLUMNS,
    *_BOUNCE_KIND_COLUMNS,
    *_STATE_COLUMNS,
    *_DATE_COLUMNS,
    *_STREAM_COLUMNS,
    *_STATUS_COLUMNS,
)
_KINDS_OF_MAIL = {"transactional": "transactional", "nontransactional": "non_transactional"}

_ENHANCED = re.compile(r"(?i:smtp; ?)?(?:\d{3}[\s-]+#?)?([245]\.\d{1,3}\.\d{1,3})(?![.\d])")
_PERMANENT = re.compile(r"(?:smtp; ?)?(?:5\d\d\b|5\.\d{1,3}\.\d)", re.IGNORECASE)
_TEMPORARY = re.compile(r"(?:smtp; ?)?(?:4\d\d\b|4\.\d{1,3}\.\d)", re.IGNORECASE)
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class ImportOptions:
    """What the operator knows and the file may not say."""

    streams: Collection[str]
    reason: SuppressionReason | None = None
    stream: str = EVERY_STREAM
    renamed: Mapping[str, str] = field(default_factory=dict)
    order: Order | None = None
    zone: tzinfo = UTC
    skip_invalid: bool = False
    max_rows: int = MAX_ROWS


class SuppressionFile(NamedTuple):
    suppression_rows: list[SuppressionRow]
    counts: Counter[str]  # rows, repeated, invalid, soft, active and undated


class _NoAddress(NeedsOption):
    option = "skip-invalid"


class _NoReason(NeedsOption):
    option = "reason"


class _NoStream(NeedsOption):
    option = "map-stream"


def slug_of(text: str) -> str:
    return EVERY_STREAM if text.strip() == "*" else "-".join(text.lower().split())


def read_suppression_file(text: str, options: ImportOptions) -> SuppressionFile:
    """Read every row, or raise with the first few that are wrong."""
    reader = _Reader(options)
    # A later row may show whether days or months come first. Rows can be wide, so those that wait
    # for it are read again and not kept.
    ambiguous = set()
    for number, row in read_rows(text, _DECIDING_COLUMNS):
        reader.counts["rows"] += 1
        if reader.counts["rows"] > options.max_rows:
            raise BadSuppressionFile(f"the file has more than {options.max_rows:,} rows; split it")
        if not reader.take(number, row, may_wait=True):
            ambiguous.add(number)
    if ambiguous:
        for number, row in takewhile(lambda _: ambiguous, read_rows(text, _DECIDING_COLUMNS)):
            if number in ambiguous:
                ambiguous.remove(number)
                reader.take(number, row, may_wait=False)
    if reader.problems:
        raise BadSuppressionFile(*reader.problems)
    return SuppressionFile(list(reader.suppression_rows.values()), reader.counts)


class _Reader:
    def __init__(self, options: ImportOptions) -> None:
        self._options = options
        self._now = now()
        self._dates = Dates(options.zone, self._now, options.order)
        self.suppression_rows: dict[tuple[str, str], SuppressionRow] = {}
        self.counts = Counter[str]()
        self.problems: list[Problem] = []

    def take(self, number: int, row: FileRow, *, may_wait: bool) -> bool:
        if cause := _cause_to_skip(row, self._options.reason):
            self.counts[cause] += 1
            return True
        try:
            self._keep(self._parse_row(row))
        except ValueError as error:
            if may_wait and isinstance(error, Ambiguous):
                return False
            if self._options.skip_invalid and isinstance(error, _NoAddress):
                self.counts["invalid"] += 1
                return True
            if len(self.problems) == MAX_PROBLEMS:
                raise BadSuppressionFile(*self.problems, "and more") from None
            option = error.option if isinstance(error, NeedsOption) else None
            self.problems.append(Problem(f"row {number}: {error}", option))
        return True

    def _keep(self, row: SuppressionRow) -> None:
        key = row.address, row.stream
        if earlier := self.suppression_rows.get(key):
            self.counts["repeated"] += 1
            row = min(earlier, row, key=lambda it: (_RANKS[it.reason], it.created_at))
        self.suppression_rows[key] = row

    def _parse_row(self, row: FileRow) -> SuppressionRow:
        address, named, detail = _address(row), _named_reason(row), _detail(row)
        if len(detail) > MAX_DETAIL_LENGTH or _UNSTORABLE.search(detail):
            raise ValueError(f"the detail is over {MAX_DETAIL_LENGTH:,} characters, or holds a NUL")
        reason = named or self._options.reason or _implied_reason(row, detail)
        status = _ENHANCED.match(_first(row, _STATUS_COLUMNS))
        if not status and "smtpstatus" not in row:
            status = _ENHANCED.match(detail)
        stream = EVERY_STREAM if reason in ("hard_bounce", "spam_trap") else self._stream(row)
        date = self._date(_first(row, _DATE_COLUMNS))
        return SuppressionRow(
            address, stream, reason, date, detail or None, status[1] if status else None
        )

    def _date(self, text: str) -> datetime:
        if not text:
            self.counts["undated"] += 1
            return self._now
        try:
            return self._dates.read(text)
        except ValueError as error:
            raise type(error)(f"the date {quoted(text)} {error}") from None

    def _stream(self, row: FileRow) -> str:
        name = _first(row, _STREAM_COLUMNS) or _kind_of_mail(row)
        if not name:
            return self._options.stream
        slug = slug_of(name)
        slug = self._options.renamed.get(slug, slug)
        if slug != EVERY_STREAM and slug not in self._options.streams:
            raise _NoStream(
                f"the account has no stream {quoted(slug)}; create it, or rename it as "
                "THEIRS=OURS, where * means every stream"
            )
        return slug


def _first(row: FileRow, columns: tuple[str, ...]) -> str:
    for name in columns:
        if value := row.get(name):
            return value
    return ""


def _words(row: FileRow, columns: tuple[str, ...]) -> list[str]:
    return [normal_name(value) for name in columns if (value := row.get(name))]


def _detail(row: FileRow) -> str:
    said = row.get("reason", "")
    return _first(row, _DETAIL_COLUMNS) or ("" if normal_name(said) in _REASONS else said)


def _address(row: FileRow) -> str:
    """Return the first value that is an address, since a column's name can mislead."""
    texts = [row[name] for name in ADDRESS_COLUMNS if name in row]
    if not texts:
        raise ValueError("it has no field named address, email or recipient")
    problems = []
    for text in [text for text in texts if "@" in text] or texts[:1]:
        try:
            return parse_mailbox(text.removeprefix("mailto:")).address.key
        except ValueError as error:
            problems.append(f"{quoted(text)} is not an address ({error})")
    raise _NoAddress(f"{problems[0]}; mend it, or have such rows skipped")


def _cause_to_skip(row: FileRow, given: SuppressionReason | None) -> str | None:
    """Return the count that a row belongs to if it is no reason to suppress its address."""
    named = _named_reason(row)
    stated = named or _stated_reason(row)
    if stated not in (None, "hard_bounce"):
        return None  # a person's wish holds, whatever else the row says
    kinds, states = _words(row, _BOUNCE_KIND_COLUMNS), _words(row, _STATE_COLUMNS)
    said = _words(row, _REASON_COLUMNS)
    if not _SOFT.isdisjoint(kinds + states + said) or any(kind in _BLOCKS for kind in kinds):
        return "soft"
    if "typecode" in row and not named and normal_name(row.get("inactive", "")) == "false":
        return "soft"  # Postmark itself still sends to the address
    if stated or given:
        return None
    reply = _first(row, _STATUS_COLUMNS) or _detail(row)
    blocked = any(word in _BLOCKS for word in said + states)
    if _TEMPORARY.match(reply) or (blocked and _PERMANENT.match(_detail(row))):
        return "soft"
    if any(state in _ACTIVE for state in states) or _words(row, ("emailblacklisted",)) == ["false"]:
        return "active"
    return None


def _stated_reason(row: FileRow) -> SuppressionReason | None:
    """Return the reason that a contact's state gives, in a list of contacts or a log."""
    for column, reason in _EVENT_TIMES.items():
        if row.get(column):
            return reason
    if _words(row, ("emailblacklisted",)) == ["true"]:
        return "unsubscribe"
    return next(filter(None, map(_REASONS.get, _words(row, _STATE_COLUMNS))), None)


def _named_reason(row: FileRow) -> SuppressionReason | None:
    for column in _REASON_COLUMNS:
        if reason := _REASONS.get(normal_name(row.get(column, ""))):
            if (column, reason) == ("source", "manual") and _stated_reason(row):
                continue  # in a list of contacts, it says how the person joined
            # Postmark calls an unsubscribe a manual suppression that the recipient made.
            by_recipient = reason == "manual" and normal_name(row.get("origin", "")) == "recipient"
            return "unsubscribe" if by_recipient else reason
    return None


def _implied_reason(row: FileRow, detail: str) -> SuppressionReason:
    """Infer the reason from a row's columns.

    SendGrid and Mailgun export one list for each reason, and do not name the reason in it.
    """
    if stated := _stated_reason(row):
        return stated
    said = _first(row, _REASON_COLUMNS)
    if _PERMANENT.match(_first(row, _STATUS_COLUMNS) or detail):
        return "hard_bounce"
    if not said and "address" in row and "code" in row and "error" in row:
        return "hard_bounce"
    if not any(name in row for name in _REASON_COLUMNS):
        if "groupid" in row or ("tags" in row and "address" in row and "createdat" in row):
            return "unsubscribe"
        if row.keys() - {""} == {"email", "created", "ip"}:
            return "complaint"
    problem = f"the reason {quoted(said)} is unknown" if said else "it gives no reason"
    raise _NoReason(f"{problem}; give a reason for such rows")


def _kind_of_mail(row: FileRow) -> str:
    """SparkPost has two streams, named by `type` or, in older exports, by two flags."""
    if kind := _KINDS_OF_MAIL.get(normal_name(row.get("type", ""))):
        return kind
    flagged = [
        k for name, k in _KINDS_OF_MAIL.items() if normal_name(row.get(name, "")) in ("true", "1")
    ]
    return flagged[0] if len(flagged) == 1 else ""
