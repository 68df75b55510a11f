"""How a message and its waybill are shown."""

from base64 import b64encode
from collections.abc import Iterable
from itertools import chain
from typing import Annotated, Any, Self
from uuid import UUID, uuid5

from msgspec import UNSET, Meta, Raw, UnsetType, field, json

from waybill_api.http.resource import View
from waybill_engine.errors import invalid
from waybill_engine.mail import charsets, parse
from waybill_engine.mail.pasted import pasted_address
from waybill_engine.mail.pieces import PIECE_BYTES, joined, slices
from waybill_engine.proof.export import event_fields
from waybill_engine.record.explanation import (
    Explanation,
    MessageAction,
    actions_on,
    explanation_of,
    gist,
)
from waybill_engine.record.wait_reason import waiting_for
from waybill_engine.record.waybill import Waybill
from waybill_storage.ids import show_id, show_optional_id, show_optional_time, show_time
from waybill_storage.ledger.chain import AccountRef, read_detail
from waybill_storage.ledger.entries import Status
from waybill_storage.ledger.events import Event
from waybill_storage.messages.messages import Message


class MessageSummary(View, kw_only=True):
    id: str
    sender: str = field(name="from")
    to: str
    subject: str | None
    status: Status
    attempts: int
    smtp_code: int | None
    suppressed: bool
    stream: str
    tags: list[str]
    metadata: dict[str, str]
    group_id: str
    replay_of: str | None
    created_at: str
    updated_at: str
    scheduled_at: str | None
    expires_at: str | None


class AttachmentView(View):
    id: str
    filename: str
    content_type: str
    disposition: str
    cid: str | None
    size_bytes: int


class ContentView(View):
    text: str | None
    html: str | None
    reply_to: str | None
    headers: dict[str, str]
    attachments: list[AttachmentView]
    not_shown: list[str]
    raw: str | None = None
    raw_base64: str | UnsetType = UNSET


class SmtpView(View):
    code: int | None
    message: str


class QueueView(View):
    next_attempt_at: str
    waiting_for: str


class EventView(View):
    seq: int
    id: str
    message_id: str | None
    type: str
    at: str
    detail: dict[str, Any] | None
    detail_hash: str
    hash: str
    prev_hash: str
    summary: Annotated[str, Meta(description="The detail in one line, for people")]

    @classmethod
    def of(cls, event: Event) -> Self:
        fields = event_fields(event)
        fields["summary"] = gist(fields["detail"])
        return cls(*fields.values())


class MessageView(MessageSummary, kw_only=True):
    account_id: str
    template: Annotated[dict[str, Any], Meta(description="Its `id`, `slug` and `version`")] | None
    explanation: Explanation
    actions: Annotated[list[MessageAction], Meta(description="Those that make sense now")]
    replays: list[str]
    suppression: Annotated[str, Meta(description="Why the recipient is suppressed now")] | None
    smtp: SmtpView | None
    queue: QueueView | None
    content: ContentView | None
    content_withheld: bool
    waybill: list[EventView]
    record_intact: bool
    record_problem: str | None


def _summary_fields(message: Message) -> dict[str, Any]:
    return {
        "id": show_id("msg", message.id),
        "sender": message.sender,
        "to": message.recipient,
        "subject": message.subject,
        "status": message.status,
        "attempts": message.attempts,
        "smtp_code": message.smtp_code,
        "suppressed": message.suppressed,
        "stream": message.stream,
        "tags": message.tags,
        "metadata": message.metadata,
        "group_id": show_id("grp", message.group_id),
        "replay_of": show_optional_id("msg", message.replay_of),
        "created_at": show_time(message.created_at),
        "updated_at": show_time(message.updated_at),
        "scheduled_at": show_optional_time(message.scheduled_at),
        "expires_at": show_optional_time(message.expires_at),
    }


def summary(message: Message) -> MessageSummary:
    return MessageSummary(**_summary_fields(message))


def message_view(waybill: Waybill, account_ref: AccountRef, with_content: bool) -> MessageView:
    record = waybill.record
    message, events, waiting = record.message, record.events, record.waiting
    last = waybill.state.last_outcome
    return MessageView(
        **_summary_fields(message),
        account_id=account_ref.id,
        template=next((read_detail(event.detail) or {} for event in events), {}).get("template"),
        explanation=explanation_of(waybill),
        actions=actions_on(waybill),
        replays=[show_id("msg", id) for id in record.replays],
        suppression=record.suppression,
        smtp=SmtpView(last.get("code"), last.get("response") or last.get("error", ""))
        if last
        else None,
        queue=QueueView(show_time(waiting.due_at), waiting_for(waybill)) if waiting else None,
        content=_content(message.id, waybill.raw) if waybill.raw and with_content else None,
        content_withheld=waybill.raw is not None and not with_content,
        waybill=[EventView.of(event) for event in events],
        record_intact=waybill.problem is None,
        record_problem=waybill.problem,
    )


def address_parameter(name: str, text: str) -> str:
    try:
        return pasted_address(text).key
    except ValueError as error:
        raise invalid(name, f"is not an address: {error}") from None


def attachment_id(message: UUID, position: int) -> str:
    return str(uuid5(UUID(bytes=message.bytes), str(position)))


def _content(message: UUID, raw: bytes) -> ContentView:
    text, html, reply_to, headers, files, not_shown = parse.parse_message(raw)
    attachments = [
        AttachmentView(
            id=attachment_id(message, file.position),
            filename=file.filename,
            content_type=file.content_type,
            disposition="inline" if file.inline else "attachment",
            cid=file.cid,
            size_bytes=len(file.content),
        )
        for file in files
    ]
    text, html = text and _json_string(_sliced(text)), html and _json_string(_sliced(html))
    content = ContentView(text, html, reply_to, headers, attachments, not_shown)
    try:
        content.raw = _json_string(charsets.in_pieces(raw, "utf-8", "strict"))
    except UnicodeDecodeError:
        content.raw_base64 = _json_string(b64encode(each).decode() for each in slices(raw, 3 << 14))
    return content


def _sliced(text: str) -> Iterable[str]:
    return (text[start : start + PIECE_BYTES] for start in range(0, len(text), PIECE_BYTES))


def _json_string(texts: Iterable[str]) -> Any:
    """Return a string that is already JSON. Escaping a large one whole would stop the loop."""
    return Raw(joined(chain([b'"'], (json.encode(text)[1:-1] for text in texts), [b'"'])))
