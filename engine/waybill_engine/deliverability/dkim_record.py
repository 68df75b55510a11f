"""Judging a published DKIM key as a strict receiver does (RFC 6376 §3.6.1 and §6.1.2)."""

from base64 import b64decode
from collections.abc import Sequence

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_der_public_key

from waybill_engine.deliverability.tag_list import parse_tags
from waybill_engine.errors import quoted
from waybill_storage.accounts.health_document import RecordStatus


def judge(texts: Sequence[str], public_key: str) -> tuple[RecordStatus, str]:
    """Return the status of a name's TXT records, and the rest of a sentence about that name."""
    if not any("p=" in text.replace(" ", "") or "dkim" in text.lower() for text in texts):
        return "not_found", "has no DKIM record"
    if len(texts) > 1:  # §3.6.2.2
        return "fail", f"has {len(texts)} TXT records. A receiver reads any one, so keep only ours"
    try:
        tags = parse_tags(texts[0])
        _check_tags(tags)
        published = _check_key(tags.get("p"), public_key)
    except ValueError as error:
        return "fail", f"has a record that receivers refuse: {error}"
    if published != public_key:
        return "warn", "has our key as a bare PKCS #1 key, which some receivers cannot read"
    if "y" in _items(tags.get("t", "")):
        return "warn", "has our key with t=y, so receivers may treat the mail as unsigned"
    return "pass", "has our key"


def _items(value: str) -> list[str]:
    return [item.strip() for item in value.split(":")]


def _check_tags(tags: dict[str, str]) -> None:
    if tags.get("v", "DKIM1") != "DKIM1":
        raise ValueError(f"v must be DKIM1, and is {quoted(tags['v'])}")
    if "v" in tags and next(iter(tags)) != "v":
        raise ValueError("v must be the first tag")
    if tags.get("k", "rsa").lower() != "rsa":
        raise ValueError(f"k must be rsa, and is {quoted(tags['k'])}")
    if "sha256" not in _items(tags.get("h", "sha256").lower()):
        raise ValueError("h does not allow sha256")
    if not {"*", "email"} & {*_items(tags.get("s", "*").lower())}:
        raise ValueError("s does not allow email")


def _check_key(value: str | None, ours: str) -> str:
    if value is None:
        raise ValueError("it has no p= tag")
    if not (text := "".join(value.split())):
        raise ValueError("p is empty, which revokes the key")
    if text != ours and ours.startswith(text):
        raise ValueError(f"the key is cut off after {len(text)} of its {len(ours)} characters")
    try:
        key = load_der_public_key(b64decode(text, validate=True))
    except (ValueError, UnsupportedAlgorithm):
        raise ValueError("p is not a public key in base64") from None
    if key != load_der_public_key(b64decode(ours)):
        raise ValueError("it holds another key")
    return text
