"""From a send request to a draft: every check that needs no database."""

import re
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import Literal

from waybill_engine.config.units import parse_time
from waybill_engine.errors import ErrorType, Refusal, invalid, quoted
from waybill_engine.intake.attachments import check_attachments
from waybill_engine.intake.draft import COPY_BYTES, Draft, Idempotency, Recipient, Rendered
from waybill_engine.intake.expiry import parse_expiry
from waybill_engine.intake.personalise import PersonalContent, encoded_size
from waybill_engine.intake.request import MAX_RECIPIENTS, SendRequest
from waybill_engine.mail import headers, mime, unsubscribe
from waybill_engine.mail.addresses import Address
from waybill_engine.mail.encode_field import encode_field
from waybill_engine.mail.mailboxes import Mailbox, parse_author, parse_mailbox, split_mailboxes
from waybill_engine.mail.mime import Attachment
from waybill_engine.mail.parse import is_reserved
from waybill_engine.mail.pieces import stop_if_cancelled
from waybill_storage.accounts import streams
from waybill_storage.ids import now

MAX_SCHEDULE_AHEAD = timedelta(days=90)
CUSTOM_HEADER_BYTES = 32 << 10
QUICK_HEADER_LENGTH = 1500

_FIELD_NAME = re.compile(r"[!-9;-~]{1,76}")
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")

RecipientKind = Literal["to", "cc", "bcc"]


def is_quick(request: SendRequest) -> bool:
    """Tell whether a request of moderate size is checked within a few milliseconds.

    A character of an address or a header field can cost a thousand times more than one of content.
    """
    texts = [request.sender, request.list_unsubscribe or "", *(request.headers or {}).values()]
    for given in (request.to, request.cc, request.bcc, request.reply_to):
        texts += [given] if isinstance(given, str) else given or ()
    return len(texts) + sum(map(len, texts)) <= QUICK_HEADER_LENGTH


