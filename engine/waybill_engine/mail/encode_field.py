"""Writing a field that holds non-ASCII text in 7 bits, without hiding its structure.

Only names and comments become encoded words (RFC 2047 §5). A non-ASCII local part has no 7-bit
form, so it stays as it is if the message may need SMTPUTF8, and otherwise becomes a name.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from urllib.parse import quote

from waybill_engine.mail import encoded_words, headers, mime, parameters
from waybill_engine.mail.addresses import normal_host, parse_address, unquote
from waybill_engine.mail.mailboxes import split_mailbox

MAX_LINE_LENGTH = 998  # RFC 5322 §2.1.1

_WITH_ADDRESSES = re.compile(
    r"(?:resent-|(?:x-)?original-)?(?:from|sender|to|cc|bcc)|(?:mail-)?reply-to|mail-followup-to"
    r"|author|errors-to|delivered-to|return-path"
    r"|disposition-notification-to|return-receipt-to|x-confirm-reading-to"
)
_WITH_URIS = re.compile(
    r"list-(?:help|subscribe|unsubscribe|post|owner|archive)|archived-at|content-location"
)
_WITH_IDS = re.compile(
    r"(?:resent-)?(?:message-id|date)|in-reply-to|references|content-id|keywords|list-id"
    r"|expires|auto-submitted|content-language|mime-version"
)
_WITH_PARAMETERS = ("content-type", "content-disposition")

_QUOTED = re.compile(r'"(?:[^"\\]|\\.)*"', re.DOTALL)
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"?|<[^<>]*>?|[,;:(]|[^"(<,;:]+', re.DOTALL)
_IN_A_COMMENT = re.compile(r"\\.|[()]", re.DOTALL)
_SECTION = re.compile(r"[^*]+\*([0-9]+)")
_RFC_2231_MARKS = "%'"
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")


def is_structured(name: str) -> bool:
    name = name.lower()
    return name in _WITH_PARAMETERS or any(
        names.fullmatch(name) for names in (_WITH_ADDRESSES, _WITH_URIS, _WITH_IDS)
    )


def encode_field(name: str, value: str, *, smtputf8: bool = True) -> str:
    """Return the whole field, folded. Encoded words that are already in `value` keep their text.

    A field with an item too long for any line is encoded whole, as nothing else would arrive.
    """
    if is_structured(name):
        field = _structured(name, value.strip(), smtputf8)
        if max(map(len, field.encode().split(b"\r\n"))) <= MAX_LINE_LENGTH:
            return field
    return headers.unstructured(name, encoded_words.decode(value))


def _structured(name: str, value: str, smtputf8: bool) -> str:
    kind = name.lower()
    if kind in _WITH_PARAMETERS:
        return _with_parameters(name, value)
    if kind == "list-id" and "<" in value and value.endswith(">"):
        written = _list_id(value)
    elif _WITH_URIS.fullmatch(kind) and "<" not in value and ":" in value.partition("(")[0]:
        written = escaped(value)  # bare URIs
    else:
        has_addresses = bool(_WITH_ADDRESSES.fullmatch(kind))
        items = _items(value, has_addresses)
        written = "".join(_encoded_item(tokens, has_addresses, smtputf8) for tokens in items)
    return headers.literal(name, written.strip())


def _list_id(value: str) -> str:
    """All that is before the id is its description (RFC 2919 §3), whatever its punctuation."""
    description, _, id = value.removesuffix(">").rpartition("<")
    description = description.strip()
    if _QUOTED.fullmatch(description):
        description = unquote(description)
    if not id.isascii():
        with suppress(ValueError):
            id = normal_host(id)
    return f"{_phrase(description)}<{escaped(id)}>"


def _with_parameters(name: str, text: str) -> str:
    value, given = parameters.split(text)
    written = [_parameter(key, each) for key, each in given if mime.TOKEN.fullmatch(key)]
    return f"{name}: {escaped(value)}{''.join(written)}\r\n"


def _parameter(key: str, value: str) -> str:
    if key.endswith("*"):  # already in the form of RFC 2231, and lacks only its escapes
        return f";\r\n {key}={quote(value, safe=_RFC_2231_MARKS)}"
    if section := _SECTION.fullmatch(key):  # only the first section names the charset (§4.1)
        charset = "utf-8''" if section[1] == "0" else ""
        return f";\r\n {key}*={charset}{quote(value, safe='')}"
    if value.isascii() and value.isprintable():  # a boundary, for one, must stay in one piece
        return headers.quoted_parameter(key, value)
    return headers.parameter(key, value)


def _tokens(value: str) -> Iterator[str]:
    """Yield quoted strings, comments, angle brackets, separators, and the text between them."""
    start = 0
    while token := _TOKEN.match(value, start):
        end = _comment_end(value, start) if token[0] == "(" else token.end()
        yield value[start:end]
        start = end


def _comment_end(value: str, start: int) -> int:
    depth = 0
    for mark in _IN_A_COMMENT.finditer(value, start):
        depth += {"(": 1, ")": -1}.get(mark[0], 0)
        if depth == 0:
            return mark.end()
    return len(value)


def _items(value: str, has_addresses: bool) -> Iterator[list[str]]:
    """Yield the tokens of each member of a list, and each separator by itself."""
    tokens: list[str] = []
    in_a_name = False  # as at the comma of `Müller, Hans <hans@example.com>`
    has_address = False
    for token in _tokens(value):
        if token in (";", ":") or (token == "," and not in_a_name):
            yield tokens
            yield [token]
            tokens, in_a_name, has_address = [], False, False
        else:
            tokens.append(token)
            has_address |= token[0] == "<" or _is_in_an_address(token)
            in_a_name = has_addresses and not has_address and (in_a_name or not token.isspace())
    yield tokens


def _is_in_an_address(token: str) -> bool:
    return "@" in token and token[0] not in '"('


def _encoded_item(tokens: list[str], has_addresses: bool, smtputf8: bool) -> str:
    if all(token.isascii() for token in tokens):
        return "".join(tokens)
    has_brackets = any(token[0] == "<" for token in tokens)
    is_bare = not has_brackets and any(map(_is_in_an_address, tokens))
    written = []
    for is_name, run in groupby(tokens, key=lambda token: token[0] not in "(<" and not is_bare):
        if is_name:
            written.append(_encoded_name(list(run)))
        else:
            written += [_encoded_token(token, has_addresses) for token in run]
    if (item := "".join(written)).isascii() or (smtputf8 and _is_a_mailbox(item)):
        return item
    # It cannot travel as an address, so it is shown as an empty group (RFC 6857 §3.1.8).
    return _phrase("".join(tokens)) + ":;"


def _is_a_mailbox(text: str) -> bool:
    try:
        address = parse_address(split_mailbox(text, max_length=len(text))[1])
    except ValueError:
        return False
    return not address.local.isascii()


def _encoded_name(tokens: list[str]) -> str:
    if (text := "".join(tokens)).isascii() and "," not in tokens:
        return text
    return _phrase("".join(unquote(each) if _QUOTED.fullmatch(each) else each for each in tokens))


def _phrase(text: str) -> str:
    """Return a phrase with white space on both sides, which an encoded word needs."""
    text = encoded_words.decode(text.strip())
    return "".join(headers.phrase(text)) + " " if text else " "


def _encoded_token(token: str, has_addresses: bool) -> str:
    if token.isascii():
        return token
    if token[0] == "(":
        text = encoded_words.decode(unquote(token.removesuffix(")") + ")"))
        return f" ({''.join(headers.encoded_words(text)).strip()}) "
    return _with_ascii_domain(token) if has_addresses else escaped(token)


def _with_ascii_domain(address: str) -> str:
    local, at, rest = address.rpartition("@")
    domain = rest.rstrip("> \t")
    if at and not domain.isascii():
        with suppress(ValueError):
            return f"{local}@{normal_host(domain)}{rest[len(domain) :]}"
    return address


def escaped(text: str) -> str:
    """Escape as in a URI (RFC 3987 §3.1)."""
    return _NOT_ASCII.sub(lambda run: quote(run[0]), text)
