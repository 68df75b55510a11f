"""The hash chain, format 1, without I/O. docs/proof.md is its specification."""

import os
from contextvars import ContextVar
from datetime import datetime
from hashlib import sha256
from typing import Any, NamedTuple
from uuid import UUID

import msgspec

from waybill_storage.ids import new_id, now, show_id, show_time

GENESIS = bytes(32)

Detail = dict[str, Any]

# This equals RFC 8785 for what a detail may hold: ASCII keys, no floats, integers within 2⁵³.
canonical = msgspec.json.Encoder(order="sorted", enc_hook=str).encode


# Set for the length of an operator's request, so that every event which it causes names them.
acting_operator: ContextVar[str | None] = ContextVar("acting_operator", default=None)


class AccountRef(NamedTuple):
    """An account's two identifiers: the number in its rows, and the id in its chain."""

    number: int
    id: str


class NewEvent(NamedTuple):
    """An event with its digest, waiting for PostgreSQL to give it a `seq` and a hash."""

    id: UUID
    account: int
    message: UUID | None
    type: str
    at: datetime
    detail: str
    detail_hash: bytes
    digest: bytes
    cause: UUID | None  # the event is dropped if the ledger refuses the row with this id


def new_event(
    account_ref: AccountRef,
    type: str,
    detail: Detail,
    *,
    message: UUID | None = None,
    at: datetime | None = None,
    cause: UUID | None = None,
) -> NewEvent:
    id, at = new_id(), at or now()
    if operator := acting_operator.get():
        detail = {**detail, "operatorId": operator}
    # Without the salt, an erased address could be confirmed by hashing guesses.
    text = canonical({**detail, "salt": os.urandom(16).hex()})
    detail_hash = sha256(text).digest()
    event_digest = digest(
        account=account_ref.id,
        at=show_time(at),
        detail_hash=detail_hash.hex(),
        id=show_id("evt", id),
        message=show_id("msg", message) if message else None,
        type=type,
    )
    return NewEvent(
        id, account_ref.number, message, type, at, text.decode(), detail_hash, event_digest, cause
    )


def read_detail(text: str | None) -> Detail | None:
    """Parse an event's detail. Return None if it was erased, or is no longer a JSON object."""
    try:
        return msgspec.json.decode(text or "", type=Detail)
    except (msgspec.DecodeError, RecursionError):
        return None


def digest(
    *, account: str, at: str, detail_hash: str, id: str, message: str | None, type: str
) -> bytes:
    fields = {
        "account": account,
        "at": at,
        "detailHash": detail_hash,
        "id": id,
        "message": message,
        "type": type,
    }
    return sha256(canonical(fields)).digest()


def link(prev_hash: bytes, seq: int, digest: bytes) -> bytes:
    return sha256(prev_hash + seq.to_bytes(8, signed=True) + digest).digest()
