"""Reading names with their addresses, as people type them and as clients write them in fields.

HTTP and SMTP share this parser. It is lenient, so what it accepts must be written out again before
anyone else reads it, unless `reads_one_way` says that there is no need.
"""

import re
from typing import NamedTuple

from waybill_engine.mail import encoded_words
from waybill_engine.mail.addresses import Address, parse_address, unquote

MAX_MAILBOX_LENGTH = 1000
MAX_COMMENT_LENGTH = 300

_QUOTED = r'"(?:[^"\\]|\\.)*"'
_NAME_AND_ADDRESS = re.compile(rf'(.*?)<((?:{_QUOTED})?[^<>"]*)>')
_TRAILING_COMMENT = re.compile(r"\(((?:[^()\\]|\\.|\([^()]*\))*)\)\Z")
_GROUP = re.compile(rf'(?:{_QUOTED}|[^"<>@:;,])*:(.*);')
_LIST_ITEM = re.compile(r'(?:"(?:[^"\\]|\\.)*"?|[^,;"]++)+')
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_QUOTED_OR_COMMENT = re.compile(r'"(?:[^"\\]|\\.)*"?|\([^()]*\)')
_SOURCE_ROUTE = re.compile(r"<@[\w.,@-]+:")
_WORD = re.compile(r'[^\s<>()",;:]+')

# The part of RFC 5322's grammar on which parsers agree.
_ATEXT = r"[\w!#$%&'*+/=?^`{|}~-]"
_ADDRESS = rf"{_ATEXT}+(?:\.{_ATEXT}+)*@[a-z0-9-]+(?:\.[a-z0-9-]+)+"
_COMMENT = r"\([\w !#$%&'*+/=?^`{|}~.-]*\)"
_PHRASE = rf'{_ATEXT}|(?<=\w)\.|[ \t]|"(?:[ !#-\[\]-~]|\\["\\])*"|{_COMMENT}'
_UNAMBIGUOUS = re.compile(
    rf"(?:(?:{_PHRASE})*<{_ADDRESS}>|{_ADDRESS})(?: {_COMMENT})?", re.ASCII | re.IGNORECASE
)
_HIDES_AN_ADDRESS = re.compile(r'^".*[@<>()\[\]:;,\\].*"$|=\?')


class Mailbox(NamedTuple):
    name: str
    address: Address


def parse_mailbox(text: str) -> Mailbox:
    """Read `address`, `<address>`, `Name <address>` or `address (Name)`.

    The name may be quoted or not, and may hold encoded words.
    """
    name, address = split_mailbox(text)
    return Mailbox(name, parse_address(address))


def parse_author(text: str, max_length: int = MAX_MAILBOX_LENGTH) -> Mailbox:
    """Read a From. Its domain is what we sign for, so no reader may find another address in it."""
    try:
        name, address = split_mailbox(text, max_length)
        author = Mailbox(name, parse_address(address))
    except ValueError:
        if len(text) > max_length or not (found := _only_address(text)):
            raise
        author = found
    if _HIDES_AN_ADDRESS.search(author.address.local):
        raise ValueError("the part before the @ could be read as another address")
    return author


def _only_address(text: str) -> Mailbox | None:
    """Read a mailbox whose punctuation is wrong, if it holds one address and no text after it."""
    if _CONTROL.search(text):
        return None
    outside = _QUOTED_OR_COMMENT.sub(lambda found: " " * len(found[0]), text)
    outside = _SOURCE_ROUTE.sub(lambda found: "<".rjust(len(found[0])), outside)
    if "@" not in outside:  # the whole of it is in quotes
        outside = text.replace('"', " ")
    words = [word for word in _WORD.finditer(outside) if "@" in word[0]]
    if len(words) != 1 or outside[words[0].end() :].strip(" >,;"):
        return None
    before = outside[: words[0].start()].rstrip().removesuffix("mailto:")
    if before.strip() and not before.endswith("<"):  # `ann smith@example.com` is not smith's
        return None
    name = text[: len(before.rstrip("< "))] if before.strip("< ") else text[: words[0].start()]
    name = encoded_words.decode(name.replace('"', "").strip("()< "))
    return Mailbox(_CONTROL.sub(" ", name), parse_address(words[0][0]))


def split_mailbox(text: str, max_length: int = MAX_MAILBOX_LENGTH) -> tuple[str, str]:
    """Return the decoded name, and the address as it was given."""
    text = text.strip()
    if len(text) > max_length:
        raise ValueError("it is too long")
    if text.endswith(";") and (group := _GROUP.fullmatch(text)):
        text = group[1].strip()
    name = ""
    if text.endswith(")") and (
        comment := _TRAILING_COMMENT.search(text, len(text) - MAX_COMMENT_LENGTH)
    ):
        text, name = text[: comment.start()].rstrip(), comment[1]
    if text.endswith(">") and (match := _NAME_AND_ADDRESS.fullmatch(text)):
        text, name = match[2], _display_name(match[1].strip()) or name
    if _CONTROL.search(name):
        raise ValueError("the name holds a control character")
    return _CONTROL.sub(" ", encoded_words.decode(name)), text


def _display_name(text: str) -> str:
    if re.fullmatch(_QUOTED, text):
        return unquote(text)
    if "<" in text or ("@" in text and ("," in text or ";" in text)):
        raise ValueError("it holds more than one address")
    return text


def reads_one_way(text: str) -> bool:
    """Return whether every parser will find the same one address in this unfolded field value."""
    if not _UNAMBIGUOUS.fullmatch(text):
        return False
    # A broken encoded word makes some parsers read on, past a quote or an angle bracket.
    whole_words = re.sub(r"=\?[\w-]+\?[bq]\?[\w!*+/=.-]*\?=", "", text, flags=re.IGNORECASE)
    return "=?" not in whole_words and not _CONTROL.search(encoded_words.decode(text).expandtabs())


def split_mailboxes(text: str) -> list[str]:
    """Split at commas and semicolons, except those in a name, as in `Acme, Inc. <a@b.example>`."""
    if "," not in text and ";" not in text:
        return [text]
    mailboxes, start = [], None
    for item in _LIST_ITEM.finditer(text):
        if start is None and item[0].strip():
            start = item.start()
        if "@" in item[0]:
            mailboxes.append(text[start : item.end()])
            start = None
    return mailboxes if start is None else [*mailboxes, text[start:]]
