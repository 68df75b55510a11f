"""Reading DMARC aggregate reports (RFC 7489 §7.2 and appendix C) as receivers really send them."""

import io
import re
import zlib
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime
from hashlib import sha256
from ipaddress import ip_address
from typing import NamedTuple
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser, ParseError

from waybill_engine.errors import quoted
from waybill_engine.mail.addresses import normal_host
from waybill_engine.mail.parse import parse_message
from waybill_engine.mail.pieces import PIECE_BYTES, slices, stop_if_cancelled

MAX_XML_BYTES = 64 << 20  # for one mail, after expansion
MAX_FILES = 20
MAX_ELEMENTS = 1_000_000  # about 50,000 records
MAX_RECORD_ELEMENTS = 200
MAX_DEPTH = 20
MAX_VALUE_BYTES = 256 << 10  # also of a comment or a tag, which the parser would read many times
MAX_SIGNATURES = 20
MAX_COUNT = 1_000_000_000

_XML = re.compile(rb"(?:\xef\xbb\xbf)?\s*<|\xff\xfe<|\xfe\xff\x00<")
_FEEDBACK = re.compile(rb"feedback|f\x00e\x00e\x00d\x00")


class BadReport(Exception):
    """Its argument says what is wrong, in words for the domain's owner."""


class ReportRow(NamedTuple):
    ip: str
    header_from: str
    messages: int
    disposition: str
    dkim_aligned: bool
    spf_aligned: bool
    signatures: tuple[tuple[str, str], ...]  # the domain and selector of each one that passed


class AggregateReport(NamedTuple):
    fingerprint: bytes
    domain: str
    day: date
    rows: list[ReportRow]


def reports_in(raw: bytes) -> list[AggregateReport]:
    """Return every report in a mail, or raise `BadReport`.

    Receivers label their files in many ways, so only the first bytes of each part count.
    """
    mail, reader = parse_message(raw), _FileReader()
    files = [each.content for each in mail.attachments] + [(mail.text or "").encode()]
    try:
        reports = [report for data in files for report in reader.reports(data)]
    except (zlib.error, BadZipFile, EOFError, NotImplementedError, RuntimeError):
        raise BadReport("its archive is damaged") from None
    except DefusedXmlException:
        raise BadReport("its XML has a document type") from None
    except (ParseError, ValueError, LookupError) as error:
        raise BadReport(f"its XML cannot be read: {str(error)[:100]}") from None
    if not reports:
        raise BadReport("it holds no aggregate report")
    return reports


class _FileReader:
    """Reads the files of one mail, within limits that they share."""

    def __init__(self) -> None:
        self._bytes = self._files = self._elements = 0

    def reports(self, data: bytes) -> Iterator[AggregateReport]:
        if data.startswith(b"\x1f\x8b"):
            yield self._parse(_gunzipped(data))
        elif data.startswith(b"PK\x03\x04"):
            if data.count(b"PK\x01\x02") > 5 * MAX_FILES:  # before its directory is read
                raise BadReport(f"it has more than {MAX_FILES} files")
            with ZipFile(io.BytesIO(data)) as archive:
                yield from map(self._parse, _unzipped(archive))
        elif _XML.match(data) and _FEEDBACK.search(data[:2000]):
            yield self._parse(slices(data))

    def _parse(self, pieces: Iterable[bytes]) -> AggregateReport:
        self._files += 1
        if self._files > MAX_FILES:
            raise BadReport(f"it has more than {MAX_FILES} files")
        builder = _ReportBuilder()
        parser, unread = DefusedXMLParser(target=builder, forbid_dtd=True), 0
        for number, piece in enumerate(pieces):
            stop_if_cancelled()
            self._bytes += len(piece)
            if self._bytes > MAX_XML_BYTES:
                raise BadReport(f"it expands to more than {MAX_XML_BYTES >> 20} MiB")
            if builder.is_complete:  # read on, because an archive's checksum comes last
                continue
            elements = builder.elements
            try:
                parser.feed(piece if number else piece.lstrip())
            except _Complete:
                continue
            unread = 0 if builder.elements > elements else unread + len(piece)
            if unread > MAX_VALUE_BYTES:
                raise BadReport(f"it has a value of more than {MAX_VALUE_BYTES >> 10} KiB")
            if self._elements + builder.elements > MAX_ELEMENTS:
                raise BadReport(f"it has more than {MAX_ELEMENTS:,} elements")
            if builder.elements > 1000 + MAX_RECORD_ELEMENTS * len(builder.rows):
                raise BadReport("it has many elements, and few records")
        if not builder.is_complete:
            raise BadReport("its XML is cut short, or has no feedback element")
        self._elements += builder.elements
        return builder.report()


