"""The root keys, stored encrypted under the secret, and the keys that are derived from them."""

import hashlib
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from uuid import UUID

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC

from waybill_storage.db.connection import Statements
from waybill_storage.db.database import Database
from waybill_storage.db.errors import StorageError


class DecryptionFailed(Exception):
    """A ciphertext was altered, or belongs to another row."""


class Keyring:
    def __init__(self, roots: dict[int, bytes]) -> None:
        self._roots = {version: HMAC(root, SHA256()) for version, root in roots.items()}
        self.versions = sorted(roots)
        self.version = max(roots)

    def derive(self, version: int, purpose: bytes, subject: bytes = b"") -> bytes:
        if version not in self._roots:
            raise DecryptionFailed
        mac = self._roots[version].copy()
        mac.update(purpose + b"\0" + subject)
        return mac.finalize()

    def seal(self, purpose: bytes, id: UUID, plaintext: bytes) -> bytes:
        """Encrypt under a key that only this row has, so a ciphertext cannot be moved."""
        key = self.derive(self.version, purpose, id.bytes)
        return _encrypt(key, plaintext, prefix=bytes([self.version]))

    def open(self, purpose: bytes, id: UUID, sealed: bytes) -> bytes:
        key = self.derive(int.from_bytes(sealed[:1]), purpose, id.bytes)
        return _decrypt(key, memoryview(sealed)[1:])


def _encrypt(key: bytes, plaintext: bytes, prefix: bytes = b"") -> bytes:
    nonce = os.urandom(12)
    return prefix + nonce + AESGCM(key).encrypt(nonce, plaintext, None)


def _decrypt(key: bytes, sealed: bytes | memoryview) -> bytes:
    try:
        return AESGCM(key).decrypt(sealed[:12], sealed[12:], None)
    except (InvalidTag, ValueError):
        raise DecryptionFailed from None


def _wrapping_key(secret: str, salt: bytes) -> bytes:
    # The secret may be a phrase that somebody chose.
    return hashlib.scrypt(secret.encode(), salt=salt, n=2**14, r=8, p=1, dklen=32)


def _wrap(secret: str, root: bytes) -> tuple[bytes, bytes]:
    salt = os.urandom(16)
    return salt, _encrypt(_wrapping_key(secret, salt), root)


def _unwrap(secret: str, *wrappings: tuple[bytes | None, bytes | None]) -> bytes:
    for salt, wrapped in wrappings:
        if salt and wrapped:
            with suppress(DecryptionFailed):
                return _decrypt(_wrapping_key(secret, salt), wrapped)
    raise StorageError(
        "secret: it is not the one this database was set up with. Set `secret`, or restore "
        "the file `secret` in the data directory."
    )


async def _roots(database: Statements, secret: str) -> dict[int, bytes]:
    read = "select version, (salt, wrapped), (next_salt, next_wrapped) from keyring"
    rows = await database.fetch(read)
    if not rows:
        root = os.urandom(32)
        insert = "insert into keyring values (1, $1, $2) on conflict do nothing returning version"
        if await database.fetch(insert, *_wrap(secret, root)):
            return {1: root}
        rows = await database.fetch(read)  # another node was first
    return {version: _unwrap(secret, *wrappings) for version, *wrappings in rows}


async def has_keyring(database: Statements) -> bool:
    return bool(await database.fetch("select version from keyring limit 1"))


async def unlock(database: Statements, secret: str) -> Keyring:
    """Open the keyring, making its first key if this database has none."""
    return Keyring(await _roots(database, secret))


@asynccontextmanager
async def rewrapping(database: Database, old: str, new: str) -> AsyncIterator[None]:
    """Change the secret. Inside the block both secrets work, and after it only the new one."""
    async with database.transaction() as turn:
        await turn.fetch("select pg_advisory_xact_lock(hashtext('keyring'), 0)")
        for version, root in (await _roots(database, old)).items():
            # The old one is wrapped afresh, since an interrupted rotation may have left it second.
            await database.fetch(
                """
                update keyring set salt = $2, wrapped = $3, next_salt = $4, next_wrapped = $5
                where version = $1
                """,
                version,
                *_wrap(old, root),
                *_wrap(new, root),
            )
        yield
        await turn.fetch(
            """
            update keyring
            set salt = next_salt, wrapped = next_wrapped, next_salt = null, next_wrapped = null
            """
        )
