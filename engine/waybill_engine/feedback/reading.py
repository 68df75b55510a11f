"""What a piece of returned mail says."""

import re
from email import message_from_bytes
from typing import Literal, NamedTuple

from waybill_engine.delivery.categories import Category, classify_text


class Report(NamedTuple):
    kind: Literal["failure", "complaint"]
    format: Literal["dsn", "arf", "text"]
    category: Category | None = None  # of a failure
    permanent: bool = False  # a refusal, and not a relay that tired of retrying
    status: str | None = None  # RFC 3463
    code: int | None = None
    diagnostic: str | None = None
    reporter: str | None = None


class Returned(NamedTuple):
    report: Report | None  # None for anything else, such as a delay notice or an auto-reply
    tokens: list[str]  # whatever in it is shaped like one of ours


def read_returned(raw: bytes, recipient: str | None = None) -> Returned:
    tokens = [token.decode() for token in re.findall(rb"\b[A-Za-z2-7]{50}\b", raw)[:20]]
    for part in message_from_bytes(raw).walk():
        if str(part.get("feedback-type", "")).strip().lower() == "abuse":
            return Returned(Report("complaint", "arf"), tokens)
        if str(part.get("action", "")).strip().lower() == "failed":
            status, text = str(part.get("status", "")).strip(), str(part.get("diagnostic-code", ""))
            category = classify_text(text, status=status)
            report = Report("failure", "dsn", category, status[:1] == "5", status, None, text)
            return Returned(report, tokens)
    return Returned(None, tokens)
