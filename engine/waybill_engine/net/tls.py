"""TLS policies and contexts for outgoing connections. Contexts are slow to build, so are cached."""

import ssl
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import trio

ENCRYPTED = "encrypted"

# Python's own list has only forward-secret ciphers. Some mail hosts offer none of those.
_STRONG_CIPHERS = "ECDHE+AEAD:DHE+AEAD:HIGH:!aNULL:!eNULL:!PSK:!SRP:!3DES:!MD5"
_LEGACY_SERVER_CONNECT = 0x4  # allows a server without RFC 5746; Python names it from 3.12

_TOO_OLD = "the client offers only versions older than TLS 1.2"
_HINTS = {
    "UNSUPPORTED_PROTOCOL": _TOO_OLD,
    "VERSION_TOO_LOW": _TOO_OLD,
    "NO_SHARED_CIPHER": "the client offers no cipher that we accept",
    "WRONG_VERSION_NUMBER": "what the client sent after STARTTLS is not TLS",
    "TLSV1_ALERT_UNKNOWN_CA": "the client does not trust the issuer of smtp.tls_cert",
}


class TlsPolicy(NamedTuple):
    context: ssl.SSLContext
    # What a handshake under this policy proves. Empty if plaintext will do.
    assurance: str = ""
    server_name: str | None = None  # the host's own, unless it is given
    # Looks at the finished handshake, and says what is wrong with it.
    verify_peer: "Callable[[trio.SSLStream[Any]], str | None] | None" = None
    implicit: bool = False  # TLS from the first byte (RFC 8314)

    @property
    def required(self) -> bool:
        return bool(self.assurance)


def _new_unverifying_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers(f"{_STRONG_CIPHERS}:@SECLEVEL=2")
    return context


# For TLS that is required, but whose certificate is not checked against the usual authorities.
unverifying_context = cache(_new_unverifying_context)


@cache
def opportunistic_context() -> ssl.SSLContext:
    """Return a context that accepts nearly anything, as the alternative is plaintext (RFC 7435)."""
    context = _new_unverifying_context()
    context.minimum_version = ssl.TLSVersion.MINIMUM_SUPPORTED
    context.set_ciphers(f"{_STRONG_CIPHERS}:@SECLEVEL=0")
    context.options |= _LEGACY_SERVER_CONNECT
    return context


def new_verifying_context(ca_file: str | None, *, common_name: bool = False) -> ssl.SSLContext:
    """Return a context that verifies certificates.

    It is built by hand, because Python 3.13's default rejects some CAs that mail hosts use.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers(f"{_STRONG_CIPHERS}:@SECLEVEL=2")
    context.hostname_checks_common_name = common_name
    if ca_file:
        context.load_verify_locations(ca_file)
    else:
        context.load_default_certs()
    return context


verifying_context = cache(new_verifying_context)


def verified(host: str, ca_file: str | None, *, common_name: bool = False) -> TlsPolicy:
    """Return a policy that requires a valid certificate for `host`.

    An MX must be among the alternative names (RFC 8461 §4.2). `common_name` is for private relays,
    which may have none.
    """
    return TlsPolicy(verifying_context(ca_file, common_name=common_name), f"certified as {host}")


def presented_chain(stream: "trio.SSLStream[Any]") -> list[bytes]:
    """Return the certificates that the server sent, in DER, with its own first."""
    # Python makes this call public only in 3.13, and Trio does not pass it on.
    chain = stream._ssl_object._sslobj.get_unverified_chain()  # type: ignore[attr-defined]
    return [ssl.PEM_cert_to_DER_cert(certificate.public_bytes()) for certificate in chain or ()]


def why_the_handshake_failed(error: trio.BrokenResourceError) -> str:
    """Describe a handshake that a client began with us."""
    reason = getattr(error.__cause__, "reason", None) or "the client hung up"
    return f"{reason}: {_HINTS[reason]}" if reason in _HINTS else reason
