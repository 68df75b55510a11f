"""Mail that waits for its time, and can be called back until then."""

from datetime import UTC, datetime, timedelta, timezone
from email import message_from_string
from email.utils import parsedate_to_datetime

import pytest
from posthaste import ScheduleError

from rig.sender import history


def from_now(**length):
    return datetime.now(UTC).replace(microsecond=0) + timedelta(**length)


def test_scheduled_mail_waits_and_is_dated_for_its_time(live, mx, domain):
    due = from_now(days=1)
    shown = f"{due:%Y-%m-%dT%H:%M:%S}.000Z"
    local = due.astimezone(timezone(timedelta(hours=5, minutes=45)))

    sent = live.send(f"later@{domain}", scheduled_at=local.isoformat())
    live.attempt(f"now@{domain}")

    message = live.read(sent["id"])
    assert (sent["status"], sent["scheduledAt"]) == ("scheduled", shown)
    assert (message["status"], message["scheduledAt"]) == ("queued", shown)
    assert (message["attempts"], message["smtp"]) == (0, None)
    assert history(message) == ["accepted", "scheduled"]
    assert message["queue"]["nextAttemptAt"] == shown and message["queue"]["waitingFor"]
    assert parsedate_to_datetime(message_from_string(message["content"]["raw"])["Date"]) == due
    assert [mail.recipient for mail in mx.mail] == [f"now@{domain}"]


def test_scheduled_mail_goes_when_its_time_comes_and_then_cannot_be_cancelled(live, mx, domain):
    # A time that has passed on arrival means "now", so a slow machine needs a longer lead.
    for lead in (0.5, 2, 8, 32):
        due = datetime.now(UTC) + timedelta(seconds=lead)
        sent = live.send(f"a@{domain}", scheduled_at=due.isoformat(timespec="milliseconds"))
        if sent["status"] == "scheduled":
            break

    message = live.tried(sent["id"])

    (attempted,) = (event for event in message["waybill"] if event["type"] == "attempted")
    assert message["status"] == "delivered"
    assert sent["scheduledAt"] == due.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    assert datetime.fromisoformat(attempted["at"]) >= datetime.fromisoformat(sent["scheduledAt"])
    with pytest.raises(ScheduleError) as refusal:
        live.sdk.emails.cancel_schedule(message["id"])
    assert refusal.value.type == "not_scheduled"


def test_cancelling_rejects_the_message_and_may_be_repeated(live, mx, domain):
    sent = live.send(f"a@{domain}", scheduled_at=from_now(hours=1).isoformat())

    live.sdk.emails.cancel_schedule(sent["id"])
    live.sdk.emails.cancel_schedule(sent["id"])

    message = live.read(sent["id"])
    assert (message["status"], message["queue"], message["recordIntact"]) == (
        "rejected",
        None,
        True,
    )
    assert history(message) == ["accepted", "scheduled", "schedule_canceled"]


def test_mail_that_waits_for_a_retry_has_no_schedule_to_cancel(sandbox, domain):
    message = sandbox.attempt(f"defer@{domain}")

    with pytest.raises(ScheduleError) as refusal:
        sandbox.sdk.emails.cancel_schedule(message["id"])

    assert refusal.value.type == "not_scheduled"
    assert sandbox.read(message["id"])["status"] == "queued"
