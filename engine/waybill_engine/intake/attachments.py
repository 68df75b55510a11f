"""Checking and decoding the attachments of a send."""

import mimetypes
import re
from base64 import b64decode

from waybill_engine.errors import ErrorType, Refusal
from waybill_engine.intake.request import MAX_ATTACHMENT_BYTES, MAX_ATTACHMENTS, AttachmentRequest
from waybill_engine.mail.mime import Attachment

# The large mailbox providers refuse a message that carries one of these.
_EXECUTABLE = frozenset(
    """
    ade adp apk appx bat cab chm cmd com cpl dll dmg exe hta ins iso isp jar jnlp js jse lib lnk
    mde mjs msc msi msix msp mst nsh pif ps1 scr sct shb sys vb vbe vbs vhd vxd wsc wsf wsh xll
    """.split()
)
_TOKEN = r"[a-z0-9][a-z0-9!#$&^_.+-]{0,126}"
_CONTENT_TYPE = re.compile(f"{_TOKEN}/{_TOKEN}")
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
    if dot and extension in _EXECUTABLE:
        problem = f"mailbox providers refuse .{extension} files"
        raise Refusal(ErrorType.ATTACHMENT_TYPE_BLOCKED, problem, field=f"{path}.filename")

    content_type = (request.content_type or "").strip().lower()
    if not content_type:
        content_type = mimetypes.types_map.get(f".{extension}", "application/octet-stream")
    if not _CONTENT_TYPE.fullmatch(content_type):
        raise bad("contentType", "must be type/subtype, without parameters")

    cid = (request.cid or "").strip().removeprefix("cid:").strip("<>") or None
    if cid and not _CID.fullmatch(cid):
        raise bad("cid", "must be at most 200 ASCII characters, without spaces or angle brackets")
    inline = request.disposition == "inline" if request.disposition else cid is not None

    try:
        # Encoders differ over line breaks, padding and the last two letters of the alphabet.
        encoded = request.content.encode().translate(_STANDARD_ALPHABET, b" \t\r\n").rstrip(b"=")
        content = b64decode(encoded + b"=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        raise bad("content", "is not base64") from None
    return Attachment(filename, content_type, content, inline, cid)
