"""Checking and decoding the attachments of a send."""

import re
from base64 import b64decode

from waybill_engine.errors import ErrorType, Refusal, quoted
from waybill_engine.intake.request import MAX_ATTACHMENT_BYTES, MAX_ATTACHMENTS, AttachmentRequest
from waybill_engine.mail import charsets, media_types, parameters
from waybill_engine.mail.mime import CALENDAR_TYPES, TOKEN, Attachment
from waybill_engine.mail.pieces import joined, pieces, slices

MAX_CONTENT_TYPE_LENGTH = 800

# The large mailbox providers refuse a message that carries one of these.
_EXECUTABLE = frozenset(
    """
    ade adp apk appx bat cab chm cmd com cpl dll dmg exe hta ins iso isp jar jnlp js jse lib lnk
    mde mjs msc msi msix msp mst nsh pif ps1 scr sct shb sys vb vbe vbs vhd vxd wsc wsf wsh xll
    """.split()
)
_TOKEN = r"[a-z0-9][a-z0-9!#$&^_.+-]{0,126}"
_CONTENT_TYPE = re.compile(f"{_TOKEN}/{_TOKEN}")
_PARAMETERS = re.compile(r'[^;]*(?:;\s*(?:[^\s;="]+\s*=\s*(?:[^\s;"]+|"(?:[^"\\]|\\.)*")\s*)?)*')
_PARAMETER_NAME = re.compile(r"[a-z0-9][a-z0-9_.+-]{0,39}(?:\*[0-9]{1,2})?\*?")
_METHOD = re.compile(rb"^METHOD:([a-z-]{1,40})[ \t\r]*$", re.IGNORECASE | re.MULTILINE)
_STANDARD_ALPHABET = bytes.maketrans(b"-_", b"+/")
_CID = re.compile(r"[!-;=?-~]{1,200}")
_FORBIDDEN_IN_NAMES = re.compile(r"[/\\\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def check_attachments(requests: list[AttachmentRequest]) -> list[Attachment]:
    if len(requests) > MAX_ATTACHMENTS:
        problem = f"there are {len(requests)}, and the limit is {MAX_ATTACHMENTS}"
        raise Refusal(ErrorType.ATTACHMENTS_TOO_MANY, problem, field="attachments")
    files = [_check(request, f"attachments.{n}") for n, request in enumerate(requests)]
    if (size := sum(len(file.content) for file in files)) > MAX_ATTACHMENT_BYTES:
        problem = f"together they are {size} bytes, and the limit is {MAX_ATTACHMENT_BYTES}"
        raise Refusal(ErrorType.ATTACHMENTS_TOO_LARGE, problem, field="attachments")
    return files


def _check(request: AttachmentRequest, path: str) -> Attachment:
    def bad(name: str, problem: str) -> Refusal:
        return Refusal(ErrorType.ATTACHMENT_INVALID, problem, field=f"{path}.{name}")

    filename = request.filename.strip()
    if not 0 < len(filename) <= 255 or _FORBIDDEN_IN_NAMES.search(filename):
        raise bad("filename", "must be 1 to 255 characters, without slashes or control characters")
    _, dot, extension = filename.rstrip(". ").lower().rpartition(".")
    extension = extension if dot else ""
    if extension in _EXECUTABLE:
        problem = f"mailbox providers refuse .{extension} files"
        raise Refusal(ErrorType.ATTACHMENT_TYPE_BLOCKED, problem, field=f"{path}.filename")

    try:
        content_type, given = _content_type(
            (request.content_type or "").strip() or media_types.of_extension(extension)
        )
    except ValueError as error:
        raise bad("contentType", str(error)) from None

    cid = (request.cid or "").strip().removeprefix("cid:").strip("<>") or None
    if cid and not _CID.fullmatch(cid):
        raise bad("cid", "must be at most 200 ASCII characters, without spaces or angle brackets")
    inline = request.disposition == "inline" if request.disposition else cid is not None

    try:
        content = from_base64(request.content)
    except ValueError:
        raise bad("content", "is not base64") from None
    described = _implied_parameters(content_type, content) | given
    return Attachment(filename, content_type, content, inline, cid, tuple(described.items()))


def from_base64(text: str) -> bytes:
    # Encoders differ over line breaks, padding and the last two letters of the alphabet.
    given = slices(text.encode("ascii"))
    encoded = joined(each.translate(_STANDARD_ALPHABET, b" \t\r\n") for each in given).rstrip(b"=")
    if b"=" in encoded:
        raise ValueError("padding before the end")
    return joined(
        b64decode(each + b"=" * (-len(each) % 4), validate=True) for each in slices(encoded)
    )


def _content_type(text: str) -> tuple[str, dict[str, str]]:
    """Return a type and its parameters, without any that would give the file a second name."""
    if len(text) > MAX_CONTENT_TYPE_LENGTH or not text.expandtabs().isprintable():
        raise ValueError(f"must be one line of at most {MAX_CONTENT_TYPE_LENGTH} characters")
    content_type, given = parameters.split(text)
    if not (_CONTENT_TYPE.fullmatch(content_type) and _PARAMETERS.fullmatch(text)):
        raise ValueError("must be type/subtype, and may go on with `; name=value`")
    for name, value in given:
        if not _PARAMETER_NAME.fullmatch(name) or ("*" in name and not TOKEN.fullmatch(value)):
            raise ValueError(f"the parameter {quoted(name)} is malformed")
    if len(dict(given)) < len(given):
        raise ValueError("has the same parameter twice")
    return content_type, {
        name: value for name, value in given if name.partition("*")[0] not in ("name", "filename")
    }


def _implied_parameters(content_type: str, content: bytes) -> dict[str, str]:
    """Return what a reader needs to be told, and the file itself shows."""
    implied = {}
    is_calendar = content_type in CALENDAR_TYPES
    # Text without a charset is read as ASCII (RFC 2046 §4.1.2). A wrong label is worse than none.
    if (is_calendar or content_type.startswith("text/")) and charsets.is_valid(content, "utf-8"):
        implied["charset"] = "utf-8"
    if is_calendar and (method := next(filter(None, map(_METHOD.search, pieces(content))), None)):
        # RFC 6047 §2.4
        implied["method"] = method[1].decode().upper()
    return implied
