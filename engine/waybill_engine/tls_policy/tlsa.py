"""Judging a server's certificates by TLSA records (RFC 7672 §3)."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from hashlib import sha256, sha512
from typing import Any, NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509 import verification

from waybill_engine.tls_policy.sts_parse import matches_mx

DANE_TA, DANE_EE = 2, 3
CERTIFICATE, PUBLIC_KEY = 0, 1
WHOLE, SHA_256, SHA_512 = 0, 1, 2

MAX_CHAIN_LENGTH = 10

_DIGESTS = {SHA_256: sha256, SHA_512: sha512}
_UNREADABLE = (
    ValueError,
    TypeError,
    UnsupportedAlgorithm,
    x509.InvalidVersion,
    x509.DuplicateExtension,
    x509.UnsupportedGeneralNameType,
)


class Tlsa(NamedTuple):
    usage: int
    selector: int
    matching: int
    data: bytes

    @property
    def is_usable(self) -> bool:
        if self.usage not in (DANE_TA, DANE_EE) or self.selector not in (CERTIFICATE, PUBLIC_KEY):
            return False
        if digest := _DIGESTS.get(self.matching):
            return len(self.data) == digest().digest_size
        return self.matching == WHOLE and bool(self.data)

    def matches(self, certificate: bytes) -> bool:
        part = _public_key_info(certificate) if self.selector == PUBLIC_KEY else certificate
        digest = _DIGESTS.get(self.matching)
        return self.data == (digest(part).digest() if digest else part)


def usable(records: Collection[Tlsa]) -> list[Tlsa]:
    """Return the records that can be used.

    Of the digests for one usage and selector, only the strongest counts (RFC 7671 §9).
    """
    sound = [record for record in records if record.is_usable]
    strong = {record[:2] for record in sound if record.matching == SHA_512}
    return sorted(r for r in sound if r.matching != SHA_256 or r[:2] not in strong)


def verify_chain(
    records: Sequence[Tlsa], chain: Sequence[bytes], names: Sequence[str]
) -> str | None:
    """Return why the chain does not authenticate the server, or None if it does.

    Names and dates are checked only for DANE-TA.
    """
    if not chain:
        return "the host showed no certificate"
    if any(record.usage == DANE_EE and record.matches(chain[0]) for record in records):
        return None
    chain = chain[:MAX_CHAIN_LENGTH]
    anchors = [a for r in records if r.usage == DANE_TA for a in _anchors(r, chain)]
    if not anchors:
        return "no TLSA record matches the host's certificates"
    try:
        leaf, *issuers = map(x509.load_der_x509_certificate, chain)
        path = _verifier(anchors).verify(leaf, issuers).chain
        certified = _names(path)
    except (verification.VerificationError, *_UNREADABLE):
        return "the certificate has no valid, unexpired chain to the TLSA trust anchor"
    if not any(matches_mx(certified, name) for name in names):
        return f"the certificate is not for {' or '.join(names)}"
    return None


def _anchors(record: Tlsa, chain: Sequence[bytes]) -> Iterator[x509.Certificate]:
    """Yield the trust anchors that a record names.

    One that is given in full in DNS need not be in the chain.
    """
    with suppress(*_UNREADABLE):
        if shown := [der for der in chain[1:] if record.matches(der)]:
            yield from map(x509.load_der_x509_certificate, shown)
        elif record.matching == WHOLE and record.selector == CERTIFICATE:
            yield x509.load_der_x509_certificate(record.data)
        elif record.matching == WHOLE:
            key = serialization.load_der_public_key(record.data)
            yield from (_issuer_of(x509.load_der_x509_certificate(der), key) for der in chain)


def _issuer_of(certificate: x509.Certificate, key: Any) -> x509.Certificate:
    """Wrap a bare key in a certificate for the verifier, which ignores an anchor's signature."""
    return (
        x509.CertificateBuilder()
        .subject_name(certificate.issuer)
        .issuer_name(certificate.issuer)
        .public_key(key)
        .serial_number(1)
        .not_valid_before(certificate.not_valid_before_utc)
        .not_valid_after(certificate.not_valid_after_utc)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(ec.generate_private_key(ec.SECP256R1()), hashes.SHA256())
    )


def _verifier(anchors: list[x509.Certificate]) -> verification.ClientVerifier:
    """Return a lenient verifier, because private CAs do not follow the web's rules.

    It is a client verifier, which leaves checking the names to us.
    """
    lenient = verification.ExtensionPolicy.permit_all()
    authority = lenient.require_present(
        x509.BasicConstraints, verification.Criticality.AGNOSTIC, None
    )
    return (
        verification.PolicyBuilder()
        .store(verification.Store(anchors))
        .extension_policies(ca_policy=authority, ee_policy=lenient)
        .build_client_verifier()
    )


def _names(path: Sequence[x509.Certificate]) -> list[str]:
    """Return the certificate's DNS names, or its common name if it has none (RFC 7672 §3.2.3)."""
    with suppress(x509.ExtensionNotFound):
        alternatives = path[0].extensions.get_extension_for_class(x509.SubjectAlternativeName)
        if names := alternatives.value.get_values_for_type(x509.DNSName):
            return [name.lower() for name in names]
    if any(isinstance(e.value, x509.NameConstraints) for c in path for e in c.extensions):
        return []  # the verifier does not apply name constraints to a common name
    common = path[0].subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    return [str(attribute.value).lower() for attribute in common]


def _public_key_info(certificate: bytes) -> bytes:
    """Cut the public key's exact bytes out of a certificate.

    A library would encode the key again, perhaps differently.
    """

    def content(at: int) -> tuple[int, int]:
        length = int.from_bytes(certificate[at + 1 : at + 2])
        start = at + 2 + max(length - 0x80, 0)
        return start, start + (
            length if length < 0x80 else int.from_bytes(certificate[at + 2 : start])
        )

    at = content(content(0)[0])[0]
    has_version = certificate[at : at + 1] == b"\xa0"
    for _ in range(5 + has_version):  # serial number, algorithm, issuer, validity and subject
        at = content(at)[1]
    return certificate[at : content(at)[1]]
