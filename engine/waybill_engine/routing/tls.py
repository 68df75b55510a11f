"""TLS contexts for outgoing mail. Each takes tens of milliseconds, so each is built once."""

import ssl
from functools import cache


@cache
def opportunistic_context() -> ssl.SSLContext:
    """Any certificate will do, because the alternative is plaintext (RFC 7435)."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context
