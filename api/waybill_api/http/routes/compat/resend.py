"""Resend's routes for sending, reading and cancelling mail."""

from base64 import b64encode
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import Annotated, Any, Self
from uuid import UUID

import msgspec
from msgspec import Meta, field

from waybill_api.http.calls import Call
from waybill_api.http.decoding import decode_json
from waybill_api.http.errors import JsonReply, not_found, retry_fields, status_of
from waybill_api.http.json_limits import MAX_JSON_VALUES
from waybill_api.http.resource import Resource
from waybill_api.http.routes.compat import sending
from waybill_api.http.routes.compat.sending import ForeignInput, Text
from waybill_engine.admin import cancel_one
from waybill_engine.concurrency.workers import Turns, share_of
from waybill_engine.config.units import Duration
from waybill_engine.errors import ErrorType, Refusal, invalid
from waybill_engine.intake.control_fields import as_text, not_offered
from waybill_engine.intake.draft import Draft, Idempotency
from waybill_engine.intake.drafting import Drafter
from waybill_engine.intake.request import SendRequest
from waybill_engine.mail import headers, parse
from waybill_engine.mail.mailboxes import split_mailboxes
from waybill_engine.mail.pieces import PIECE_BYTES, stop_if_cancelled
from waybill_engine.record.waybill import Waybill
from waybill_engine.webhooks.formats import RESEND_EVENTS
from waybill_storage.ids import now, show_id, show_optional_time, show_time
from waybill_storage.messages import messages

MAX_BATCH = 100

_NAMES = {
    "replyTo": "reply_to",
    "scheduledAt": "scheduled_at",
    "metadata": "tags",
    "cid": "content_id",
    "contentType": "content_type",
    "idempotencyKey": "Idempotency-Key",
    "listUnsubscribe": "headers.List-Unsubscribe",
}
_ERRORS = {
    ErrorType.UNAUTHORIZED: (403, "invalid_api_key"),
    ErrorType.FORBIDDEN: (401, "restricted_api_key"),
    ErrorType.DOMAIN_NOT_VERIFIED: (403, "validation_error"),
    ErrorType.NOT_FOUND: (404, "not_found"),
    ErrorType.CONFLICT: (422, "validation_error"),
    ErrorType.RATE_LIMITED: (429, "rate_limit_exceeded"),
    ErrorType.DAILY_LIMIT_REACHED: (429, "daily_quota_exceeded"),
    ErrorType.INTERNAL: (500, "application_error"),
    ErrorType.UNAVAILABLE: (503, "application_error"),
}


def _error(refusal: Refusal) -> JsonReply:
    usual = 422 if status_of(refusal) == 400 else status_of(refusal)
    status, name = _ERRORS.get(refusal.type, (usual, "validation_error"))
    if refusal.type is ErrorType.CONFLICT and refusal.field:
        status, name = 409, "invalid_idempotent_request"
    elif refusal.problem == "is required":
        name = "missing_required_field"
    body = {"statusCode": status, "name": name, "message": sending.renamed(refusal, _NAMES)[1]}
    return JsonReply(status, msgspec.json.encode(body), retry_fields(refusal))


resource = Resource("resend", errors=_error)


class ResendAttachment(ForeignInput):
    content: str | None = None
    filename: str | None = None
    path: str | None = None
    content_type: str | None = None
    content_id: str | None = None
    inline_content_id: str | None = None


class ResendTag(ForeignInput):
    name: str
    value: str | int


class ResendTemplate(ForeignInput):
    id: str
    variables: dict[str, Any] | None = None


class ResendEmail(ForeignInput, kw_only=True):
    sender: str = field(name="from")
    to: str | list[str]
    cc: str | list[str] | None = None
    bcc: str | list[str] | None = None
    reply_to: str | list[str] | None = None
    subject: str | None = None
    html: str | None = None
    text: str | None = None
    headers: dict[str, Text] | None = None
    attachments: list[ResendAttachment] | None = None
    tags: list[ResendTag] | None = None
    scheduled_at: Annotated[str, Meta(max_length=64)] | None = None
    template: ResendTemplate | None = None
    topic_id: str | None = None

    @classmethod
    def decode(cls, data: bytes) -> Self:
        return decode_json(_with_base64_content(data), cls)


