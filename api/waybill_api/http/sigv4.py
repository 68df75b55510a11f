"""Checking AWS Signature Version 4, with which SES clients sign their requests. No I/O."""

import hmac
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from urllib.parse import quote

from waybill_engine.errors import ErrorType, Refusal
from waybill_storage.accounts.api_keys import AccessKeyId

MAX_SKEW = timedelta(minutes=5)

_AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 +Credential=(?P<id>[A-Z0-9]{1,128})/"
    r"(?P<scope>[0-9]{8}/[\w-]{1,64}/ses/aws4_request), *"
    r"SignedHeaders=(?P<names>[a-z0-9;_-]{1,2000}), *Signature=(?P<signature>[0-9a-f]{64})",
    re.ASCII,
)


def access_key_id(authorization: str) -> AccessKeyId | None:
    match = _AUTHORIZATION.fullmatch(authorization.strip())
    return AccessKeyId(match["id"]) if match else None


def check_signature(
    secret: str, path: str, headers: Iterable[tuple[bytes, bytes]], body: bytes, now: datetime
) -> None:
    """Refuse a POST without a query, unless it was signed with `secret` a moment ago."""
    values: dict[str, list[bytes]] = {}
    for name, value in headers:
        values.setdefault(name.decode(), []).append(b" ".join(value.split()))
    fields = {name: b",".join(each).decode("latin-1") for name, each in values.items()}
    if not (given := _AUTHORIZATION.fullmatch(fields["authorization"])):
        raise _refusal("The Authorization field is malformed.")
    names, stamp = given["names"].split(";"), fields.get("x-amz-date", "")
    if not {"host", "x-amz-date"} <= {*names} or not stamp.startswith(given["scope"][:8]):
        raise _refusal("The signature must cover Host, and an X-Amz-Date of its own day.")
    covered = "".join(f"{name}:{fields.get(name, '')}\n" for name in names)
    request = "\n".join(
        ["POST", quote(path), "", covered, given["names"], sha256(body).hexdigest()]
    )
    digest = sha256(request.encode("latin-1")).hexdigest()
    key = f"AWS4{secret}".encode()
    for part in given["scope"].split("/"):
        key = hmac.digest(key, part.encode(), "sha256")
    text = "\n".join(["AWS4-HMAC-SHA256", stamp, given["scope"], digest])
    if not hmac.compare_digest(hmac.digest(key, text.encode(), "sha256").hex(), given["signature"]):
        raise _refusal("The signature is wrong. Check the secret, and that no proxy changes Host.")
    try:
        signed_at = datetime.strptime(stamp, "%Y%m%dT%H%M%SZ").replace(tzinfo=UTC)
    except ValueError:
        raise _refusal("X-Amz-Date is not a time like 20260826T091402Z.") from None
    if abs(now - signed_at) > MAX_SKEW:
        raise _refusal(f"Signature expired: {stamp} is over 5 minutes from {now:%Y%m%dT%H%M%SZ}.")


def _refusal(problem: str) -> Refusal:
    return Refusal(ErrorType.UNAUTHORIZED, problem, signature=True)
