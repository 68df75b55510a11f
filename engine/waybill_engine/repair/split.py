"""Finding where a submitted message's header begins and ends."""

import re

from waybill_engine.errors import invalid
from waybill_engine.mail import headers, structure
from waybill_engine.repair.lines import with_crlf
from waybill_engine.repair.log import Repair, RepairLog

MAX_HEADER_BYTES = 128 << 10

Field = tuple[bytes, bytes]  # its name in lower case, and the whole field without its last CRLF

# A byte order mark, empty lines, or the first line of an mbox file.
_LEADING_TEXT = re.compile(rb"(?:\xef\xbb\xbf)?(?:[ \t]*\r\n){0,20}(?:>?From [^:\s].*\r\n)?")
_USUAL_FIELDS = {b"from", b"to", b"bcc", b"subject"}
_KNOWN_FIELDS = _USUAL_FIELDS | set(
    b"cc reply-to date message-id mime-version content-type".split()
)
_FIELD = re.compile(rb"([!-9;-~]{1,200})[ \t]*:(?!//)")
_PRIVATE_FIELD = re.compile(
    rb"^(?:\xef\xbb\xbf)?(?:(?:resent-)?bcc|x-waybill-[\w-]*)[ \t]*:.*\n"
    rb"(?:[ \t].*\n|(?<=,\r\n).*\n)*",
    re.IGNORECASE | re.MULTILINE,
)
# As from a string that is indented in a script. It would travel inside the field above it.
_INDENTED_BCC = re.compile(rb"\r\n[ \t]+(?=bcc:[^\r@]*@)", re.IGNORECASE)


def split_message(raw: bytes, log: RepairLog) -> tuple[list[Field], bytes]:
    """Return the header's fields and the body. Every line of the body ends in CRLF."""
    given, raw = raw, with_crlf(raw)
    if raw is not given:
        log.add(Repair.LINE_ENDINGS)
    if raw and not raw.endswith(b"\r\n"):
        raw += b"\r\n"
    if start := _header_start(raw):
        log.add(Repair.LEADING_TEXT)
    end = start + structure.header_length(raw, start)
    if end - start > MAX_HEADER_BYTES:
        raise invalid(None, f"The header is larger than {MAX_HEADER_BYTES} bytes.")
    if end == len(raw) or raw.startswith(b"\r\n", end):
        return _fields(raw[start:end], log), raw[end + 2 :]
    blank = raw.find(b"\r\n\r\n", end, start + MAX_HEADER_BYTES)
    if blank >= 0 and (whole := _rejoined(raw[start:end], raw[end:blank])):
        log.add(Repair.FIELD_SYNTAX)
        return _fields(whole, log), raw[blank + 4 :]
    log.add(Repair.BLANK_LINE)
    # This may still be the rest of a damaged header, which must not show who is in Bcc.
    stop = blank + 2 if blank >= 0 else raw.rfind(b"\n", end, end + MAX_HEADER_BYTES) + 1 or end
    shown, removed = _PRIVATE_FIELD.subn(b"", raw[end:stop])
    if removed:
        log.add(Repair.FIELD_REMOVED)
    return _fields(raw[start:end], log), shown + raw[stop:]


def _fields(header: bytes, log: RepairLog) -> list[Field]:
    fields = headers.split_fields(header)
    if not _INDENTED_BCC.search(header):
        return fields
    mended = [f if name == b"subject" else _INDENTED_BCC.sub(b"\r\n", f) for name, f in fields]
    if len(split := headers.split_fields(b"\r\n".join(mended))) > len(fields):
        log.add(Repair.FIELD_SYNTAX, b"bcc")
    return split


def _rejoined(header: bytes, rest: bytes) -> bytes | None:
    """Return the whole header, if the line that cut it short only lacks its indentation.

    That is so if usual fields follow which the header does not have yet, or if it continues Bcc.
    """
    fields = headers.split_fields(header)
    if not fields:
        return None
    lines = [line.removeprefix(b"\xef\xbb\xbf") for line in rest.split(b"\r\n")]
    names = [field and field[1].lower() for field in map(_FIELD.match, lines)]
    missing = _KNOWN_FIELDS - {name for name, _ in fields}
    continues_bcc = fields[-1][0] == b"bcc" and fields[-1][1].rstrip().endswith(b",")
    if not continues_bcc and not (missing.intersection(names) and names[-1]):
        return None
    joined = (line if name else b" " + line for name, line in zip(names, lines, strict=True))
    return header + b"\r\n".join(joined)


def _header_start(raw: bytes) -> int:
    """Skip what stands before the header, but only if a header really follows."""
    leading = _LEADING_TEXT.match(raw, 0, 2000)
    if not (start := leading.end() if leading else 0):
        return 0
    fields = headers.split_fields(raw[start : start + structure.header_length(raw, start)])
    return start if any(name in _USUAL_FIELDS for name, _ in fields) else 0