class ResendBatch(ForeignInput):
    emails: list[msgspec.Raw]

    @classmethod
    def decode(cls, data: bytes) -> Self:
        return cls(
            emails=decode_json(_with_base64_content(data), list[msgspec.Raw], allow_nul=True)
        )


class _FileOnly(msgspec.Struct):
    content: msgspec.Raw = msgspec.Raw()


class _FilesOnly(msgspec.Struct):
    attachments: list[_FileOnly] | None = None


def _with_base64_content(data: bytes) -> bytes:
    """The SDKs send a file as a list of numbers, which would pass our limit on JSON values."""
    if b'"attachments"' not in data or data.count(b"{") > MAX_JSON_VALUES:
        return data
    try:
        read = msgspec.json.decode(data, type=_FilesOnly | list[_FilesOnly])
    except (ValueError, RecursionError):
        return data  # decoding it in full will say what is wrong
    emails = read if isinstance(read, list) else [read]
    files = [bytes(file.content) for email in emails for file in email.attachments or ()]
    parts, done = list[bytes](), 0
    for given in (file for file in files if file.startswith((b"[", b"{"))):
        start = data.find(given, max(done, data.find(b'"attachments"')))
        content = b64encode(_bytes_of(given, given.find(b"[") + 1, given.rfind(b"]")))
        parts += [data[done:start], b'"', content, b'"']
        done = start + len(given)
    return b"".join([*parts, data[done:]]) if parts else data


def _bytes_of(data: bytes, start: int, end: int) -> bytearray:
    content = bytearray()
    try:
        while start < end:
            stop = comma if (comma := data.find(b",", start + PIECE_BYTES, end)) >= 0 else end
            content.extend(msgspec.json.decode(b"[%b]" % data[start:stop], type=list[int]))
            start = stop + 1
            stop_if_cancelled()
    except ValueError:
        raise invalid("attachments.content", "must be base64, or a list of bytes") from None
    return content


@resource.route("POST /compat/resend/emails", "emails:send", tied=True)
async def send_email(call: Call, body: ResendEmail) -> dict[str, str]:
    """Send a message, as Resend's clients do."""
    draft = await _draft(
        call, sending.drafter_for(call, 1), body, call.body_size, await _key(call, body)
    )
    return {"id": (await sending.accept(call, [draft]))[0]}


@resource.route("POST /compat/resend/emails/batch", "emails:send", tied=True)
async def send_emails(call: Call, body: ResendBatch) -> dict[str, Any]:
    """Send up to 100 messages. One bad message refuses all, unless validation is permissive."""
    if not 0 < len(body.emails) <= MAX_BATCH:
        raise invalid(None, f"A batch has 1 to {MAX_BATCH} messages.")
    is_permissive = call.header("x-batch-validation").strip().lower() == "permissive"
    drafter, intake = sending.drafter_for(call, len(body.emails)), call.services.intake
    key = await _key(call, body)
    drafts, errors, turns = [], [], Turns(share_of(call.account, bulk=True))
    for index, raw in enumerate(body.emails):
        try:
            email = await sending.translated(call, partial(decode_json, raw, ResendEmail))
            own = key and key._replace(key=f"{key.key}/{index}")
            draft = await _draft(call, drafter, email, len(raw), own)
            await intake.check(call.caller, draft)
            drafts.append(draft)
        except Refusal as refusal:
            if not is_permissive:
                raise sending.within(str(index), refusal) from None
            errors.append({"index": index, "message": sending.renamed(refusal, _NAMES)[1]})
        await turns.give_way()
    data = [{"id": id} for id in await sending.accept(call, drafts)]
    return {"data": data, "errors": errors} if is_permissive else {"data": data}


@resource.route("GET /compat/resend/emails/<message>", "messages:read", tied=True)
async def read_email(call: Call, message: UUID) -> dict[str, Any]:
    """Read a message in Resend's form."""
    services, read = call.services, partial(_view, with_content=call.may_read_content)
    view = await call.hold(services.loader.loaded(call.caller.account_ref, message, read))
    if view is None:
        raise not_found("message")
    if call.may_read_content:
        await call.note_content_read(message)
    return view


