"""The error that refuses a caller's request, whether it came over HTTP or SMTP."""

import re
from enum import StrEnum, auto

import msgspec


class ErrorType(StrEnum):
    """The `type` of an API error. The values are public, and must never change."""

    ATTACHMENT_INVALID = auto()
    ATTACHMENT_TYPE_BLOCKED = auto()
    ATTACHMENTS_TOO_LARGE = auto()
    ATTACHMENTS_TOO_MANY = auto()
    BATCH_REJECTED = auto()
    BATCH_TOO_LARGE = auto()
    CHAIN_BROKEN = auto()
    CONFLICT = auto()
    DAILY_LIMIT_REACHED = auto()
    DOMAIN_IN_USE = auto()
    DOMAIN_NOT_VERIFIED = auto()
    FANOUT_TOO_LARGE = auto()
    FORBIDDEN = auto()
    INTERNAL = auto()
    INVALID_ADDRESS = auto()
    INVALID_REQUEST = auto()
    INVALID_TEMPLATE = auto()
    KEY_LIMIT = auto()
    METHOD_NOT_ALLOWED = auto()
    NOT_FOUND = auto()
    NOT_SCHEDULED = auto()
    PAYLOAD_TOO_LARGE = auto()
    RATE_LIMITED = auto()
    REQUEST_TIMEOUT = auto()
    RESERVED_SLUG = auto()
    SCHEDULE_TOO_FAR = auto()
    SLUG_TAKEN = auto()
    STREAM_LIMIT = auto()
    SUPPRESSED = auto()
    SUPPRESSION_PROTECTED = auto()
    TEMPLATE_IN_USE = auto()
    TEMPLATE_LIMIT = auto()
    TOO_MANY_STREAMS = auto()
    UNAUTHORIZED = auto()
    UNAVAILABLE = auto()
    UNKNOWN_STREAM = auto()
    UNKNOWN_TEMPLATE = auto()
    WEBHOOK_LIMIT = auto()


class Refusal(Exception):
    """A refused request.

    `type` is the API's error type, and `facts` are extra keys for its error object.
    """

    def __init__(self, type: ErrorType, message: str, *, field: str | None = None, **facts: object):
        super().__init__(f"{field}: {message}" if field else message)
        self.type = type
        self.problem = message
        self.field = field
        self.facts = facts

    @property
    def retry_after(self) -> object:
        return self.facts.get("retryAfterSeconds")


def invalid(field: str | None, problem: str) -> Refusal:
    return Refusal(ErrorType.INVALID_REQUEST, problem, field=field)


def quoted(text: str) -> str:
    """Return a caller's text, shortened and quoted so that it is safe in an error message."""
    return repr(text if len(text) <= 80 else text[:77] + "...")


def checked_name(name: str, field: str) -> str:
    name = name.strip()
    if not 0 < len(name) <= 100 or not name.isprintable():
        raise invalid(field, "must be 1 to 100 printable characters")
    return name


def from_validation(error: msgspec.ValidationError) -> Refusal:
    """Turn a msgspec validation error into a refusal that names the field."""
    problem, _, place = str(error).rpartition(" - at `")
    if not problem:
        problem, place = place, ""
    path = re.findall(r"\w+", place.rpartition("$")[2])
    if match := re.fullmatch(r"Object (contains unknown|missing required) field `(.*)`", problem):
        path.append(match[2][:80])
        problem = "is not a known field" if match[1] == "contains unknown" else "is required"
    return invalid(".".join(path) or None, problem[0].lower() + problem[1:300].replace("`", ""))
