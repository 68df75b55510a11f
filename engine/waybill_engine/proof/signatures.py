"""What is signed, and how. docs/proof.md is the specification."""

from collections.abc import Mapping
from datetime import datetime
from hashlib import sha256
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from waybill_storage.db.keyring import Keyring
from waybill_storage.ids import now, show_time
from waybill_storage.ledger.chain import canonical
from waybill_storage.ledger.checkpoints import Checkpoint

FORMAT = 1

# A JSON object whose `signature` covers all its other keys. A checkpoint is one with no `type`.
Statement = dict[str, Any]


def key_id(public_key: bytes) -> str:
    return sha256(public_key).hexdigest()[:16]


def is_signed(statement: Mapping[str, Any], public_keys: Mapping[str, str]) -> bool:
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_keys[statement["keyId"]]))
        signed = {name: value for name, value in statement.items() if name != "signature"}
        key.verify(bytes.fromhex(statement["signature"]), canonical(signed))
    except (InvalidSignature, KeyError, TypeError, ValueError):
        return False
    return True


def checkpoint_json(account: str, checkpoint: Checkpoint) -> Statement:
    return {
        "format": FORMAT,
        "account": account,
        "seq": checkpoint.seq,
        "hash": checkpoint.hash.hex(),
        "at": show_time(checkpoint.at),
        "keyId": checkpoint.key_id,
        "signature": checkpoint.signature.hex(),
    }


def as_checkpoint(statement: Statement) -> Checkpoint:
    return Checkpoint(
        statement["seq"],
        bytes.fromhex(statement["hash"]),
        datetime.fromisoformat(statement["at"]),
        statement["keyId"],
        bytes.fromhex(statement["signature"]),
    )


class SigningKeys:
    """The signing keys. They derive from the keyring, so the database alone cannot sign."""

    def __init__(self, keyring: Keyring) -> None:
        keys = [
            Ed25519PrivateKey.from_private_bytes(keyring.derive(version, b"checkpoint"))
            for version in keyring.versions
        ]
        publics = [key.public_key().public_bytes_raw() for key in keys]
        self.public_keys = {key_id(public): public.hex() for public in publics}
        self.public_key = publics[-1].hex()
        self._key, self._key_id = keys[-1], key_id(publics[-1])

    def sign(self, account: str, **facts: object) -> Statement:
        at = show_time(now())
        statement = {"format": FORMAT, "account": account, "at": at, "keyId": self._key_id, **facts}
        return {**statement, "signature": self._key.sign(canonical(statement)).hex()}

    def checkpoint(self, account: str, seq: int, hash: bytes) -> Checkpoint:
        return as_checkpoint(self.sign(account, seq=seq, hash=hash.hex()))

    def made(self, statement: object, account: str, type: str | None = None) -> bool:
        """Return whether one of our keys signed this statement, for this account and type."""
        return (
            isinstance(statement, dict)
            and (statement.get("account"), statement.get("type")) == (account, type)
            and is_signed(statement, self.public_keys)
        )