@resource.route("POST /compat/resend/emails/<message>/cancel", "emails:send", tied=True)
async def cancel_email(call: Call, message: UUID) -> dict[str, str]:
    """Cancel every copy of a message that waits."""
    services = call.services
    if not (copies := await messages.of_same_send(services.database, call.account, message)):
        raise not_found("message")
    refusals = []
    for id in copies:
        try:
            await cancel_one.cancel_waiting(services.database, services.ledger, call.caller, id)
        except Refusal as refusal:
            refusals.append(refusal)
    if len(refusals) == len(copies):
        raise refusals[0]
    return {"object": "email", "id": show_id("msg", message)}


async def _key(call: Call, body: object) -> Idempotency | None:
    """From the request as it was written, since "in 1 hour" is another time at each retry."""
    key = call.idempotency_key
    return await sending.translated(call, partial(Idempotency.of, key, body)) if key else None


async def _draft(
    call: Call, drafter: Drafter, email: ResendEmail, size: int, key: Idempotency | None
) -> Draft:
    draft = await drafter.draft(await sending.translated(call, partial(_request, email)), size)
    return draft.with_idempotency(key) if key else draft


def _request(email: ResendEmail) -> SendRequest:
    if email.topic_id:
        raise not_offered("topic_id", "topics")
    metadata, tags = {tag.name: str(tag.value) for tag in email.tags or ()}, []
    fields = dict(email.headers or {})
    for name, value in list(fields.items()):  # Anymail carries its own in these two
        with suppress(ValueError, RecursionError):
            if name.lower() == "x-tags":
                tags = msgspec.json.decode(value, type=list[str])
                del fields[name]
            elif name.lower() == "x-metadata" and "\\u0000" not in value:
                given = msgspec.json.decode(value, type=dict[str, Any])
                metadata |= {key: as_text(each) for key, each in given.items()}
                del fields[name]
    return sending.send_request(
        fields,
        **{"from": email.sender},
        to=email.to,
        cc=email.cc,
        bcc=email.bcc,
        replyTo=email.reply_to,
        subject=email.subject,
        text=email.text or None if email.html else email.text,
        html=email.html,
        attachments=[_attachment(*each) for each in enumerate(email.attachments or ())],
        tags=tags,
        metadata=metadata,
        scheduledAt=_moment(email.scheduled_at),
        template=email.template and email.template.id,
        variables=email.template and email.template.variables,
    )


def _attachment(number: int, given: ResendAttachment) -> dict[str, str | None]:
    if given.path or given.content is None:
        raise invalid(f"attachments.{number}.path", "Waybill fetches no files; give content")
    return {
        "filename": given.filename or "attachment",
        "content": given.content,
        "contentType": given.content_type,
        "cid": given.content_id or given.inline_content_id,
    }


def _moment(text: str | None) -> str | None:
    """Of Resend's phrases, only those like "in 5 min" are read."""
    if not (text and text.strip().lower().startswith("in ")):
        return text
    try:
        return show_time(now() + timedelta(seconds=Duration.parse(text.strip()[3:])))
    except ValueError as error:
        raise invalid("scheduledAt", str(error)) from None


def _view(waybill: Waybill, with_content: bool) -> dict[str, Any]:
    message, raw = waybill.record.message, waybill.raw if with_content else None
    content = parse.parse_message(raw) if raw else None
    fields = dict(headers.split_fields(raw[:200_000].partition(b"\r\n\r\n")[0])) if raw else {}

    def boxes(name: bytes) -> list[str]:
        value = fields.get(name, b"").partition(b":")[2].decode(errors="replace")
        return [parse.decoded_field(box).strip() for box in split_mailboxes(value) if box.strip()]

    last = next(each.type for each in reversed(waybill.record.events) if each.type != "suppressed")
    is_canceled = message.status == "rejected"
    return {
        "object": "email",
        "id": show_id("msg", message.id),
        "message_id": f"<{message.header_id}>",
        "from": next(iter(boxes(b"from")), message.sender),
        "to": boxes(b"to") or [message.recipient],
        "cc": boxes(b"cc"),
        "bcc": [],
        "reply_to": boxes(b"reply-to"),
        "subject": message.subject,
        "html": content and content.html,
        "text": content and content.text,
        "tags": [{"name": name, "value": value} for name, value in message.metadata.items()],
        "created_at": show_time(message.created_at),
        "scheduled_at": show_optional_time(message.scheduled_at),
        "last_event": "canceled" if is_canceled else RESEND_EVENTS.get(last, "sent"),
    }
