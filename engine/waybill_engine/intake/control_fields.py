"""Header fields that instruct the server: our own, and those of SendGrid, SES and Postmark."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from waybill_engine.errors import Refusal, from_validation, invalid, quoted
from waybill_engine.intake.expiry import parse_expiry
from waybill_engine.intake.from_json import check_metadata, check_schedule, check_tags
from waybill_engine.intake.request import IdempotencyKey, Metadata, Tags
from waybill_engine.mail import encoded_words
from waybill_engine.repair.fields import value_of
from waybill_storage.accounts import streams

T = TypeVar("T")

MAX_FIELDS_LENGTH = 80_000
MAX_TAG_FIELDS_LENGTH = 10_000

# No recipient sees a field whose name starts so.
PREFIXES = (b"x-waybill-", b"x-smtpapi", b"x-ses-", b"x-pm-")

UnixTime = Annotated[int, Meta(ge=0, le=10**10)]
Scalar = str | int | float | bool | None

_NOT_OFFERED = ("x-ses-list-management-options", "x-ses-tenant")
_TRACKING = ("x-pm-trackopens", "x-pm-tracklinks")


@dataclass(slots=True)
class Instructions:
    stream: str | None = None
    tags: list[str] = field(default_factory=list)
    metadata: dict[str, str] = field(default_factory=dict)
    send_at: str | None = None
    expires: str | None = None
    idempotency_key: str | None = None

    def for_draft(self) -> dict[str, Any]:
        scheduled_at = check_schedule(self.send_at)
        metadata = _checked("metadata", self.metadata, Annotated[Metadata, Meta(max_length=50)])
        if self.idempotency_key:
            _checked("X-Waybill-Idempotency-Key", self.idempotency_key, IdempotencyKey)
        return {
            "stream": (self.stream or streams.DEFAULT).strip().lower()[:65],
            "tags": check_tags(_checked("X-Waybill-Tags", self.tags, Tags)),
            "metadata": check_metadata(metadata),
            "scheduled_at": scheduled_at,
            "expires_at": parse_expiry("X-Waybill-Expires", self.expires, scheduled_at),
        }


class _SmtpApi(Struct, forbid_unknown_fields=True):
    """SendGrid's field. Libraries write its unused parts as empty lists or objects."""

    category: str | list[str] = []
    unique_args: dict[str, Scalar] = {}
    send_at: UnixTime | None = None
    filters: dict[str, dict[str, dict[str, Any]]] = {}


def as_text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def as_time(seconds: int | None) -> str | None:
    return datetime.fromtimestamp(seconds, UTC).isoformat() if seconds else None


def not_offered(field: str, what: str = "this") -> Refusal:
    return invalid(field, f"Waybill does not offer {what}, so the message was not sent")


def read_instructions(fields: Sequence[tuple[bytes, bytes]]) -> Instructions:
    """Our own fields outrank the other providers'."""
    found, ours = Instructions(), [each for each in fields if each[0].startswith(PREFIXES)]
    if sum(len(text) for name, text in ours if b"-tag" in name) > MAX_TAG_FIELDS_LENGTH:
        raise invalid("X-Waybill-Tags", f"is longer than {MAX_TAG_FIELDS_LENGTH} characters")
    if sum(len(text) for _, text in ours) > MAX_FIELDS_LENGTH:
        name = max(ours, key=lambda each: len(each[1]))[1].partition(b":")[0][:80].decode()
        raise invalid(name, f"such fields may have {MAX_FIELDS_LENGTH} characters in all")
    named = [
        (text.partition(b":")[0].strip().decode(), value_of(text).decode(errors="replace"))
        for _, text in ours
    ]
    for name, value in named:
        if not name.lower().startswith("x-waybill-"):
            _read_foreign(found, name, encoded_words.decode(value).replace("\0", ""))
    foreign_stream, found.stream = found.stream, None
    for name, value in named:
        if name.lower().startswith("x-waybill-"):
            _read_own(found, name, value)
    found.stream = found.stream or foreign_stream
    return found


def _read_own(found: Instructions, name: str, value: str) -> None:
    match name.lower().removeprefix("x-waybill-"):
        case "tag" | "tags":
            found.tags += [tag for tag in encoded_words.decode(value).split(",") if tag.strip()]
        case "stream":
            found.stream = found.stream or value
        case "expires":
            found.expires = found.expires or value
        case "idempotency-key":
            found.idempotency_key = found.idempotency_key or value
        case "ref":
            pass  # a copy of mail that we sent
        case rest if rest.startswith("metadata-"):
            key = name[len("x-waybill-metadata-") :]
            found.metadata[key] = encoded_words.decode(value).replace("\0", "")
        case _:
            known = "X-Waybill-Tags, -Stream, -Expires, -Metadata-KEY and -Idempotency-Key"
            raise invalid(name[:80], f"is not one of {known}")


def _read_foreign(found: Instructions, name: str, value: str) -> None:
    """A field that is not listed is one that those providers add, and instructs nobody."""
    match name.lower():
        case "x-smtpapi":
            _read_smtpapi(found, value)
        case "x-ses-configuration-set":
            found.stream = value
        case "x-ses-message-tags":
            for pair in filter(str.strip, value.split(",")):
                key, equals, text = pair.partition("=")
                if not equals:
                    raise invalid(name, f"{quoted(pair)} is not of the form name=value")
                found.metadata[key.strip()] = text.strip()
        case "x-pm-tag":
            found.tags += filter(None, [value])
        case "x-pm-message-stream":
            found.stream = None if value.lower() == "outbound" else value
        case lower if lower.startswith("x-pm-metadata-"):
            found.metadata[name[len("x-pm-metadata-") :]] = value
        case lower if lower in _TRACKING and value.lower() not in ("false", "none", ""):
            raise not_offered(name, "tracking")
        case lower if lower in _NOT_OFFERED:
            raise not_offered(name)


def _read_smtpapi(found: Instructions, text: str) -> None:
    try:
        given = msgspec.json.decode(text or "{}", type=dict[str, Any])
        used = {name: value for name, value in given.items() if value}
        if unknown := next((name for name in used if name not in _SmtpApi.__struct_fields__), None):
            raise not_offered(f"X-SMTPAPI.{unknown[:80]}")
        read = msgspec.convert(used, _SmtpApi, strict=False)
    except msgspec.ValidationError as error:
        raise invalid("X-SMTPAPI", str(from_validation(error))) from None
    except (ValueError, RecursionError):
        raise invalid("X-SMTPAPI", "is not valid JSON") from None
    for name, setting in read.filters.items():
        if str(setting.get("settings", {}).get("enable", 0)).lower() not in ("0", "false"):
            raise not_offered(f"X-SMTPAPI.filters.{name[:80]}")
    found.tags += [read.category] if isinstance(read.category, str) else read.category
    for key, value in read.unique_args.items():
        found.metadata[key] = as_text(value).replace("\0", "")
    found.send_at = as_time(read.send_at)


def _checked(name: str, value: T, kind: Any) -> T:
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise invalid(name, from_validation(error).problem) from None
    return value
