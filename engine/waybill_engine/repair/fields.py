"""Repairing header fields. A field that is well formed keeps its bytes."""

import re
from itertools import starmap

from waybill_engine.mail import charsets, encoded_words, headers
from waybill_engine.mail.encode_field import encode_field, is_structured
from waybill_engine.mail.pieces import stop_if_cancelled
from waybill_engine.repair.lines import MAX_LINE_LENGTH, fits_smtp, folded
from waybill_engine.repair.log import Repair, RepairLog
from waybill_engine.repair.split import Field

CHARSET_SEARCH_BYTES = 8192

# RFC 5322 §3.6 allows one of each, and large receivers refuse a message that has two.
_MERGED = {b"to", b"cc", b"reply-to"}
_FIRST_ONLY = set(
    b"""
    date sender subject message-id in-reply-to references
    mime-version content-type content-transfer-encoding
    """.split()
)
_NEVER_EMPTY = {b"date", b"message-id"}
_BLANK_CONTINUATION = re.compile(rb"\r\n[ \t]+(?=\r\n|\Z)")
# Printable ASCII, with text on every continuation line.
_PLAIN_FIELD = re.compile(rb"[!-9;-~]+:[\t -~]*(?:\r\n[ \t]+[!-~][\t -~]*)*")
_BARE_ID = re.compile(rb"[!-;=?-~\x80-\xff]+")
_ODD_SPACES = bytes.maketrans(b"\v\f", b"  ")  # verifiers disagree on whether these are spaces
_ASCII, _HIGH = bytes(range(128)), bytes(range(128, 256))
_TO_JAPANESE = b"\x1b$B"
_CHARSET = re.compile(rb'charset="?([\w-]{1,40})', re.IGNORECASE)


def value_of(field: bytes) -> bytes:
    return field.partition(b":")[2].translate(None, b"\0\r\n").strip(b" \t")


def field_text(field: bytes, charset: str) -> str:
    """Return a field's value, which is UTF-8 (RFC 6532) unless an older client wrote it."""
    value = value_of(field)
    if _TO_JAPANESE in value:
        return charsets.decode(value, "iso-2022-jp")
    text = value.decode(errors="replace")
    # A value that was cut short may have lost half a character, and is UTF-8 all the same.
    lost, not_ascii = (
        text.count(charsets.REPLACEMENT),
        len(text) - len(value.translate(None, _HIGH)),
    )
    return text if lost == 0 or lost == 1 < not_ascii else charsets.decode(value, charset)


def legacy_charset(fields: list[Field], body: bytes) -> str:
    """Return the charset of header text that is not UTF-8: the first that the message names."""
    content_type = next((field for name, field in fields if name == b"content-type"), b"")
    found = _CHARSET.search(content_type) or _CHARSET.search(body, 0, CHARSET_SEARCH_BYTES)
    declared = found[1].decode().lower() if found else "us-ascii"
    if declared.startswith(("utf", "us-ascii")):
        return "windows-1252"
    return "shift_jis" if declared == "iso-2022-jp" else declared  # which has no 8-bit form


def needs_encoding(field: bytes) -> bool:
    return not field.isascii() or _TO_JAPANESE in field


def repair_fields(
    fields: list[Field], body: bytes, log: RepairLog, *, smtputf8: bool
) -> list[Field]:
    """Repair every field. Only with `smtputf8` do non-ASCII addresses stay, apart from From's."""
    distinct = _once_each(fields, log)
    if all(starmap(_is_sound, distinct)):
        return distinct
    repaired = []
    charset = legacy_charset(fields, body) if any(needs_encoding(f) for _, f in fields) else ""
    for name, given in distinct:
        field = _tidy(name, given, log)
        if needs_encoding(field):
            stop_if_cancelled()
            field = _encode(name, field, charset, smtputf8 or name == b"from", log)
        repaired.append((name, _fold(name, field, log)))
    return repaired


def _is_sound(name: bytes, field: bytes) -> bool:
    """Tell in one pass that a field needs no repair. Most fields are like this."""
    return (
        len(field) <= MAX_LINE_LENGTH
        and _PLAIN_FIELD.fullmatch(field) is not None
        and (name != b"message-id" or b"<" in field)
    )


def _once_each(fields: list[Field], log: RepairLog) -> list[Field]:
    kept: list[tuple[bytes, list[bytes]]] = []
    first: dict[bytes, list[bytes]] = {}
    for name, field in fields:
        is_empty = name in _NEVER_EMPTY and not value_of(field).strip(b"<> ")
        if is_empty or (name == b"date" and not field.isascii()):
            log.add(Repair.FIELD_REMOVED, name)  # we then add our own
        elif name not in first:
            kept.append((name, repeats := [field]))
            if name in _MERGED or name in _FIRST_ONLY:
                first[name] = repeats
        elif name in _MERGED:
            first[name].append(field)
            log.add(Repair.FIELD_MERGED, name)
        else:
            if not value_of(first[name][0]):
                first[name][0] = field
            log.add(Repair.FIELD_REMOVED, name)
    return [(name, _merge(repeats) if len(repeats) > 1 else repeats[0]) for name, repeats in kept]


def _merge(repeats: list[bytes]) -> bytes:
    values = dict.fromkeys(filter(None, (value_of(field).strip(b", ") for field in repeats)))
    return repeats[0].partition(b":")[0] + b": " + b",\r\n ".join(values)


def _tidy(name: bytes, field: bytes, log: RepairLog) -> bytes:
    label, _, value = field.partition(b":")
    # Some servers take a line of only white space for the end of the header.
    value = _BLANK_CONTINUATION.sub(b"", value.translate(_ODD_SPACES, b"\0"))
    if name == b"message-id" and _BARE_ID.fullmatch(value.strip()):
        value = b" <%b>" % value.strip()
    tidy = label.rstrip() + b":" + value
    if tidy != field:
        log.add(Repair.FIELD_SYNTAX, name)
    return tidy


def _encode(name: bytes, field: bytes, charset: str, smtputf8: bool, log: RepairLog) -> bytes:
    label, text = field.partition(b":")[0].decode(), field_text(field, charset)
    encoded = encode_field(label, text, smtputf8=smtputf8).encode().removesuffix(b"\r\n")
    if not encoded.isascii() and encoded.translate(None, _ASCII) == field.translate(None, _ASCII):
        return field  # only its addresses are 8-bit
    log.add(Repair.FIELD_ENCODED, name)
    return encoded


def _fold(name: bytes, field: bytes, log: RepairLog) -> bytes:
    if fits_smtp(field):
        return field
    log.add(Repair.FIELD_FOLDED, name)
    label, text = field.partition(b":")[0].decode(), value_of(field).decode(errors="replace")
    if not is_structured(label) and not headers.fits_literally(text):
        # Encoded words can be folded anywhere, so a long word comes through whole.
        field = headers.unstructured(label, encoded_words.decode(text)).encode()
    return folded(field.removesuffix(b"\r\n"))
