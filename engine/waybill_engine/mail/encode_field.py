"""Writing a field that holds non-ASCII text in 7 bits, without hiding its structure.

Only names and comments become encoded words (RFC 2047 §5). A non-ASCII local part has no 7-bit
form, so it stays as it is, and its message needs SMTPUTF8.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import quote

from waybill_engine.mail import encoded_words, headers, parameters
from waybill_engine.mail.addresses import normal_host, unquote

_WITH_ADDRESSES = re.compile(
    r"(?:resent-)?(?:from|sender|to|cc)|(?:mail-)?reply-to|mail-followup-to|errors-to"
    r"|disposition-notification-to|return-receipt-to"
)
_WITH_IDS = re.compile(
    r"(?:resent-)?message-id|in-reply-to|references|content-id|archived-at|keywords"
    r"|list-(?:id|help|subscribe|unsubscribe|post|owner|archive)|(?:resent-)?date"
)
_WITH_PARAMETERS = ("content-type", "content-disposition")

_TOKEN = re.compile(
    r'"(?:[^"\\]|\\.)*"?|\((?:[^()\\]|\\.)*\)?|<[^<>]*>?|[,;:]|[^"(<,;:]+', re.DOTALL
)
_RFC_2231_MARKS = "%'"
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")


def is_structured(name: str) -> bool:
    name = name.lower()
    return bool(
        name in _WITH_PARAMETERS or _WITH_ADDRESSES.fullmatch(name) or _WITH_IDS.fullmatch(name)
    )


def encode_field(name: str, value: str) -> str:
    """Return the whole field, folded. Encoded words that are already in `value` keep their text."""
    if not is_structured(name):
        return headers.unstructured(name, encoded_words.decode(value))
    if name.lower() in _WITH_PARAMETERS:
        return _with_parameters(name, value)
    has_addresses = bool(_WITH_ADDRESSES.fullmatch(name.lower()))
    items = (_encoded_item(tokens, has_addresses) for tokens in _items(value))
    return headers.literal(name, "".join(items).strip())


def _with_parameters(name: str, text: str) -> str:
    value, given = parameters.split(text)
    written = [
        # A starred value is already in the form of RFC 2231, and lacks only its escapes.
        f";\r\n {key}={quote(each, safe=_RFC_2231_MARKS)}"
        if key.endswith("*")
        else headers.parameter(key, each)
        for key, each in given
        if key.isascii()
    ]
    return f"{name}: {_escaped(value)}{''.join(written)}\r\n"


def _items(value: str) -> Iterator[list[str]]:
    """Yield the tokens of each member of a list, and each separator by itself."""
    tokens: list[str] = []
    for token in _TOKEN.findall(value):
        if token in (",", ";", ":"):
            yield tokens
            yield [token]
            tokens = []
        else:
            tokens.append(token)
    yield tokens


def _encoded_item(tokens: list[str], has_addresses: bool) -> str:
    if all(token.isascii() for token in tokens):
        return "".join(tokens)
    is_bare_address = has_addresses and not any(token[0] == "<" for token in tokens)
    is_bare_address &= any("@" in token for token in tokens if token[0] not in '"(')
    written, name = [], []
    for token in [*tokens, ""]:
        if token and token[0] not in "(<" and not is_bare_address:
            name.append(unquote(token) if token[0] == '"' == token[-1] else token)
            continue
        if text := "".join(name).strip():
            written.append("".join(headers.phrase(encoded_words.decode(text))) + " ")
        name.clear()
        if token.isascii():
            written.append(token)
        elif token[0] == "(":
            words = headers.encoded_words(encoded_words.decode(token.strip("()")))
            written.append(f"({''.join(words).strip()})")
        else:
            written.append(_with_ascii_domain(token) if has_addresses else _escaped(token))
    return "".join(written)


def _with_ascii_domain(address: str) -> str:
    local, at, rest = address.rpartition("@")
    domain = rest.rstrip("> \t")
    if at and not domain.isascii():
        with suppress(ValueError):
            return f"{local}@{normal_host(domain)}{rest[len(domain) :]}"
    return address


def _escaped(text: str) -> str:
    """Escape as in a URI (RFC 3987 §3.1)."""
    return _NOT_ASCII.sub(lambda run: quote(run[0]), text)