def draft_from_json(
    request: SendRequest,
    to_may_be_bcc: bool = False,
    content: PersonalContent | None = None,
    attachments: list[Attachment] | None = None,
) -> Draft:
    """Check a request and return its draft.

    `to_may_be_bcc` is for a client that fills an empty `to` with the first of its Bcc recipients.
    Where it may have done so, each copy's To field shows only its own recipient.
    `content`, and `attachments` that are checked already, take the place of the request's own.
    """
    if (
        request.text is None
        and request.html is None
        and not (content or attachments or request.attachments)
    ):
        raise invalid("text", "a message needs text, html or an attachment")
    sender = _mailbox("from", request.sender, parse_author)
    lists = _recipients(request)
    private_to = to_may_be_bcc and len(lists["to"]) == 1 and bool(request.bcc)
    files = attachments or check_attachments(request.attachments or [])
    subject = request.subject or (content.subject if content else request.subject)

    fields = [headers.mailboxes("From", [sender])]
    if not private_to:
        fields.append(headers.mailboxes("To", lists["to"]))
    if lists["cc"]:
        fields.append(headers.mailboxes("Cc", lists["cc"]))
    if reply_to := _mailboxes("replyTo", request.reply_to):
        fields.append(headers.mailboxes("Reply-To", reply_to))
    if subject:
        if "\r" in subject or "\n" in subject:
            raise invalid("subject", "must not hold a line break")
        fields.append(headers.unstructured("Subject", subject))
    if request.list_unsubscribe:
        fields.append(_unsubscribe_fields(request.list_unsubscribe, request.one_click))
    custom = [_custom_field(name, value) for name, value in (request.headers or {}).items()]
    if sum(map(len, custom)) > CUSTOM_HEADER_BYTES:
        raise invalid("headers", f"together they must fit in {CUSTOM_HEADER_BYTES} bytes")
    fields += custom
    metadata = check_metadata(request.metadata or {})
    size = content.size if content else encoded_size(request.text) + encoded_size(request.html)
    size += sum(len(file.content) * 4 // 3 for file in files)
    each_copy = COPY_BYTES + sum(map(len, fields)) + 2 * sum(map(len, metadata.values()))

    bodies = request.text, request.html  # so that the draft does not keep the whole request

    def render(date: datetime, header_id: str) -> Rendered:
        part = mime.compose(*(content.bodies() if content else bodies), files)
        stamp = headers.stamp(date, header_id)
        header = "".join([stamp, *fields, "MIME-Version: 1.0\r\n", part.fields])
        return Rendered(header.encode(), part.body, header_id)

    return Draft(
        sender=sender.address,
        recipients=[
            Recipient(
                box.address, kind, headers.mailboxes("To", [box]).encode() if private_to else b""
            )
            for kind, boxes in lists.items()
            for box in boxes
        ],
        subject=subject,
        render=render,
        size=size + each_copy * sum(map(len, lists.values())),
        stream=(request.stream or "").strip().lower() or streams.DEFAULT,
        tags=check_tags(request.tags or []),
        metadata=metadata,
        scheduled_at=(scheduled_at := check_schedule(request.scheduled_at)),
        expires_at=parse_expiry("expiresAt", request.expires_at, scheduled_at),
        idempotency=_idempotency(request),
    )


def check_tags(tags: list[str]) -> list[str]:
    for number, tag in enumerate(tags):
        if not tag.strip() or not tag.isprintable():
            raise invalid(f"tags.{number}", "must be printable and not blank")
    return list(dict.fromkeys(tag.strip() for tag in tags))


def _mailbox(path: str, text: str, parse: Callable[[str], Mailbox] = parse_mailbox) -> Mailbox:
    try:
        return parse(text)
    except ValueError as error:
        problem = f"{quoted(text)} is not an address: {error}"
        raise Refusal(ErrorType.INVALID_ADDRESS, problem, field=path) from None


def _mailboxes(name: str, given: str | list[str] | None) -> list[Mailbox]:
    entries = (
        {name: given}
        if isinstance(given, str)
        else {f"{name}.{number}": text for number, text in enumerate(given or ())}
    )
    boxes = []
    for path, text in entries.items():
        if len(entries) > 1:
            stop_if_cancelled()
        for piece in split_mailboxes(text):
            if piece.strip():
                boxes.append(_mailbox(path, piece))
            if len(boxes) > 10 * MAX_RECIPIENTS:
                raise _too_many(name)
    return boxes


def envelope_of(lists: Iterable[str]) -> list[Address]:
    """Return the distinct addresses in some lists of mailboxes."""
    found = {box.address.key: box.address for box in _mailboxes("to", list(lists))}
    if len(found) > 2 * MAX_RECIPIENTS:
        problem = f"a raw message may have {2 * MAX_RECIPIENTS} recipients"
        raise Refusal(ErrorType.FANOUT_TOO_LARGE, problem, field="to")
    if not found:
        raise invalid("to", "needs at least one address, unless the message has To, Cc or Bcc")
    return list(found.values())


def _recipients(request: SendRequest) -> dict[RecipientKind, list[Mailbox]]:
    """Return the recipients by kind. A repeated address gets one copy, under its first kind."""
    given: dict[RecipientKind, str | list[str] | None] = {
        "to": request.to,
        "cc": request.cc,
        "bcc": request.bcc,
    }
    lists: dict[RecipientKind, list[Mailbox]] = {kind: [] for kind in given}
    seen = set()
    for kind, value in given.items():
        for box in _mailboxes(kind, value) if value else ():
            if (key := box.address.key) not in seen:
                seen.add(key)
                lists[kind].append(box)
        if len(seen) > MAX_RECIPIENTS:
            raise _too_many(kind)
    if not lists["to"]:
        raise invalid("to", "needs at least one address")
    return lists


def _too_many(name: str) -> Refusal:
    problem = f"a send may have {MAX_RECIPIENTS} recipients in to, cc and bcc together"
    return Refusal(ErrorType.FANOUT_TOO_LARGE, problem, field=name)


def _custom_field(name: str, value: str) -> str:
    path = f"headers.{name[:80]}"
    if not _FIELD_NAME.fullmatch(name):
        raise invalid(path, "a header's name is up to 76 ASCII characters, without space or colon")
    if is_reserved(name) or name.lower().startswith(("content-id", "resent-")):
        raise invalid(path, "Waybill writes this header itself, so it cannot be set")
    if _CONTROL.search(value):
        raise invalid(path, "must not hold a line break or another control character")
    if not value.isascii():
        value = value.strip() or value
        field = encode_field(name, value)
        # An international address in an optional field must not make the message need SMTPUTF8.
        return field if field.isascii() else headers.unstructured(name, value)
    if not headers.fits_literally(value := value.strip()):
        raise invalid(path, f"has a word of more than {headers.MAX_WORD_LENGTH} characters")
    return headers.literal(name, value)


def _unsubscribe_fields(value: str, one_click: bool) -> str:
    """Return the List-Unsubscribe fields. The value may be in RFC 2369 syntax, or bare URIs."""
    uris = unsubscribe.uris_in(value)
    if _CONTROL.search(value) or not all(map(unsubscribe.URI.fullmatch, uris)):
        raise invalid("listUnsubscribe", "must be https: or mailto: URIs of up to 880 characters")
    has_https = any(uri.lower().startswith("https:") for uri in uris)
    return unsubscribe.fields(uris, one_click=one_click and has_https)  # RFC 8058 §3.1


def check_metadata(metadata: dict[str, str]) -> dict[str, str]:
    # The chain's canonical form needs ASCII keys, and the log's filter is key:value.
    for key in metadata:
        if not (0 < len(key) <= 64 and key.isascii() and key.isprintable()) or ":" in key:
            raise invalid(
                f"metadata.{key[:80]}", "a key is 1 to 64 ASCII characters, without colon"
            )
    return metadata


def check_schedule(text: str | None) -> datetime | None:
    """Return the time to send at, or None for now.

    A time in the past means now, so that a delayed or repeated request still works.
    """
    if not text:
        return None
    try:
        moment = parse_time(text)
    except ValueError as error:
        raise invalid("scheduledAt", str(error)) from None
    if moment > now() + MAX_SCHEDULE_AHEAD:
        problem = f"is more than {MAX_SCHEDULE_AHEAD.days} days ahead"
        raise Refusal(ErrorType.SCHEDULE_TOO_FAR, problem, field="scheduledAt")
    moment = moment.replace(microsecond=moment.microsecond // 1000 * 1000)
    return moment if moment > now() else None


def _idempotency(request: SendRequest) -> Idempotency | None:
    if request.idempotency_key is None:
        return None
    return Idempotency.of(request.idempotency_key, request)
