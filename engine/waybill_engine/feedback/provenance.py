"""Where a report came from. Anybody who has seen a return path can send one."""

import re
from base64 import b64decode, b64encode
from collections.abc import Collection
from functools import partial
from hashlib import sha256
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_der_public_key

from waybill_engine.concurrency.workers import STRANGERS, in_thread
from waybill_engine.deliverability.tag_list import parse_tags
from waybill_engine.mail import dkim, headers
from waybill_engine.mail.mailboxes import parse_mailbox
from waybill_engine.net.resolver import Resolver
from waybill_storage.ledger.chain import Detail

MAX_SIGNATURES = 3
MAX_HEADER_BYTES = 64 << 10

# A provider signs its users' mail too, so only these speak for it.
_ROLES = ("mailer-daemon", "postmaster", "abuse")
_NAME = re.compile(r"[a-z0-9_.-]{1,200}")
_SIGNATURE_VALUE = re.compile(rb"(;\s{0,9}b\s{0,9}=)[^;]*")


class Provenance(NamedTuple):
    peer: str
    sha256: str
    dkim: str = "none"  # or pass, fail or temperror (RFC 8601 §2.7.1)
    signers: tuple[str, ...] = ()
    author: str = ""

    def detail(self, recipient: str, trusted: Collection[str]) -> Detail:
        """It is authenticated if a trusted reporter or the recipient's own server signed it."""
        local, _, domain = self.author.rpartition("@")
        own = recipient.rpartition("@")[2]
        vouching = [
            signer
            for signer in self.signers
            if signer in trusted or (signer == own == domain and local in _ROLES)
        ]
        return {
            "peer": self.peer,
            "reportSha256": self.sha256,
            "dkim": self.dkim,
            "signedBy": next(iter([*vouching, *self.signers]), None),
            "authenticated": bool(vouching),
        }


async def provenance_of(resolver: Resolver, raw: bytes, peer: str) -> Provenance:
    digest = await in_thread(STRANGERS, lambda: sha256(raw).hexdigest())
    if not (end := raw.find(b"\r\n\r\n", 0, MAX_HEADER_BYTES)) > 0:
        return Provenance(peer, digest)
    fields, result, signers = headers.split_fields(raw[:end]), "none", []
    for signature in [field for name, field in fields if name == b"dkim-signature"][
        :MAX_SIGNATURES
    ]:
        result = "fail" if result == "none" else result
        try:
            tags = parse_tags(signature.partition(b":")[2].decode("ascii"))
            name = f"{tags['s']}._domainkey.{tags['d']}".lower()
            if not _NAME.fullmatch(name):
                continue
            if (answer := await resolver.lookup(name, "TXT")).failure:
                result = "temperror"
                continue
            check = partial(_verify, fields, signature, tags, answer.texts[0], raw, end + 4)
            await in_thread(STRANGERS, check)
        except (ValueError, LookupError, InvalidSignature, UnsupportedAlgorithm):
            continue
        signers.append(tags["d"].lower())
    return Provenance(peer, digest, "pass" if signers else result, tuple(signers), _author(fields))


def _author(fields: list[tuple[bytes, bytes]]) -> str:
    try:
        (author,) = (field for name, field in fields if name == b"from")
        return parse_mailbox(author[5:1000].replace(b"\r\n", b"").decode()).address.key
    except ValueError:
        return ""


def _verify(
    fields: list[tuple[bytes, bytes]],
    signature: bytes,
    tags: dict[str, str],
    record: str,
    raw: bytes,
    body_start: int,
) -> None:
    """Verify an RSA signature (RFC 6376 §6.1.3). One over a part of the body is not accepted."""
    names = [name.strip().lower().encode() for name in tags["h"].split(":")]
    key = load_der_public_key(b64decode("".join(parse_tags(record)["p"].split())))
    is_usable = isinstance(key, rsa.RSAPublicKey) and 1024 <= key.key_size <= 4096
    if not (is_usable and tags["a"] == "rsa-sha256" and b"from" in names) or "l" in tags:
        raise InvalidSignature
    assert isinstance(key, rsa.RSAPublicKey)
    header_form, _, body_form = tags.get("c", "simple").lower().partition("/")
    body = raw[body_start:]
    simple = b64encode(sha256(body.rstrip(b"\r\n") + b"\r\n").digest()).decode()
    if "".join(tags["bh"].split()) != (dkim.body_hash(body) if body_form == "relaxed" else simple):
        raise InvalidSignature
    unused: dict[bytes, list[bytes]] = {}
    for name, field in fields:
        unused.setdefault(name, []).append(field)
    covered = [(name, unused[name].pop()) for name in names if unused.get(name)]
    covered.append((b"dkim-signature", _SIGNATURE_VALUE.sub(rb"\1", signature)))
    is_relaxed = header_form == "relaxed"
    text = b"\r\n".join(n + b":" + dkim.relaxed_value(f) if is_relaxed else f for n, f in covered)
    key.verify(b64decode("".join(tags["b"].split())), text, padding.PKCS1v15(), SHA256())
