"""Reading a DKIM private key that somebody else made."""

import re
from base64 import b64decode

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import padding, rsa
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import load_der_private_key

MIN_BITS, MAX_BITS = 1024, 4096  # those that every verifier must take (RFC 8301 §3.2)

_ARMOUR = re.compile(r"-----BEGIN ([A-Z ]*PRIVATE KEY)-----(.*?)-----END", re.DOTALL)
_UNREADABLE = "is not an RSA private key in PEM or base64"


def read_private_key(text: str) -> rsa.RSAPrivateKey:
    """Take PKCS #1 or #8, with or without its armour and line breaks.

    `ValueError` says what is wrong, and never quotes the key.
    """
    if "ENCRYPTED" in text:
        raise ValueError("has a passphrase; remove it with `openssl pkey -in FILE`")
    if not (armoured := _ARMOUR.search(text)) and ("PUBLIC KEY" in text or "p=MI" in text):
        raise ValueError("is the public key; the private one is needed")
    body = re.sub(r"\\[rn]|[\s\"']", "", armoured[2] if armoured else text)
    try:
        # OpenSSL's own check tests the primes, which would hold the interpreter for a long time.
        key = load_der_private_key(
            b64decode(body, validate=True), None, unsafe_skip_rsa_key_validation=True
        )
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise ValueError(_UNREADABLE) from None
    if not isinstance(key, rsa.RSAPrivateKey):
        raise ValueError("is not an RSA key, which is the only kind that all receivers verify")
    if not MIN_BITS <= key.key_size <= MAX_BITS:
        raise ValueError(f"has {key.key_size} bits; it must have {MIN_BITS} to {MAX_BITS}")
    if not (_is_consistent(key.private_numbers()) and _can_sign(key)):
        raise ValueError("is damaged: its numbers do not fit together")
    return key


def _is_consistent(key: rsa.RSAPrivateNumbers) -> bool:
    n, e, p, q, d = key.public_numbers.n, key.public_numbers.e, key.p, key.q, key.d
    return (
        min(p, q, e) > 2
        and (p * q, p % 2, q % 2, e >> 32) == (n, 1, 1, 0)
        and abs(p.bit_length() - q.bit_length()) <= 64
        and 0 < d < n
        and (key.dmp1, key.dmq1) == (d % (p - 1), d % (q - 1))
        and (e * key.dmp1 % (p - 1), e * key.dmq1 % (q - 1)) == (1, 1)
        and 0 < key.iqmp < p
        and key.iqmp * q % p == 1
    )


def _can_sign(key: rsa.RSAPrivateKey) -> bool:
    scheme = padding.PKCS1v15(), SHA256()
    try:
        key.public_key().verify(key.sign(b"", *scheme), b"", *scheme)
    except (InvalidSignature, ValueError):
        return False
    return True
