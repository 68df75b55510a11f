"""The header fields and DKIM signature that the operator adds to every account's mail."""

from pathlib import Path
from typing import NamedTuple, Self

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from waybill_engine.config.load import BadSetting
from waybill_engine.config.settings import Settings
from waybill_engine.mail import encoded_words, headers, unsubscribe
from waybill_engine.mail.dkim import Signer
from waybill_engine.mail.encode_field import escaped
from waybill_engine.mail.verp import UNSUBSCRIBE, MessageRef, make_token, read_token
from waybill_storage.accounts import streams
from waybill_storage.db.keyring import Keyring

_UNSUBSCRIBE_FIELDS = (b"list-unsubscribe", b"list-unsubscribe-post")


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

    def link(self, keyring: Keyring, reference: MessageRef) -> str | None:
        return (
            self.public_url and f"{self.public_url}/u/{make_token(keyring, reference, UNSUBSCRIBE)}"
        )

    def added_to(
        self, keyring: Keyring, reference: MessageRef, stream: str, header: bytes
    ) -> bytes:
        """Return a copy's header with the operator's fields in front."""
        ours = f"X-Waybill-Ref: {make_token(keyring, reference)}\r\n"
        if b"\nfeedback-id:" not in b"\n" + header.lower():
            ours += f"Feedback-ID: {stream}:{reference.account}:waybill\r\n"
        if stream != streams.DEFAULT and (link := self.link(keyring, reference)):
            header = _with_link(keyring, link, header)
        return ours.encode() + header


def _with_link(keyring: Keyring, link: str, header: bytes) -> bytes:
    """Put our one-click link beside the sender's mailto: URIs, in one field (RFC 8058 §3.1).

    A sender's own web link rules ours out. A link of ours, as a replay has, gives way to the new.
    """
    fields = headers.split_fields(header)
    uris = [uri for name, field in fields if name == b"list-unsubscribe" for uri in _uris(field)]
    own = [uri for uri in uris if not _is_our_link(keyring, uri)]
    if not all(uri.lower().startswith("mailto:") and unsubscribe.URI.fullmatch(uri) for uri in own):
        return header
    rest = b"".join(field + b"\r\n" for name, field in fields if name not in _UNSUBSCRIBE_FIELDS)
    return unsubscribe.fields([link, *own], one_click=True).encode() + rest


def _uris(field: bytes) -> list[str]:
    # Some libraries fold a long URI, or turn it into encoded words.
    value = encoded_words.decode(field.partition(b":")[2].decode(errors="replace"))
    unfolded = (
        uri.strip().replace("\r\n ", "").replace("\r\n\t", "") for uri in unsubscribe.uris_in(value)
    )
    return [escaped(uri).replace(" ", "%20") for uri in unfolded if uri]


def _is_our_link(keyring: Keyring, uri: str) -> bool:
    _, path, token = uri.rpartition("/u/")
    return bool(path) and read_token(keyring, token, UNSUBSCRIBE) is not None
