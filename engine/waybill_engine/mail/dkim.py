"""DKIM signatures (RFC 6376): RSA-2048 and SHA-256, relaxed on both header and body."""

import re
from base64 import b64encode
from hashlib import sha256
from typing import NamedTuple

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from waybill_engine.mail.headers import split_fields
from waybill_engine.mail.pieces import pieces

# These are listed once more than they occur, so that nobody can add another (§8.15).
_OVERSIGNED = b"""
    from to cc reply-to subject date message-id mime-version content-type
    content-transfer-encoding list-unsubscribe list-unsubscribe-post
""".split()
_SIGNED = frozenset(
    [*_OVERSIGNED, *b"sender in-reply-to references list-id feedback-id x-waybill-ref".split()]
)
_SPACES = re.compile(rb"  +")
_PADDING, _HASH = padding.PKCS1v15(), hashes.SHA256()


class PendingSignature(NamedTuple):
    """A signature that lacks only its RSA operation, which needs no interpreter lock."""

    key: rsa.RSAPrivateKey
    field: bytes  # up to and including `b=`
    covered: bytes

    def sign(self) -> bytes:
        return self.key.sign(self.covered, _PADDING, _HASH)

    def completed(self, signature: bytes) -> bytes:
        value = b64encode(signature)
        folded = b"\r\n\t".join([value[n : n + 72] for n in range(0, len(value), 72)])
        return self.field + folded + b"\r\n"


class Signer(NamedTuple):
    domain: str
    selector: str
    key: rsa.RSAPrivateKey

    def prepare(
        self, header: bytes, body_hash: str, timestamp: int, omit: frozenset[bytes] = frozenset()
    ) -> PendingSignature:
        """Begin the DKIM-Signature field to put in front of `header`."""
        # Repeated fields are signed from the bottom up (§5.4.2).
        signed = _SIGNED - omit if omit else _SIGNED
        fields = [field for field in reversed(split_fields(header)) if field[0] in signed]
        names = [name for name, _ in fields] + [name for name in _OVERSIGNED if name in signed]
        listed = b":\r\n\t".join(b":".join(names[n : n + 4]) for n in range(0, len(names), 4))
        unsigned = (
            "DKIM-Signature: v=1; a=rsa-sha256; c=relaxed/relaxed;\r\n"
            f"\td={self.domain}; s={self.selector}; t={timestamp};\r\n"
            f"\tbh={body_hash};\r\n\th={listed.decode()};\r\n\tb="
        ).encode()
        fields.append((b"dkim-signature", unsigned))
        covered = b"\r\n".join([name + b":" + relaxed_value(field) for name, field in fields])
        return PendingSignature(self.key, unsigned, covered)


def _squeezed(data: bytes) -> bytes:
    data = data.replace(b"\t", b" ")
    return _SPACES.sub(b" ", data) if b"  " in data else data


def relaxed_value(field: bytes) -> bytes:
    """Return a field's value in relaxed canonical form (§3.4.2)."""
    return _squeezed(field.partition(b":")[2].replace(b"\r\n", b"")).strip(b" ")


def body_hash(body: bytes) -> str:
    """The hash of a body whose lines fit SMTP and end in CRLF, canonicalised as in §3.4.4."""
    digest, is_empty = sha256(), True
    line_ends: list[int] = []  # runs of CRLF, which count only if some text follows
    for piece in pieces(body):
        relaxed = _squeezed(piece).replace(b" \r\n", b"\r\n")
        if text := relaxed.rstrip(b"\r\n"):
            for count in line_ends:
                digest.update(b"\r\n" * count)
            digest.update(text)
            line_ends, is_empty = [], False
        line_ends.append((len(relaxed) - len(text)) // 2)
    digest.update(b"" if is_empty else b"\r\n")
    return b64encode(digest.digest()).decode()


def new_key() -> rsa.RSAPrivateKey:
    return rsa.generate_private_key(65537, 2048)


def dump_key(key: rsa.RSAPrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.DER, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def load_key(der: bytes) -> rsa.RSAPrivateKey:
    # We made it and AES-GCM vouches for it, so the slow primality check has nothing to find.
    key = serialization.load_der_private_key(der, None, unsafe_skip_rsa_key_validation=True)
    assert isinstance(key, rsa.RSAPrivateKey)
    return key


def public_key_text(key: rsa.RSAPrivateKey) -> str:
    """Return the `p=` value of the DNS record."""
    der = key.public_key().public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    return b64encode(der).decode()
