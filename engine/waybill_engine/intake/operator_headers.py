"""The header fields and DKIM signature that the operator adds to every account's mail."""

from pathlib import Path
from typing import NamedTuple, Self

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from waybill_engine.config.load import BadSetting
from waybill_engine.config.settings import Settings
from waybill_engine.mail.dkim import Signer
from waybill_engine.mail.verp import UNSUBSCRIBE, MessageRef, make_token
from waybill_storage.accounts import streams
from waybill_storage.db.keyring import Keyring


class OperatorHeaders(NamedTuple):
    public_url: str | None = None
    signer: Signer | None = None  # providers register feedback loops by its domain

    @classmethod
    def of(cls, settings: Settings) -> Self:
        smtp = settings.smtp
        if not (smtp.dkim_domain and smtp.dkim_selector and smtp.dkim_key):
            return cls(settings.public_url)
        try:
            key = load_pem_private_key(Path(smtp.dkim_key).read_bytes(), None)
        except (OSError, ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, RSAPrivateKey):
            raise BadSetting("smtp.dkim_key: it is not a readable, unencrypted RSA key in PEM")
        return cls(settings.public_url, Signer(smtp.dkim_domain, smtp.dkim_selector, key))

    def fields(self, keyring: Keyring, reference: MessageRef, stream: str, header: bytes) -> bytes:
        """Return the fields to put in front of a copy's header, except those it already has."""
        present = b"\n" + header.lower()
        fields = [f"X-Waybill-Ref: {make_token(keyring, reference)}"]
        if b"\nfeedback-id:" not in present:
            fields.append(f"Feedback-ID: {stream}:{reference.account}:waybill")
        if self.public_url and stream != streams.DEFAULT and b"\nlist-unsubscribe" not in present:
            link = f"{self.public_url}/u/{make_token(keyring, reference, UNSUBSCRIBE)}"
            fields.append(f"List-Unsubscribe: <{link}>")
            fields.append("List-Unsubscribe-Post: List-Unsubscribe=One-Click")  # RFC 8058
        return "\r\n".join([*fields, ""]).encode()
