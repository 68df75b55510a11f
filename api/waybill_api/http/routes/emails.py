"""Sending messages, and cancelling those that wait."""

from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self
from uuid import UUID

import msgspec
from msgspec import Meta

from waybill_api.http.calls import Call
from waybill_api.http.decoding import decode_json, is_quick_json
from waybill_api.http.errors import error_object, not_found
from waybill_api.http.resource import Input, Resource, View, WithStatus
from waybill_engine.admin import cancel_one
from waybill_engine.concurrency.fair_share import Share
from waybill_engine.concurrency.workers import Turns, in_thread, in_turns, share_of
from waybill_engine.errors import ErrorType, Refusal, invalid
from waybill_engine.intake import from_json, from_smtp
from waybill_engine.intake.accept import BULK_BYTES, Accepted, Copy
from waybill_engine.intake.control_fields import Instructions
from waybill_engine.intake.draft import Draft
from waybill_engine.intake.drafting import Drafter
from waybill_engine.intake.request import Mailboxes, Metadata, SendRequest, Tags
from waybill_storage.ids import show_id, show_optional_id, show_optional_time
from waybill_storage.messages import messages

resource = Resource("emails")

MAX_BATCH_MESSAGES = 100

SendStatus = Literal["queued", "scheduled", "duplicate"]


class Batch(Input):
    decoded_by_item: ClassVar = SendRequest  # a malformed item then fails only itself
    messages: list[msgspec.Raw]


class RawSend(Input):
    raw: Annotated[bytes, Meta(description="The message, in base64")]
    to: Mailboxes = msgspec.field(default_factory=list)
    stream: Annotated[str, Meta(max_length=64)] | None = None
    tags: Tags = msgspec.field(default_factory=list)
    metadata: Metadata = msgspec.field(default_factory=dict)

    @classmethod
    def decode(cls, data: bytes) -> Self:
        """No message starts with a brace."""
        is_json = data[:100].removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")
        return decode_json(data, cls) if is_json else cls(data)


class RawQuery(Input):
    to: list[str] = msgspec.field(default_factory=list)


class SentCopy(View, omit_defaults=True):
    to: str
    kind: Literal["to", "cc", "bcc"]
    status: SendStatus | Literal["suppressed"]
    id: str | None = None
    reason: str | None = None


class Skipped(View):
    to: str
    address: str
    reason: str


class Sent(View, omit_defaults=True):
    id: str
    status: SendStatus
    scheduled_at: str | None = None
    group_id: str | None = None
    emails: list[SentCopy] | None = None
    suppressed: list[Skipped] | None = None


class BatchItem(View, omit_defaults=True):
    index: int
    status: Literal["accepted", "duplicate", "rejected"]
    id: str | None = None
    scheduled_at: str | None = None
    group_id: str | None = None
    emails: list[SentCopy] | None = None
    suppressed: list[Skipped] | None = None
    error: dict[str, Any] | None = None


class BatchResult(View, omit_defaults=True):
    accepted: int
    rejected: int
    data: list[BatchItem]
    error: dict[str, Any] | None = None


class Canceled(View):
    id: str
    status: Literal["rejected"]
    canceled: bool


@resource.route("POST /v1/emails", "emails:send", 202, 200, tied=True)
async def send(call: Call, body: SendRequest) -> WithStatus[Sent]:
    """Send a message. The response comes after the message is committed to the database."""
    if key := call.idempotency_key:
        _set_idempotency_key(body, key)
    size = call.body_size
    drafter = _drafter(call, share_of(call.account, bulk=size > BULK_BYTES), 1)
    return await _accept(call, await _draft(call, drafter, body, size))


@resource.route("POST /v1/emails/raw", "emails:send", 202, 200, tied=True)
async def send_raw(call: Call, body: RawSend, query: RawQuery) -> WithStatus[Sent]:
    """Send a whole MIME message, which is checked and repaired as one that comes by SMTP.

    The body is this JSON, or else the message itself. With no `to`, its own fields name the
    recipients.
    """
    given = Instructions(body.stream, body.tags, body.metadata)
    given.idempotency_key = call.idempotency_key
    to = [*query.to, *([body.to] if isinstance(body.to, str) else body.to)]
    return await _accept(call, await draft_from_raw(call, bytes(body.raw), to, "", given))


async def draft_from_raw(
    call: Call, raw: bytes, to: list[str], sender: str, given: Instructions
) -> Draft:
    """`sender` stands in for a missing From field. With no `to`, the fields name the recipients."""

    def prepare() -> Draft:
        recipients = from_json.envelope_of(to) if to else []
        hostname = call.services.settings.hostname
        return from_smtp.draft_from_smtp(raw, sender, recipients, hostname, given=given)

    listed = "".join(to)
    if from_smtp.is_quick(raw) and 0 < len(listed) <= 1000 and listed.isascii():
        return prepare()
    return await in_thread(share_of(call.account, bulk=len(raw) > BULK_BYTES), prepare)


