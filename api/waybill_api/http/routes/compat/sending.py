"""What the adapters share: other providers take a request whole or not at all."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from waybill_api.http.calls import Call
from waybill_engine.concurrency.workers import in_thread, share_of
from waybill_engine.errors import Refusal, from_validation, invalid
from waybill_engine.intake.accept import BULK_BYTES
from waybill_engine.intake.control_fields import PREFIXES
from waybill_engine.intake.draft import QUICK_BYTES, Draft
from waybill_engine.intake.drafting import Drafter
from waybill_engine.intake.request import SendRequest
from waybill_storage.ids import show_id

T = TypeVar("T")

Text = Annotated[str, Meta(max_length=20_000)]

# These providers take as header fields what we have fields of the request for.
_AS_FIELDS = {
    "list-unsubscribe": "listUnsubscribe",
    "reply-to": "replyTo",
    "x-waybill-stream": "stream",
    "x-waybill-expires": "expiresAt",
}


class ForeignInput(Struct, forbid_unknown_fields=True, kw_only=True):
    """The base class of other providers' requests. A field that is not listed is refused."""


def send_request(headers: Mapping[str, str] | None, **fields: Any) -> SendRequest:
    """Make a request from fields that have our JSON names, within the limits of our own API."""
    given, others = {name: value for name, value in fields.items() if value is not None}, {}
    given["oneClick"] = False
    for name, value in (headers or {}).items():
        if field := _AS_FIELDS.get(name.lower()):
            if given.get(field) not in (None, [], value, [value]):
                raise invalid(f"headers.{name}", "the request has a field for this too; give one")
            given[field] = value
        elif name.lower() == "list-unsubscribe-post":
            given["oneClick"] = True
        elif name.lower().encode().startswith(PREFIXES):
            raise invalid(
                f"headers.{name[:80]}", "such a field works only in raw mail and over SMTP"
            )
        else:
            others[name] = value
    try:
        return msgspec.convert({"to": [], **given, "headers": others}, SendRequest)
    except msgspec.ValidationError as error:
        raise from_validation(error) from None


def drafter_for(call: Call, count: int) -> Drafter:
    share = share_of(call.account, bulk=count > 1 or call.body_size > BULK_BYTES)
    return Drafter(call.services.intake, call.caller, share, call.hold, count)


async def translated(call: Call, work: Callable[[], T]) -> T:
    """Run `work`, in a thread if the request is large."""
    if call.body_size <= QUICK_BYTES // 2:
        return work()
    return await in_thread(share_of(call.account, bulk=call.body_size > BULK_BYTES), work)


async def accept(call: Call, drafts: Sequence[Draft]) -> list[str]:
    """Return the id of each draft's first message."""
    accepted = await call.services.intake.accept_whole(call.caller, drafts)
    return [show_id("msg", each.id) for each in accepted]


def renamed(refusal: Refusal, names: Mapping[str, str]) -> tuple[str | None, str]:
    """Return a refusal's field by the provider's name for it, and the whole message."""
    if refusal.field is None:
        return None, refusal.problem
    field = ".".join(names.get(part, part) for part in refusal.field.split("."))
    return field, f"{field}: {refusal.problem}"


def within(place: str, refusal: Refusal) -> Refusal:
    field = f"{place}.{refusal.field}" if refusal.field else place
    return Refusal(refusal.type, refusal.problem, field=field, **refusal.facts)
