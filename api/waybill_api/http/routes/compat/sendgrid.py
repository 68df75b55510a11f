"""SendGrid's route for sending mail."""

import time
from functools import partial
from mimetypes import guess_extension
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, field

from waybill_api.http.calls import Call
from waybill_api.http.errors import JsonReply, retry_fields, status_of
from waybill_api.http.resource import Resource
from waybill_api.http.routes.compat import sending
from waybill_api.http.routes.compat.sending import ForeignInput, Text
from waybill_engine.concurrency.workers import Turns, in_thread, share_of
from waybill_engine.errors import ErrorType, Refusal, invalid, quoted
from waybill_engine.intake.attachments import check_attachments
from waybill_engine.intake.control_fields import Scalar, UnixTime, as_text, as_time, not_offered
from waybill_engine.intake.draft import Idempotency
from waybill_engine.intake.personalise import CutText, Substitution
from waybill_engine.intake.request import AttachmentRequest, Body, SendRequest
from waybill_engine.mail import media_types
from waybill_engine.mail.mime import Attachment

MAX_RECIPIENTS = 1000
MAX_SHARED_BYTES = 16 << 20  # of header fields and arguments, times the personalizations

_NAMES = {
    "replyTo": "reply_to",
    "scheduledAt": "send_at",
    "metadata": "custom_args",
    "tags": "categories",
    "template": "template_id",
    "variables": "dynamic_template_data",
    "text": "content",
    "idempotencyKey": "Idempotency-Key",
    "cid": "content_id",
    "contentType": "type",
    "listUnsubscribe": "headers.List-Unsubscribe",
}


def _error(refusal: Refusal) -> JsonReply:
    status = 400 if status_of(refusal) in (409, 422) else status_of(refusal)
    status = 403 if refusal.type is ErrorType.DOMAIN_NOT_VERIFIED else status
    name, message = sending.renamed(refusal, _NAMES)
    fields = retry_fields(refusal)
    if status == 429:
        reset = int(time.time()) + int(str(refusal.retry_after))
        fields += [("X-RateLimit-Remaining", "0"), ("X-RateLimit-Reset", str(reset))]
    body = {"errors": [{"message": message, "field": name, "help": None}]}
    return JsonReply(status, msgspec.json.encode(body), fields)


resource = Resource("sendgrid", errors=_error)


class NamedAddress(ForeignInput):
    email: Annotated[str, Meta(max_length=1000)]
    name: Annotated[str, Meta(max_length=1000)] | None = None

    def __str__(self) -> str:
        """The brackets keep a comma in `email` from making it two addresses."""
        name = (self.name or "").replace("\\", "\\\\").replace('"', '\\"')
        return f'"{name}" <{self.email}>' if name else f"<{self.email}>"


class Overridable(ForeignInput, kw_only=True):
    """What a personalization may give in place of the request."""

    sender: NamedAddress | None = field(name="from", default=None)
    subject: Annotated[str, Meta(max_length=2000)] | None = None
    headers: Annotated[dict[str, Text], Meta(max_length=50)] | None = None
    custom_args: Annotated[dict[str, Scalar], Meta(max_length=50)] | None = None
    send_at: UnixTime | None = None


class Personalization(Overridable, kw_only=True):
    to: list[NamedAddress]
    cc: list[NamedAddress] | None = None
    bcc: list[NamedAddress] | None = None
    substitutions: Annotated[dict[str, Scalar], Meta(max_length=150)] | None = None
    dynamic_template_data: dict[str, Any] | None = None


class SendGridContent(ForeignInput):
    type: str
    value: Body


class SendGridAttachment(ForeignInput):
    content: str
    filename: str = ""
    type: str | None = None
    disposition: str | None = None
    content_id: str | None = None


class SendGridMail(Overridable, kw_only=True):
    personalizations: Annotated[list[Personalization], Meta(min_length=1, max_length=1000)]
    reply_to: NamedAddress | None = None
    reply_to_list: Annotated[list[NamedAddress], Meta(max_length=50)] | None = None
    content: Annotated[list[SendGridContent], Meta(max_length=10)] | None = None
    attachments: list[SendGridAttachment] | None = None
    template_id: str | None = None
    categories: Annotated[list[str], Meta(max_length=10)] | None = None
    mail_settings: dict[str, dict[str, Any]] | None = None
    tracking_settings: dict[str, dict[str, Any]] | None = None
    asm: Any = None
    batch_id: Any = None
    ip_pool_name: Any = None
    sections: Any = None


class _SharedParts(NamedTuple):
    text: CutText
    html: CutText
    has_body: bool
    attachments: list[Attachment]


