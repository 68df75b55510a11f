"""Repairing a body that SMTP cannot carry, because of a long line or a NUL."""

from base64 import encodebytes
from binascii import a2b_qp
from hashlib import sha256

from waybill_engine.mail import headers, mime, parameters, structure
from waybill_engine.mail.structure import Entity
from waybill_engine.repair.lines import fits_smtp, folded, has_only_crlf, long_lines
from waybill_engine.repair.log import Repair, RepairLog
from waybill_engine.repair.split import Field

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
    root = structure.outline(raw)
    enclosed = [part.children for part in root.walk() if part.media_type == "message/rfc822"]
    messages = {root.start, *(child.start for children in enclosed for child in children)}
    pieces, position = [], 0
    for part in root.walk():
        is_leaf = not part.media_type.startswith(_CONTAINERS)
        if is_leaf and not fits_smtp(raw, part.body_start, part.end):
            log.add(Repair.BODY_ENCODED)
            pieces += [raw[position : part.start], _encode(raw, part, part.start in messages)]
            position = part.end
    raw = b"".join([*pieces, raw[position:]])
    if not fits_smtp(raw):
        log.add(Repair.BODY_FOLDED)
        raw = folded(raw.replace(b"\0", b""))
    end = structure.header_length(raw)
    body = raw[end + 2 :]
    return headers.split_fields(raw[:end]), body if body.endswith(b"\r\n") else body + b"\r\n"


def _encode(raw: bytes, part: Entity, is_message: bool) -> bytes:
    """Return the part in an encoding whose lines are short, with its header changed to say so."""
    content = given_content = raw[part.body_start : part.end]
    if part.encoding == "base64":  # line breaks mean nothing here
        return raw[part.start : part.body_start] + _rewrapped(content.replace(b"\0", b""))
    if part.encoding == "quoted-printable":
        content = a2b_qp(content)
    name, encoded = b"base64", b""
    if part.media_type.startswith("text/") and has_only_crlf(content):
        name, encoded = b"quoted-printable", mime.quoted_printable(content.replace(b"\r\n", b"\n"))
    # A new line that starts with two hyphens could be taken for a boundary.
    if name == b"base64" or _hyphen_lines(encoded) != _hyphen_lines(given_content):
        name, encoded = b"base64", encodebytes(content)
    encoded = encoded.replace(b"\n", b"\r\n")
    given = headers.split_fields(raw[part.start : part.body_start].removesuffix(b"\r\n\r\n"))
    fields = [field for key, field in given if key != _ENCODING]
    if is_message and not any(key == b"mime-version" for key, _ in given):
        fields.append(b"MIME-Version: 1.0")
    return b"\r\n".join([*fields, b"Content-Transfer-Encoding: " + name, b"", encoded])


def _hyphen_lines(data: bytes) -> int:
    return data.count(b"\n--") + data.startswith(b"--")


def _rewrapped(content: bytes) -> bytes:
    pieces, position = [], 0
    for start, end in long_lines(content):
        lines = (content[at : min(at + 76, end)] for at in range(start, end, 76))
        pieces += [content[position:start], b"\r\n".join(lines)]
        position = end
    return b"".join([*pieces, content[position:]])
