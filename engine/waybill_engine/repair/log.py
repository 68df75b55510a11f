"""The list of repairs made to one message, as its `accepted` event records them."""

import re
from enum import StrEnum

MAX_REPAIRS = 50


class Repair(StrEnum):
    LINE_ENDINGS = "line_endings"
    LEADING_TEXT = "leading_text"
    BLANK_LINE = "blank_line"
    FIELD_SYNTAX = "field_syntax"
    FIELD_ENCODED = "field_encoded"
    FIELD_FOLDED = "field_folded"
    FIELD_MERGED = "field_merged"
    FIELD_REMOVED = "field_removed"
    FROM_REWRITTEN = "from_rewritten"
    FROM_ENVELOPE = "from_envelope"
    BODY_ENCODED = "body_encoded"
    BODY_FOLDED = "body_folded"


class RepairLog(list[str]):
    def add(self, repair: Repair, field: bytes = b"") -> None:
        """Note a repair once. An odd field name is left out, as it could hold anything."""
        named = re.fullmatch(rb"[a-z0-9-]{1,40}", field)
        entry = f"{repair}:{field.decode()}" if named else str(repair)
        if entry not in self and len(self) < MAX_REPAIRS:
            self.append(entry)