@resource.route("POST /compat/sendgrid/v3/mail/send", "emails:send", 202, tied=True)
async def send_mail(call: Call, body: SendGridMail) -> JsonReply:
    """Send a message for each personalization, as SendGrid's clients do."""
    is_sandbox, count = _check_settings(body), len(body.personalizations)
    share, key = share_of(call.account, bulk=count > 1), call.idempotency_key
    cut = partial(_shared_parts, body)
    has_keys = any(each.substitutions for each in body.personalizations)
    shared = await (in_thread(share, cut) if has_keys else sending.translated(call, cut))
    fingerprint = key and (await sending.translated(call, lambda: Idempotency.of("", body)))[1]
    drafter, drafts, turns = sending.drafter_for(call, count), [], Turns(share)
    for index, each in enumerate(body.personalizations):
        try:
            request, own = _request(body, each), None
            if shared.has_body and not body.template_id:
                values = {k: "" if v is None else as_text(v) for k, v in _pairs(each.substitutions)}
                own = Substitution(shared.text, shared.html, request.subject, values)
                request.subject = None
            draft = await drafter.draft(
                request, 0, substitution=own, attachments=shared.attachments
            )
        except Refusal as refusal:
            is_own = (refusal.field or "").startswith(("to", "cc", "bcc", "subst", "variables"))
            raise (
                sending.within(f"personalizations.{index}", refusal) if is_own else refusal
            ) from None
        if fingerprint:
            draft = draft.with_idempotency(Idempotency(f"{key}/{index}", fingerprint))
        drafts.append(draft)
        await turns.give_way()
    if is_sandbox:
        for draft in drafts:
            await call.services.intake.check(call.caller, draft)
        return JsonReply(200, b"", media="text/plain")
    ids = await sending.accept(call, drafts)
    return JsonReply(202, b"", [("X-Message-Id", ids[0])], "text/plain")


def _pairs(given: dict[str, Scalar] | None) -> list[tuple[str, Scalar]]:
    return list((given or {}).items())


def _check_settings(mail: SendGridMail) -> bool:
    """Refuse what we cannot honour. Return whether the request is only to be checked."""
    for name in ("asm", "batch_id", "ip_pool_name", "sections"):
        if getattr(mail, name):
            raise not_offered(name)
    enabled = [
        f"{section}.{name[:80]}"
        for section in ("mail_settings", "tracking_settings")
        for name, setting in (getattr(mail, section) or {}).items()
        if setting.get("enable") or setting.get("enable_text")
    ]
    for name in enabled:
        if name != "mail_settings.sandbox_mode":
            raise not_offered(name)
    people = mail.personalizations
    if sum(len(p.to) + len(p.cc or ()) + len(p.bcc or ()) for p in people) > MAX_RECIPIENTS:
        raise invalid("personalizations", f"they may have {MAX_RECIPIENTS:,} recipients in all")
    shared = mail.headers, mail.custom_args, mail.reply_to_list
    if len(people) > 1 and len(people) * len(msgspec.json.encode(shared)) > MAX_SHARED_BYTES:
        raise invalid("headers", "with custom_args, they are too large for so many recipients")
    if mail.template_id and any(each.substitutions for each in people):
        raise not_offered("substitutions", "them in a template; use dynamic_template_data")
    if mail.template_id and any(part.value.strip() for part in mail.content or ()):
        raise invalid("content", "cannot be combined with template_id")
    return bool(enabled)


def _shared_parts(mail: SendGridMail) -> _SharedParts:
    bodies: dict[str, str] = {}
    for number, part in enumerate(mail.content or ()):
        kind = part.type.partition(";")[0].strip().lower()
        if kind not in ("text/plain", "text/html") or kind in bodies:
            raise not_offered(f"content.{number}.type", f"a further part of type {quoted(kind)}")
        bodies[kind] = part.value
    keys = dict.fromkeys(key for each in mail.personalizations for key in each.substitutions or ())
    files = [_attachment(*each) for each in enumerate(mail.attachments or ())]
    text, html = (CutText(bodies.get(kind), keys) for kind in ("text/plain", "text/html"))
    return _SharedParts(text, html, bool(bodies), check_attachments(files))


def _attachment(number: int, given: SendGridAttachment) -> AttachmentRequest:
    disposition = (given.disposition or "attachment").strip().lower()
    if disposition not in ("attachment", "inline"):
        raise invalid(f"attachments.{number}.disposition", "must be attachment or inline")
    return AttachmentRequest(
        given.filename or f"attachment{guess_extension(given.type or '') or ''}",
        given.content,
        given.type or media_types.of_extension(given.filename.rpartition(".")[2].lower()),
        "inline" if disposition == "inline" else "attachment",
        given.content_id,
    )


def _request(mail: SendGridMail, own: Personalization) -> SendRequest:
    if not (sender := own.sender or mail.sender):
        raise invalid("from", "is required")
    reply_to = [*filter(None, [mail.reply_to]), *(mail.reply_to_list or ())]
    arguments = _pairs(mail.custom_args) + _pairs(own.custom_args)
    return sending.send_request(
        (mail.headers or {}) | (own.headers or {}),
        **{"from": str(sender)},
        **{kind: list(map(str, getattr(own, kind) or ())) for kind in ("to", "cc", "bcc")},
        replyTo=list(map(str, reply_to)),
        subject=own.subject or mail.subject,
        tags=mail.categories,
        metadata={key: as_text(value) for key, value in arguments},
        scheduledAt=as_time(own.send_at or mail.send_at),
        template=mail.template_id or None,
        variables=own.dynamic_template_data,
    )
