"""The JSON body of a send request. These types also define its schema."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

MAX_RECIPIENTS = 50
MAX_ATTACHMENTS = 10
MAX_ATTACHMENT_BYTES = 10 << 20
MAX_BODY_LENGTH = 5 << 20

MailboxList = Annotated[str, Meta(max_length=20_000)]
Mailboxes = MailboxList | Annotated[list[MailboxList], Meta(max_length=1000)]
Body = Annotated[str, Meta(max_length=MAX_BODY_LENGTH)]
HeaderValue = Annotated[str, Meta(max_length=8000)]
Tag = Annotated[str, Meta(min_length=1, max_length=128)]
Tags = Annotated[list[Tag], Meta(max_length=10)]
IdempotencyKey = Annotated[str, Meta(min_length=1, max_length=256)]
VersionNumber = Annotated[int, Meta(ge=1, le=1_000_000_000)]
Metadata = dict[str, Annotated[str, Meta(max_length=1000)]]


class AttachmentRequest(Struct, rename="camel", forbid_unknown_fields=True):
    filename: str
    content: Annotated[str, Meta(description="The file, in base64")]
    content_type: str | None = None
    disposition: Literal["attachment", "inline"] | None = None
    cid: str | None = None


class SendRequest(
    Struct, kw_only=True, rename="camel", forbid_unknown_fields=True, omit_defaults=True
):
    sender: str = field(name="from")
    to: Mailboxes
    cc: Mailboxes | None = None
    bcc: Mailboxes | None = None
    reply_to: Mailboxes | None = None
    subject: Annotated[str, Meta(max_length=2000)] | None = None
    text: Body | None = None
    html: Body | None = None
    attachments: list[AttachmentRequest] | None = None
    headers: Annotated[dict[str, HeaderValue], Meta(max_length=50)] | None = None
    list_unsubscribe: HeaderValue | None = None
    one_click: Annotated[bool, Meta(description="False if its https: link takes no POST")] = True
    stream: Annotated[str, Meta(max_length=64)] | None = None
    tags: Tags | None = None
    metadata: Annotated[Metadata, Meta(max_length=50)] | None = None
    idempotency_key: IdempotencyKey | None = None
    scheduled_at: Annotated[str, Meta(max_length=64, description="ISO 8601")] | None = None
    expires_at: (
        Annotated[str, Meta(max_length=64, description="ISO 8601, or a duration like `15m`")] | None
    ) = None
    template: Annotated[str, Meta(max_length=255, description="A slug or an id")] | None = None
    template_version: VersionNumber | None = None
    variables: dict[str, Any] | None = None
