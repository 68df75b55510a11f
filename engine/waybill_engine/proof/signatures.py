"""What is signed, and how. docs/proof.md is the specification."""

import json
from collections.abc import Mapping
from datetime import datetime
from hashlib import sha256
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from waybill_storage.db.connection import Statements
from waybill_storage.db.keyring import DecryptionFailed, Keyring
from waybill_storage.ids import new_id, now, show_time
from waybill_storage.ledger import signing_keys
from waybill_storage.ledger.chain import canonical
from waybill_storage.ledger.checkpoints import Checkpoint
from waybill_storage.ledger.signing_keys import StoredSigningKey

FORMAT = 1

# A JSON object whose `signature` covers all its other keys. A checkpoint is one with no `type`.
Statement = dict[str, Any]


def key_id(public_key: bytes) -> str:
    return sha256(public_key).hexdigest()[:16]


def is_signed(statement: Mapping[str, Any], public_keys: Mapping[str, str]) -> bool:
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(public_keys[statement["keyId"]]))
        signed = {name: value for name, value in statement.items() if name != "signature"}
        if (signature := bytes.fromhex(statement["signature"])).hex() != statement["signature"]:
            return False  # there is one way to write it
        key.verify(signature, canonical(signed))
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
    """The first key derives from the keyring, and later ones are sealed by it.

    So the database alone cannot sign.
    """

    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self.public_keys: dict[str, str] = {}
        self.vouchers: list[Statement] = []
        for version in keyring.versions:
            self._use(keyring.derive(version, b"checkpoint"))

    def _use(self, seed: bytes) -> None:
        self._key = Ed25519PrivateKey.from_private_bytes(seed)
        public = self._key.public_key().public_bytes_raw()
        self._key_id, self.public_key = key_id(public), public.hex()
        self.public_keys[self._key_id] = self.public_key

    async def refresh(self, database: Statements) -> None:
        """Take up the keys that were added since. A row that we did not write ends the list."""
        for stored in await signing_keys.every(database):
            if stored.generation == len(self.vouchers) + 1:
                try:
                    seed = self._keyring.open(b"signing", stored.id, stored.sealed_key)
                    voucher = json.loads(stored.voucher)
                    public = Ed25519PrivateKey.from_private_bytes(seed).public_key()
                    named = voucher["keyId"], voucher["publicKey"]
                except (DecryptionFailed, ValueError, LookupError, TypeError):
                    return
                is_next = named == (self._key_id, public.public_bytes_raw().hex())
                if not (is_next and self.made(voucher, None, "key.rotated")):
                    return
                self.vouchers.append(voucher)
                self._use(seed)

    async def rotate(self, database: Statements) -> bool:
        """Make a new key, for which the present one vouches. Return False if another came first."""
        await self.refresh(database)
        key, id = Ed25519PrivateKey.generate(), new_id()
        public = key.public_key().public_bytes_raw().hex()
        voucher = json.dumps(self.sign(None, type="key.rotated", publicKey=public))
        sealed = self._keyring.seal(b"signing", id, key.private_bytes_raw())
        await signing_keys.add(
            database, StoredSigningKey(len(self.vouchers) + 1, id, sealed, voucher)
        )
        await self.refresh(database)
        return self.public_key == public

    @property
    def earlier(self) -> dict[str, list[str]]:
        """What a closing statement adds, so that the newest key verifies older checkpoints."""
        return {"earlierKeys": list(self.public_keys)[:-1]} if self.vouchers else {}

    def sign(self, account: str | None, **facts: object) -> Statement:
        at = show_time(now())
        statement = {"format": FORMAT, "account": account, "at": at, "keyId": self._key_id, **facts}
        return {**statement, "signature": self._key.sign(canonical(statement)).hex()}

    def checkpoint(self, account: str, seq: int, hash: bytes) -> Checkpoint:
        return as_checkpoint(self.sign(account, seq=seq, hash=hash.hex()))

    def made(self, statement: object, account: str | None, type: str | None = None) -> bool:
        """Return whether one of our keys signed this statement, for this account and type."""
        return (
            isinstance(statement, dict)
            and (statement.get("account"), statement.get("type")) == (account, type)
            and is_signed(statement, self.public_keys)
        )
