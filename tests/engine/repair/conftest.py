from datetime import UTC, datetime

import pytest

from waybill_engine.intake.from_smtp import draft_from_smtp
from waybill_engine.mail.addresses import Address


@pytest.fixture(scope="session")
def submit():
    """Give a submission's draft, and the message that would be signed, without its Received."""

    def submit(raw, envelope_sender="app@example.com", smtputf8=False):
        draft = draft_from_smtp(
            raw, envelope_sender, [Address("a", "example.org")], "mta.example", smtputf8
        )
        header, body, _ = draft.render(datetime(2026, 1, 1, tzinfo=UTC), "id@example.com")
        return draft, header.split(b"\r\n", 2)[2] + b"\r\n" + body

    return submit
