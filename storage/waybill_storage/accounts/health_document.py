"""What is known of a domain's DNS. It is stored as one JSON document with the domain."""

from datetime import datetime
from typing import Literal

from msgspec import Struct, field

RecordKind = Literal["dkim", "spf", "dmarc", "return_path"]
Importance = Literal["required", "recommended", "optional"]
RecordStatus = Literal["pass", "warn", "fail", "not_found"]


class RecordCheck(Struct, rename="camel"):
    record: RecordKind
    name: str
    required: bool
    importance: Importance
    status: RecordStatus
    detail: str
    found: list[str]
    publish: str | None  # the value that the name should have
    conclusive: bool = True  # false if a look-up failed

    @property
    def works(self) -> bool:
        return self.conclusive and self.status in ("pass", "warn")


class DomainHealth(Struct):
    checks: list[RecordCheck] = field(default_factory=list)  # the latest
    working: list[str] = field(default_factory=list)  # kinds of record, as last known
    lost: dict[str, datetime] = field(default_factory=dict)  # since when, by kind
