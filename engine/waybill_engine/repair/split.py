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
_PRIVATE_FIELD = re.compile(
    rb"^(?:(?:resent-)?bcc|x-waybill-[\w-]*)[ \t]*:.*\n(?:[ \t].*\n)*", re.IGNORECASE | re.MULTILINE
)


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
    fields = headers.split_fields(raw[start:end])
    if end == len(raw) or raw.startswith(b"\r\n", end):
        return fields, raw[end + 2 :]
    log.add(Repair.BLANK_LINE)
    # A broken line may have cut the header short. The rest of it must not show who is in Bcc.
    blank = raw.find(b"\r\n\r\n", end, end + MAX_HEADER_BYTES)
    rest = blank + 2 if blank >= 0 else raw.rfind(b"\n", end, end + MAX_HEADER_BYTES) + 1 or end
    shown, removed = _PRIVATE_FIELD.subn(b"", raw[end:rest])
    if removed:
        log.add(Repair.FIELD_REMOVED)
    return fields, shown + raw[rest:]


def _header_start(raw: bytes) -> int:
    """Skip what stands before the header, but only if a header really follows."""
    leading = _LEADING_TEXT.match(raw, 0, 2000)
    if not (start := leading.end() if leading else 0):
        return 0
    fields = headers.split_fields(raw[start : start + structure.header_length(raw, start)])
    return start if any(name in _USUAL_FIELDS for name, _ in fields) else 0
