"""RFC 3161 time-stamps over a Merkle tree of checkpoints. docs/proof.md is the specification."""

from base64 import b64decode, b64encode
from collections.abc import Sequence
from hashlib import sha256
from typing import NamedTuple

from cryptography import x509
from rfc3161_client import (
    TimeStampResponse,
    VerificationError,
    VerifierBuilder,
    decode_timestamp_response,
)

from waybill_engine.proof.signatures import Statement, checkpoint_json
from waybill_storage.ids import show_time
from waybill_storage.ledger.chain import canonical
from waybill_storage.ledger.timestamps import StoredTimestamp

MAX_PATH = 32
_STEP = 33  # the side of the sibling, and its hash


class Attestation(NamedTuple):
    authority: str
    at: str


def leaf_of(checkpoint: Statement) -> bytes:
    return sha256(b"\0" + canonical(checkpoint)).digest()


def tree_of(leaves: Sequence[bytes]) -> tuple[bytes, list[bytes]]:
    """Return the root, and each leaf's path. A node with no sibling moves up as it is."""
    level, paths, span = list(leaves), [b""] * len(leaves), 1
    while len(level) > 1:
        for leaf in range(len(leaves)):
            if (sibling := (own := leaf // span) ^ 1) < len(level):
                paths[leaf] += bytes([own & 1]) + level[sibling]
        pairs = (level[start : start + 2] for start in range(0, len(level), 2))
        level = [sha256(b"\1" + b"".join(p)).digest() if p[1:] else p[0] for p in pairs]
        span *= 2
    return level[0], paths


def root_of(leaf: bytes, path: bytes) -> bytes:
    for start in range(0, len(path), _STEP):
        sibling = path[start + 1 : start + _STEP]
        leaf = sha256(b"\1" + (sibling + leaf if path[start] else leaf + sibling)).digest()
    return leaf


def timestamp_json(account: str, stored: StoredTimestamp) -> Statement:
    checkpoint = checkpoint_json(account, stored.checkpoint)
    return {
        "checkpoint": checkpoint,
        "path": stored.path.hex(),
        "root": root_of(leaf_of(checkpoint), stored.path).hex(),
        "response": b64encode(stored.response).decode(),
    }


def check_response(
    data: bytes, root: bytes, trusted: Sequence[x509.Certificate], nonce: int | None = None
) -> Attestation:
    """Raise `ValueError` unless the response time-stamps `root`.

    If nothing is `trusted`, its signature is not checked.
    """
    try:
        response = decode_timestamp_response(data)
        if trusted:
            VerifierBuilder(roots=list(trusted)).build().verify_message(response, root)
        facts = response.tst_info
        if response.status or facts.message_imprint.message != sha256(root).digest():
            raise ValueError("it does not time-stamp what was asked")
        if nonce not in (None, facts.nonce):
            raise ValueError("it answers another request")
        return Attestation(_signer(response), show_time(facts.gen_time))
    except (VerificationError, ValueError, TypeError, OverflowError) as error:
        raise ValueError(str(error)[:200]) from None


def check_timestamp(given: Statement, trusted: Sequence[x509.Certificate]) -> Attestation:
    root = root_of(leaf_of(given["checkpoint"]), bytes.fromhex(given["path"])[: MAX_PATH * _STEP])
    return check_response(b64decode(given["response"]), root, trusted)


def _signer(response: TimeStampResponse) -> str:
    (signer,) = response.signed_data.signer_infos
    wanted = signer.issuer, signer.serial_number
    carried = map(x509.load_der_x509_certificate, response.signed_data.certificates)
    if not (own := next((c for c in carried if (c.issuer, c.serial_number) == wanted), None)):
        raise ValueError("it lacks the authority's certificate")
    names = own.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    return str(names[0].value) if names else "an unnamed authority"