async def _accept(call: Call, draft: Draft) -> WithStatus[Sent]:
    accepted = await call.services.intake.accept_one(call.caller, draft)
    return WithStatus(_sent(accepted), 200 if accepted.duplicate else 202)


@resource.route("POST /v1/emails/batch", "emails:send", 202, tied=True)
async def send_batch(call: Call, body: Batch) -> WithStatus[BatchResult]:
    """Send up to 100 messages, with an outcome for each."""
    if not body.messages:
        raise invalid("messages", "needs at least one message")
    if len(body.messages) > MAX_BATCH_MESSAGES:
        problem = f"there are {len(body.messages)}, and the limit is {MAX_BATCH_MESSAGES}"
        raise Refusal(ErrorType.BATCH_TOO_LARGE, problem, field="messages")
    share = share_of(call.account, bulk=True)
    drafts, turns, drafter = [], Turns(share), _drafter(call, share, len(body.messages))
    for index, raw in enumerate(body.messages):
        drafts.append(await _batch_draft(call, share, drafter, index, raw))
        await turns.give_way()
    answers = await call.services.intake.accept(call.caller, drafts)
    items = await in_turns(share, (_item(index, answer) for index, answer in enumerate(answers)))
    rejected = sum(item.status == "rejected" for item in items)
    result = BatchResult(len(items) - rejected, rejected, items)
    if result.accepted:
        return WithStatus(result, 202)
    if limited := next((a for a in answers if isinstance(a, Refusal) and a.retry_after), None):
        raise limited
    result.error = error_object(
        Refusal(ErrorType.BATCH_REJECTED, "No message was accepted: see `data`.")
    )
    return WithStatus(result, 422)


@resource.route("DELETE /v1/emails/<message>/schedule", "emails:send", role="support", tied=True)
async def cancel_schedule(call: Call, message: UUID) -> Canceled:
    """Cancel a scheduled send."""
    services = call.services
    if not await cancel_one.cancel_schedule(
        services.database, services.ledger, call.caller, message
    ):
        raise not_found("message")
    return Canceled(show_id("msg", message), "rejected", canceled=True)


@resource.route("POST /v1/messages/<message>/cancel", "emails:send", role="support", tied=True)
async def cancel(call: Call, message: UUID) -> Canceled:
    """Cancel a message that waits: for its time, its turn, a retry or the end of a hold."""
    services = call.services
    if not await messages.get(services.database, call.account, message):
        raise not_found("message")
    await cancel_one.cancel_waiting(services.database, services.ledger, call.caller, message)
    return Canceled(show_id("msg", message), "rejected", canceled=True)


def _set_idempotency_key(request: SendRequest, key: str) -> None:
    if request.idempotency_key not in (None, key):
        raise invalid("idempotencyKey", "differs from the Idempotency-Key header")
    request.idempotency_key = key


def _drafter(call: Call, share: Share, count: int) -> Drafter:
    return Drafter(call.services.intake, call.caller, share, call.hold, count)


async def _draft(call: Call, drafter: Drafter, request: SendRequest, size: int) -> Draft:
    # When a message has no To, the posthaste-django backend moves a Bcc recipient into `to`.
    # It assumes that the other recipients will not see that address.
    django = "posthaste-django/" in call.header("User-Agent")
    return await drafter.draft(request, size, to_may_be_bcc=django)


async def _batch_draft(
    call: Call, share: Share, drafter: Drafter, index: int, item: msgspec.Raw
) -> Draft | Refusal:
    try:
        decode = partial(decode_json, item, SendRequest)
        request = decode() if is_quick_json(item) else await in_thread(share, decode)
        key = call.idempotency_key
        if key and request.idempotency_key is None:
            _set_idempotency_key(request, f"{key}/{index}")
        return await _draft(call, drafter, request, len(item))
    except Refusal as refusal:
        return refusal


def _sent(accepted: Accepted) -> Sent:
    scheduled_at = accepted.draft.scheduled_at
    status: SendStatus = "scheduled" if scheduled_at else "queued"
    if accepted.duplicate:
        status = "duplicate"
    sent = Sent(show_id("msg", accepted.id), status, show_optional_time(scheduled_at))
    if len(accepted.copies) > 1:
        sent.group_id = show_id("grp", accepted.group_id)
        sent.emails = [_copy(copy, status) for copy in accepted.copies]
        sent.suppressed = [Skipped(c.to, c.to, c.reason) for c in sent.emails if c.reason] or None
    return sent


def _copy(copy: Copy, status: SendStatus) -> SentCopy:
    return SentCopy(
        to=str(copy.recipient.address),
        kind=copy.recipient.kind,
        status=status if copy.id else "suppressed",
        id=show_optional_id("msg", copy.id),
        reason=copy.suppression,
    )


def _item(index: int, answer: Accepted | Refusal) -> BatchItem:
    if isinstance(answer, Refusal):
        return BatchItem(index, "rejected", error=error_object(answer))
    fields = msgspec.structs.asdict(_sent(answer))
    fields["status"] = "duplicate" if answer.duplicate else "accepted"
    return BatchItem(index, **fields)
