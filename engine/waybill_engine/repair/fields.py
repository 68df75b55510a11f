"""Repairing header fields. A field that is well formed keeps its bytes."""

import re

from waybill_engine.mail import charsets, encoded_words, headers, parameters
from waybill_engine.mail.encode_field import encode_field, is_structured
from waybill_engine.repair.lines import fits_smtp, folded
from waybill_engine.repair.log import Repair, RepairLog
from waybill_engine.repair.split import Field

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
_BARE_ID = re.compile(rb"[!-;=?-~]+")
_ODD_SPACES = bytes.maketrans(b"\v\f", b"  ")  # verifiers disagree on whether these are spaces
_ASCII = bytes(range(128))


def value_of(field: bytes) -> bytes:
    return field.partition(b":")[2].translate(None, b"\0\r\n").strip(b" \t")


def field_text(field: bytes, charset: str) -> str:
    """Return a field's value, which is UTF-8 (RFC 6532) unless an older client wrote it."""
    try:
        return value_of(field).decode()
    except UnicodeDecodeError:
        return charsets.decode(value_of(field), charset)


def legacy_charset(fields: list[Field]) -> str:
    """Return the charset of header text that is not UTF-8: the body's, as mail readers assume."""
    content_type = next((field for name, field in fields if name == b"content-type"), b"")
    _, given = parameters.split(value_of(content_type).decode("latin-1"))
    declared = dict(given).get("charset", "utf")
    return "windows-1252" if declared.lower().startswith("utf") else declared


def repair_fields(fields: list[Field], log: RepairLog) -> list[Field]:
    charset = legacy_charset(fields)
    return [
        (name, _fold(name, _encode(name, _tidy(name, field, log), charset, log), log))
        for name, field in _once_each(fields, log)
    ]


def _once_each(fields: list[Field], log: RepairLog) -> list[Field]:
    kept: list[tuple[bytes, list[bytes]]] = []
    first: dict[bytes, list[bytes]] = {}
    for name, field in fields:
        if name in _NEVER_EMPTY and not value_of(field).strip(b"<> "):
            log.add(Repair.FIELD_REMOVED, name)  # we then add our own
        elif name not in first:
            kept.append((name, repeats := [field]))
            if name in _MERGED or name in _FIRST_ONLY:
                first[name] = repeats
        elif name in _MERGED:
            first[name].append(field)
            log.add(Repair.FIELD_MERGED, name)
        else:
            log.add(Repair.FIELD_REMOVED, name)
    return [(name, _merge(repeats) if len(repeats) > 1 else repeats[0]) for name, repeats in kept]


def _merge(repeats: list[bytes]) -> bytes:
    values = dict.fromkeys(filter(None, map(value_of, repeats)))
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


def _encode(name: bytes, field: bytes, charset: str, log: RepairLog) -> bytes:
    if field.isascii():
        return field
    label = field.partition(b":")[0].decode()
    encoded = encode_field(label, field_text(field, charset)).encode().removesuffix(b"\r\n")
    if encoded.translate(None, _ASCII) == field.translate(None, _ASCII):
        return field  # only its addresses are 8-bit, and they have no other form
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
