"""The log's filters for scheduled and cancelled mail, which the SDK offers as statuses."""

from datetime import UTC, datetime, timedelta

from posthaste.types import MESSAGE_STATUSES

from rig.tail import Tail


def test_every_status_of_the_sdk_finds_its_messages(node, new_sender, mx, domain):
    sender = new_sender(node)
    tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    delivered = sender.attempt(f"a@{domain}")["id"]
    waiting, canceled = (sender.send(f"b@{domain}", scheduled_at=tomorrow)["id"] for _ in "12")
    sender.sdk.emails.cancel_schedule(canceled)

    found = {
        status: [each["id"] for each in sender.sdk.messages.list(status=status)["data"]]
        for status in MESSAGE_STATUSES
    }
    together = sender.request("GET", "/v1/messages", params={"status": MESSAGE_STATUSES}).json()

    assert {status: ids for status, ids in found.items() if ids} == {
        "delivered": [delivered],
        "queued": [waiting],
        "scheduled": [waiting],
        "rejected": [canceled],
        "canceled": [canceled],
    }
    assert [each["id"] for each in together["data"]] == [canceled, waiting, delivered]
    for status, id in (("scheduled", waiting), ("canceled", canceled)):
        with Tail(node, sender.account.key, status=status) as tail:
            assert tail.next("message")["message"]["id"] == id
