"""The signed token that ties returned mail to the message that caused it."""

import hmac
from base64 import b32decode, b32encode
from typing import NamedTuple
from uuid import UUID

from waybill_storage.db.keyring import DecryptionFailed, Keyring

LENGTH = 50
UNSUBSCRIBE = b"unsubscribe"  # a purpose of its own: relays see the other token in envelopes


class MessageRef(NamedTuple):
    account: int
    message: UUID


def make_token(keyring: Keyring, reference: MessageRef, purpose: bytes = b"token") -> str:
    """Return a message's token.

    It is lower-case base32, so that it fits a local part and survives being lower-cased.
    """
    claim = bytes([keyring.version]) + reference.account.to_bytes(4) + reference.message.bytes
    mac = keyring.derive(keyring.version, purpose, claim)[:10]
    return b32encode(claim + mac)[:LENGTH].decode().lower()


def read_token(keyring: Keyring, token: str, purpose: bytes = b"token") -> MessageRef | None:
    try:
        data = b32decode(token + "======", casefold=True)
        claim, mac = data[:21], data[21:]
        expected = keyring.derive(int.from_bytes(claim[:1]), purpose, claim)[:10]
    except (ValueError, DecryptionFailed):
        return None
    if not hmac.compare_digest(mac, expected):
        return None
    return MessageRef(int.from_bytes(claim[1:5]), UUID(bytes=claim[5:]))
