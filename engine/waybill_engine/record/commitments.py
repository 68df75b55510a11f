"""The facts about a message that its `accepted` event puts into the chain."""

from waybill_storage.ids import show_id, show_optional_id, show_optional_time
from waybill_storage.ledger.chain import Detail
from waybill_storage.ledger.entries import NewMessage
from waybill_storage.messages.messages import Message


def commitments(row: NewMessage | Message, metadata: dict[str, str]) -> Detail:
    """Return the fields of a message's row that `accepted` records.

    Reading a waybill checks the row against them.
    """
    return {
        "from": row.sender,
        "to": row.recipient,
        "subject": row.subject,
        "headerId": row.header_id,
        "stream": row.stream,
        "tags": row.tags,
        "metadata": metadata,
        "groupId": show_id("grp", row.group_id),
        "domainId": show_optional_id("dom", row.domain_id),
        "keyId": show_optional_id("key", row.key_id),
        "replayOf": show_optional_id("msg", row.replay_of),
        "scheduledAt": show_optional_time(row.scheduled_at),
    }
