"""The requests of Amazon SES: JSON in version 2, and a form in version 1."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote_to_bytes

import msgspec
from msgspec import Meta, Struct

from waybill_api.http.routes.compat.sending import Text
from waybill_engine.errors import from_validation, invalid
from waybill_engine.mail.pieces import PIECE_BYTES, joined, stop_if_cancelled

MAX_FORM_FIELDS = 1000
MAX_NAME_PARTS = 6

_PLACE = re.compile("[0-9]{1,4}")


class SesInput(Struct, rename="pascal", forbid_unknown_fields=True, kw_only=True):
    pass


class SesText(SesInput):
    data: str
    charset: str | None = None  # we always send UTF-8


class SesBody(SesInput):
    text: SesText | None = None
    html: SesText | None = None


class SesPair(SesInput):
    name: str
    value: Text = ""


class SesAttachment(SesInput):
    raw_content: str
    file_name: str
    content_disposition: Literal["ATTACHMENT", "INLINE"] | None = None
    content_id: str | None = None
    content_type: str | None = None
    content_description: str | None = None
    content_transfer_encoding: str | None = None  # the bytes arrive the same in any


class SesParts(SesInput, kw_only=True):
    headers: list[SesPair] = []
    attachments: list[SesAttachment] = []


class SesMessage(SesParts, kw_only=True):
    subject: SesText
    body: SesBody


class SesTemplate(SesParts, kw_only=True):
    template_name: str
    template_data: Annotated[str, Meta(max_length=262_144)] = "{}"


class SesRaw(SesInput):
    data: str


class SesContent(SesInput):
    simple: SesMessage | None = None
    raw: SesRaw | None = None
    template: SesTemplate | None = None


class SesDestination(SesInput):
    to_addresses: list[str] = []
    cc_addresses: list[str] = []
    bcc_addresses: list[str] = []


class SesTracking(SesInput):
    open_tracking_enabled: Literal["DISABLED"] | None = None
    click_tracking_enabled: Literal["DISABLED"] | None = None


class SesOverrides(SesInput):
    tracking: SesTracking | None = None


class SesSend(SesInput):
    """Version 2's request, into which those of version 1 are turned."""

    content: SesContent
    from_email_address: str | None = None
    destination: SesDestination = msgspec.field(default_factory=SesDestination)
    reply_to_addresses: list[str] = []
    email_tags: list[SesPair] = []
    configuration_set_name: str | None = None
    configuration_overrides: SesOverrides | None = None


class SesForm(SesInput):
    action: Literal["SendEmail", "SendRawEmail"]
    version: str | None = None
    source: str | None = None
    destination: SesDestination = msgspec.field(default_factory=SesDestination)
    destinations: list[str] = []
    message: SesMessage | None = None
    raw_message: SesRaw | None = None
    reply_to_addresses: list[str] = []
    tags: list[SesPair] = []
    configuration_set_name: str | None = None

    @classmethod
    def decode(cls, data: bytes) -> Self:
        if data.count(b"&") >= MAX_FORM_FIELDS:
            raise invalid(None, f"A request may have {MAX_FORM_FIELDS} parameters.")
        tree: dict[str, Any] = {}
        for pair in filter(None, data.split(b"&")):
            name, _, value = pair.partition(b"=")
            if value or name.endswith(
                (b".Data", b".Value")
            ):  # an empty list is written as a name with no value
                _put(tree, _unescaped(name[:200], None), value)
        try:
            return msgspec.convert(_with_lists(tree), cls)
        except msgspec.ValidationError as error:
            raise from_validation(error) from None

    def as_version_2(self) -> SesSend:
        return SesSend(
            content=SesContent(simple=self.message, raw=self.raw_message),
            from_email_address=self.source,
            destination=SesDestination(to_addresses=self.destinations)
            if self.destinations
            else self.destination,
            reply_to_addresses=self.reply_to_addresses,
            email_tags=self.tags,
            configuration_set_name=self.configuration_set_name,
        )


def _put(tree: dict[str, Any], name: str, value: bytes) -> None:
    *parents, last = name.split(".", MAX_NAME_PARTS)
    for parent in parents:
        if not isinstance(tree := tree.setdefault(parent, {}), dict):
            raise invalid(name, "is given twice")
    if last in tree:
        raise invalid(name, "is given twice")
    tree[last] = _unescaped(value, name)


def _with_lists(node: Any) -> Any:
    """A list is written as NAME.member.1, NAME.member.2 and so on."""
    if not isinstance(node, dict):
        return node
    members = node.get("member")
    if len(node) == 1 and isinstance(members, dict) and all(map(_PLACE.fullmatch, members)):
        return [_with_lists(members[place]) for place in sorted(members, key=int)]
    return {name: _with_lists(child) for name, child in node.items()}


def _unescaped(value: bytes, name: str | None) -> str:
    data = joined(unquote_to_bytes(piece.replace(b"+", b" ")) for piece in _whole_escapes(value))
    try:
        if b"\0" not in data:
            return data.decode()
    except UnicodeDecodeError:
        pass
    raise invalid(name, "must be UTF-8 without NUL")


def _whole_escapes(value: bytes) -> Iterator[bytes]:
    start = 0
    while len(value) - start > PIECE_BYTES:
        end = start + PIECE_BYTES
        end = escape if (escape := value.rfind(b"%", end - 2, end)) >= 0 else end
        yield value[start:end]
        start = end
        stop_if_cancelled()
    yield value[start:]