def _gunzipped(data: bytes) -> Iterator[bytes]:
    """Bytes after the stream are ignored. Mimecast adds a line ending there."""
    stream = zlib.decompressobj(wbits=31)
    for compressed in slices(data):
        while not stream.eof and (piece := stream.decompress(compressed, PIECE_BYTES)):
            yield piece
            compressed = stream.unconsumed_tail
    if not stream.eof:
        raise EOFError


def _unzipped(archive: ZipFile) -> Iterator[Iterable[bytes]]:
    for member in archive.infolist():
        if member.is_dir() or member.filename.startswith("__MACOSX/"):
            continue
        if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):  # others expand without a bound
            raise NotImplementedError
        with archive.open(member) as file:
            yield iter(lambda: file.read(PIECE_BYTES), b"")


class _Complete(Exception):
    """The report has ended. Some senders leave a wrapper open after it."""


class _ReportBuilder:
    """The parser's target. It keeps one record's values at a time, by their path."""

    def __init__(self) -> None:
        self.rows: list[ReportRow] = []
        self.elements = 0
        self.is_complete = False
        self._path: list[str] = []  # from `feedback` down
        self._outside = 0
        self._text: list[str] = []
        self._values: dict[str, str] = {}
        self._signatures: list[tuple[str, str]] = []

    def start(self, tag: str, _: object) -> None:
        name = tag.rpartition("}")[2].lower()
        self.elements += 1
        self._text.clear()
        if self._path or name == "feedback":
            self._path.append(name)
        else:
            self._outside += 1
        if len(self._path) + self._outside > MAX_DEPTH:
            raise BadReport("its XML is nested too deeply, or is no report")

    def data(self, text: str) -> None:
        self._text.append(text)

    def end(self, _: str) -> None:
        if len(self._path) == 1:
            self.is_complete = True
            raise _Complete
        if not self._path:
            return
        path = "/".join(self._path[1:])
        self._path.pop()
        if path in _WANTED:
            self._values[path] = "".join(self._text).strip()
        elif path == "record/auth_results/dkim":
            self._end_signature()
        elif path == "record":
            self._end_record()
        self._text.clear()

    def _take(self, path: str) -> str:
        return self._values.pop(path, "").lower()

    def _end_signature(self) -> None:
        domain, selector, result = (self._take(path) for path in _SIGNATURE)
        if result == "pass" and len(self._signatures) < MAX_SIGNATURES:
            self._signatures.append((domain[:255], selector[:255]))

    def _end_record(self) -> None:
        ip, count, disposition, dkim, spf, header_from = (self._take(path) for path in _RECORD)
        signatures, self._signatures = tuple(self._signatures), []
        if not ip and count in ("", "0"):  # how some senders say that there was no mail
            return
        try:
            address = ip_address(ip.partition("%")[0])
        except ValueError:
            raise BadReport(f"{quoted(ip)} is not a source address") from None
        if not (re.fullmatch("[0-9]{1,10}", count) and int(count) <= MAX_COUNT):
            raise BadReport(f"{quoted(count)} is not a count of messages")
        ip = str(getattr(address, "ipv4_mapped", None) or address)
        aligned = dkim == "pass", spf == "pass"
        self.rows.append(
            ReportRow(ip, _domain(header_from), int(count), disposition[:20], *aligned, signatures)
        )

    def report(self) -> AggregateReport:
        *identity, begin, end, domain = (self._take(path) for path in _REPORT)
        if not (identity[-1] and (domain := _domain(domain))):
            raise BadReport("it has no report_id, or no policy domain")
        try:
            middle = datetime.fromtimestamp((float(begin) + float(end)) / 2, UTC)
        except (ValueError, OverflowError, OSError):
            raise BadReport("its date_range is not two Unix times") from None
        fingerprint = sha256("\0".join([*identity, begin, domain]).encode()).digest()
        rows = [row._replace(header_from=row.header_from or domain) for row in self.rows]
        return AggregateReport(fingerprint, domain, middle.date(), rows)


def _domain(text: str) -> str:
    try:
        return normal_host(text.rpartition("@")[2]) if 0 < len(text) < 320 else ""
    except ValueError:
        return ""


_REPORT = (
    *(f"report_metadata/{name}" for name in ("org_name", "email", "report_id")),
    *(f"report_metadata/date_range/{name}" for name in ("begin", "end")),
    "policy_published/domain",
)
_RECORD = (
    *(f"record/row/{name}" for name in ("source_ip", "count")),
    *(f"record/row/policy_evaluated/{name}" for name in ("disposition", "dkim", "spf")),
    "record/identifiers/header_from",
)
_SIGNATURE = tuple(f"record/auth_results/dkim/{name}" for name in ("domain", "selector", "result"))
_WANTED = frozenset([*_REPORT, *_RECORD, *_SIGNATURE])
