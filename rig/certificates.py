"""Certificates as bare as a private CA makes them, which strict X.509 checks would refuse."""

import hashlib
import ssl
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)


@dataclass(frozen=True)
class Certificate:
    public: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    @property
    def pem(self) -> bytes:
        return self.public.public_bytes(Encoding.PEM)

    def tlsa(self, usage: int, selector: int = 1, matching: int = 1) -> str:
        data = self.public.public_bytes(Encoding.DER)
        if selector:
            data = self.key.public_key().public_bytes(
                Encoding.DER, PublicFormat.SubjectPublicKeyInfo
            )
        if matching:
            data = hashlib.new("sha256" if matching == 1 else "sha512", data).digest()
        return f"{usage} {selector} {matching} {data.hex()}"

    def served(self, *issuers: "Certificate") -> ssl.SSLContext:
        """A server's context that shows this certificate and then these."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.NamedTemporaryFile() as file:
            file.write(self.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
            file.writelines(certificate.pem for certificate in (self, *issuers))
            file.flush()
            context.load_cert_chain(file.name)
        return context


def issue(
    name: str,
    by: Certificate | None = None,
    *,
    ca: bool = False,
    expired: bool = False,
    only_common_name: bool = False,
) -> Certificate:
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    now, day = datetime.now(UTC), timedelta(days=1)
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(by.public.subject if by else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - 2 * day)
        .not_valid_after(now - day if expired else now + day)
        .add_extension(x509.BasicConstraints(ca, None), critical=False)
    )
    if not (ca or only_common_name):
        builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False)
    return Certificate(builder.sign(by.key if by else key, hashes.SHA256()), key)
