"""Turning a draft into a ledger entry: render it once, then sign and encrypt each copy."""

from hashlib import sha256
from typing import NamedTuple
from uuid import UUID

import msgspec

from waybill_engine.accounts.cache import Caller, SendingDomain
from waybill_engine.intake.draft import Draft
from waybill_engine.intake.operator_headers import OperatorHeaders
from waybill_engine.mail import dkim
from waybill_engine.mail.pieces import stop_if_cancelled
from waybill_engine.mail.verp import MessageRef
from waybill_engine.record.commitments import commitments
from waybill_engine.routing.router import SIMULATOR
from waybill_engine.routing.sources import Pool
from waybill_engine.routing.unsigned_fields import UnsignedFields
from waybill_storage.accounts import streams
from waybill_storage.db.keyring import Keyring
from waybill_storage.ids import new_id, show_id, show_optional_time, time_of
from waybill_storage.ledger.chain import NewEvent, new_event
from waybill_storage.ledger.entries import Entry, NewGroup, NewMessage
from waybill_storage.messages import messages


class AuthorizedDraft(NamedTuple):
    """A draft whose domain and stream the caller may use."""

    draft: Draft
    domain: SendingDomain | None  # None for mail that is only forwarded
    pool: Pool = Pool()
    operator_headers: OperatorHeaders = OperatorHeaders()
    unsigned_fields: UnsignedFields | None = None
    prepaid: bool = False  # its account's limits have been charged for it
    keeps_suppressed: bool = False  # a suppressed recipient gets a message that is then rejected


class UnsignedCopy(NamedTuple):
    id: UUID
    header: bytes
    signatures: list[dkim.PendingSignature]

    def sign(self) -> bytes:
        """Return the DKIM-Signature fields."""
        return b"".join([each.completed(each.sign()) for each in self.signatures])


class UnsignedMessage(NamedTuple):
    """A rendered draft, with a copy for each recipient that waits to be signed."""

    authorized: AuthorizedDraft
    group_id: UUID
    header_id: str
    body: bytes
    copies: list[UnsignedCopy]


def render(keyring: Keyring, caller: Caller, authorized: AuthorizedDraft) -> UnsignedMessage:
    draft, domain, _, operator_headers, unsigned_fields, *_ = authorized
    signers = [signer for signer in (domain and domain.signer, operator_headers.signer) if signer]
    group_id, own_id = draft.ids or (new_id(), None)
    accepted_at = time_of(group_id)
    # The copies share their Message-ID, so that replies to all of them fall into one thread.
    header_id = f"{group_id.hex}@{draft.sender.domain}"
    shared_header, body, header_id = draft.render(draft.scheduled_at or accepted_at, header_id)
    body_hash = dkim.body_hash(body)
    copies: list[UnsignedCopy] = []
    for recipient in draft.recipients:
        if copies:
            stop_if_cancelled()
        reference = MessageRef(caller.account.number, id := own_id or new_id())
        header = recipient.own_fields + shared_header
        header = operator_headers.added_to(keyring, reference, draft.stream, header)
        timestamp = int(accepted_at.timestamp())
        unsigned = unsigned_fields.of(recipient.address.domain) if unsigned_fields else frozenset()
        signatures = [signer.prepare(header, body_hash, timestamp, unsigned) for signer in signers]
        copies.append(UnsignedCopy(id, header, signatures))
    return UnsignedMessage(authorized, group_id, header_id, body, copies)


def encrypt(
    keyring: Keyring, caller: Caller, unsigned: UnsignedMessage, signatures: list[bytes]
) -> Entry:
    (draft, domain, pool, *_), group_id, header_id, body, copies = unsigned
    account = caller.account.number
    rows: list[NewMessage] = []
    events, body_is_ascii = [], body.isascii()
    for recipient, copy, signature in zip(draft.recipients, copies, signatures, strict=True):
        if rows:
            stop_if_cancelled()
        id, address = copy.id, recipient.address
        header = signature + copy.header + b"\r\n"
        row = NewMessage(
            account=account,
            id=id,
            group_id=group_id,
            domain_id=domain.id if domain else None,
            key_id=caller.key.id if caller.key else None,
            replay_of=draft.replay_of,
            created_at=time_of(id),
            scheduled_at=draft.scheduled_at,
            stream=draft.stream,
            sender=str(draft.sender),
            recipient=str(address),
            address=address.key,
            subject=draft.subject,
            header_id=header_id,
            tags=draft.tags,
            metadata=msgspec.json.encode(draft.metadata).decode(),
            smtputf8=not (header.isascii() and address.local.isascii()),
            eight_bit=not (header.isascii() and body_is_ascii),
            sealed_header=messages.seal_header(keyring, id, header),
            size=len(header) + len(body),
            priority=0 if draft.stream == streams.DEFAULT else 1,
            route=SIMULATOR if caller.account.environment == "test" else address.domain,
            pool=pool.name,
            source=pool.source_for(id),
            expires_at=draft.expires_at,
        )
        rows.append(row)
        content_hash = sha256(header)
        content_hash.update(body)
        events += _events(caller, row, draft, content_hash.hexdigest())

    idempotency = draft.idempotency
    key, fingerprint = (
        (idempotency.stored_key, idempotency.fingerprint) if idempotency else (None, None)
    )
    sealed_body = messages.seal_body(keyring, group_id, body)
    prepaid, keeps_suppressed = unsigned.authorized.prepaid, unsigned.authorized.keeps_suppressed
    group = NewGroup(account, group_id, sealed_body, key, fingerprint, prepaid, keeps_suppressed)
    return Entry(events, groups=[group], messages=rows)


def _events(caller: Caller, row: NewMessage, draft: Draft, content_hash: str) -> list[NewEvent]:
    details = {"accepted": {**commitments(row, draft.metadata), "contentSha256": content_hash}}
    if row.expires_at:
        details["accepted"]["expiresAt"] = show_optional_time(row.expires_at)
    if used := draft.template:
        template = {"id": show_id("tpl", used.template.id), "slug": used.template.slug}
        details["accepted"]["template"] = template | {"version": used.version}
    if draft.repairs:
        details["accepted"]["repairs"] = list(draft.repairs)
    if row.scheduled_at:
        details["scheduled"] = {"scheduledAt": show_optional_time(row.scheduled_at)}
    return [
        new_event(caller.account_ref, type, detail, message=row.id, at=row.created_at, cause=row.id)
        for type, detail in details.items()
    ]
