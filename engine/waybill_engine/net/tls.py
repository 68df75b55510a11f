"""TLS policies and contexts for outgoing connections. Contexts are slow to build, so are cached."""

import ssl
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import trio

ENCRYPTED = "encrypted"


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


@cache
def opportunistic_context() -> ssl.SSLContext:
    """Return a context that accepts any certificate, as the alternative is plaintext (RFC 7435)."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def new_verifying_context(ca_file: str | None, *, common_name: bool = False) -> ssl.SSLContext:
    """Return a context that verifies certificates.

    It is built by hand, because Python 3.13's default rejects some CAs that mail hosts use.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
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
