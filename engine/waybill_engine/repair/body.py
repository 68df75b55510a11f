"""Repairing a body that SMTP cannot carry, because of a long line or a NUL."""

from collections.abc import Iterator
from hashlib import sha256

from waybill_engine.mail import headers, mime, parameters, structure, transfer_encodings
from waybill_engine.mail.pieces import has_only_crlf, joined, replaced
from waybill_engine.mail.structure import Entity
from waybill_engine.repair.lines import fits_smtp, folded, long_lines
from waybill_engine.repair.log import Repair, RepairLog
from waybill_engine.repair.split import Field

MAX_QUOTED_BYTES = 1 << 20  # quoted-printable can triple a text, so a larger one gets base64

_ENCODING = b"content-transfer-encoding"
_CONTAINERS = ("multipart/", "message/")  # these may not be encoded (RFC 2045 §6.4)


def with_ascii_boundary(
    fields: list[Field], body: bytes, log: RepairLog
) -> tuple[list[Field], bytes]:
    """Rename an 8-bit boundary, because readers would not match an encoded one with the body."""
    content_type = next((field for name, field in fields if name == b"content-type"), b"")
    if content_type.isascii():
        return fields, body
    given = dict(parameters.split(content_type.decode("latin-1"))[1])
    if (old := given.get("boundary", "").encode("latin-1")).isascii():
        return fields, body
    log.add(Repair.FIELD_SYNTAX, b"content-type")
    new = sha256(old).hexdigest()[: len(old) + 8].encode()
    renamed = [(name, f.replace(old, new) if f is content_type else f) for name, f in fields]
    return renamed, body.replace(b"--" + old, b"--" + new, structure.MAX_PARTS)


def repair_body(fields: list[Field], body: bytes, log: RepairLog) -> tuple[list[Field], bytes]:
    """Encode each part that does not fit, so that readers get the same content.

    Only text that no encoding covers is folded instead, such as a part's own header.
    """
    if fits_smtp(body):
        return fields, body
    raw = b"".join([*(field + b"\r\n" for _, field in fields), b"\r\n", body])
    raw = joined(_encoded_parts(raw, log))
    if not fits_smtp(raw):
        log.add(Repair.BODY_FOLDED)
        raw = folded(replaced(raw, b"\0", b""))
    end = structure.header_length(raw)
    body = raw[end + 2 :]
    return headers.split_fields(raw[:end]), body if body.endswith(b"\r\n") else body + b"\r\n"


def _encoded_parts(raw: bytes, log: RepairLog) -> Iterator[bytes | memoryview]:
    root = structure.outline(raw)
    enclosed = [part.children for part in root.walk() if part.media_type == "message/rfc822"]
    messages = {root.start, *(child.start for children in enclosed for child in children)}
    view, position = memoryview(raw), 0
    for part in root.walk():
        is_leaf = not part.media_type.startswith(_CONTAINERS)
        if is_leaf and not fits_smtp(raw, part.body_start, part.end):
            log.add(Repair.BODY_ENCODED)
            yield view[position : part.start]
            yield from _encode(raw, part, part.start in messages)
            position = part.end
    yield view[position:]


def _encode(raw: bytes, part: Entity, is_message: bool) -> tuple[bytes, bytes]:
    """Return the part's new header, and its body in an encoding whose lines are short."""
    content = given_content = raw[part.body_start : part.end]
    if part.encoding == "base64":  # line breaks mean nothing here
        return raw[part.start : part.body_start], joined(_rewrapped(replaced(content, b"\0", b"")))
    if part.encoding == "quoted-printable":
        content = transfer_encodings.decode(content, part.encoding).data
    name, encoded = b"base64", b""
    if (
        part.media_type.startswith("text/")
        and len(content) <= MAX_QUOTED_BYTES
        and has_only_crlf(content)
    ):
        name, encoded = b"quoted-printable", mime.quoted_printable(content.replace(b"\r\n", b"\n"))
    # A new line that starts with two hyphens could be taken for a boundary.
    if name == b"base64" or _hyphen_lines(encoded) != _hyphen_lines(given_content):
        name, encoded = b"base64", mime.base64_lines(content)
    given = headers.split_fields(raw[part.start : part.body_start].removesuffix(b"\r\n\r\n"))
    fields = [field for key, field in given if key != _ENCODING]
    if is_message and not any(key == b"mime-version" for key, _ in given):
        fields.append(b"MIME-Version: 1.0")
    return b"\r\n".join([*fields, b"Content-Transfer-Encoding: " + name, b"", b""]), encoded


def _hyphen_lines(data: bytes) -> int:
    return data.count(b"\n--") + data.startswith(b"--")


def _rewrapped(content: bytes) -> Iterator[bytes]:
    position = 0
    for start, end in long_lines(content):
        yield content[position : start + 76]
        for at in range(start + 76, end, 76):
            yield b"\r\n" + content[at : min(at + 76, end)]
        position = end
    yield content[position:]
