import pytest
from hypothesis import given
from hypothesis import strategies as st

from waybill_engine.config.settings import DeliverySettings
from waybill_engine.failures.classify import Classifier
from waybill_engine.failures.outcomes import decide
from waybill_engine.smtp.client import Result, Stage
from waybill_engine.smtp.replies import Reply


def outcome(stage, line, settings=None, attempt=1, age=0):
    result = Result(Stage(stage), Reply(int(line[:3]), (line[4:].encode(),)))
    return decide(
        result, Classifier().diagnose(result), attempt, age, settings or DeliverySettings()
    )


@pytest.mark.parametrize(
    ("stage", "line", "category", "suppress"),
    [
        ("rcpt", "550 5.1.1 No such user here", "mailbox_unknown", True),
        ("rcpt", "550 5.1.1 <spam-quota@example.org>: no", "mailbox_unknown", True),
        ("rcpt", "550 5.7.1 Unknown recipient", "mailbox_unknown", True),
        ("message", "554 This user doesn't have an example.org account", "mailbox_unknown", True),
        ("rcpt", "550 No", "other", False),
        ("rcpt", "550 5.7.1 Your IP has a poor reputation", "reputation", False),
        ("rcpt", "554 Client host [192.0.2.1] blocked using a DNSBL", "reputation", False),
        ("rcpt", "550 5.1.1 Rate limit exceeded", "rate_limit", False),
        ("rcpt", "552 5.2.2 Mailbox is full", "mailbox_full", False),
        ("rcpt", "550 5.1.0 Sender address rejected: user unknown", "sender", False),
        ("rcpt", "554 5.7.1 Relay access denied", "policy", False),
        ("mail", "550 5.1.1 User unknown", "sender", False),
        ("message", "550 5.7.26 Rejected by the domain's DMARC policy", "authentication", False),
        ("message", "552 5.3.4 Message too big", "size", False),
        ("message", "554 Transaction failed", "content", False),
        ("data", "554 Transaction failed", "content", False),
        ("rcpt", "550 5.7.1 Sender domain not found", "sender", False),
        ("rcpt", "550 5.7.1 Sender address does not exist", "sender", False),
        ("rcpt", "550 5.7.1 Client host not found", "sender", False),
        ("rcpt", "550 5.7.1 Bad IP address", "sender", False),
        ("rcpt", "550 Access denied - Invalid HELO name", "sender", False),
        ("message", "550 5.6.0 Invalid From address", "sender", False),
    ],
)
def test_a_5xx_bounces_and_suppresses_only_a_dead_address(stage, line, category, suppress):
    decided = outcome(stage, line)
    assert (decided.type, decided.category, decided.suppress) == ("bounced", category, suppress)
    assert outcome(stage, line, DeliverySettings(suppress="every-5xx")).suppress


@pytest.mark.parametrize(
    ("stage", "line"),
    [
        ("rcpt", "452 4.5.3 Too many recipients"),
        ("rcpt", "552 Too many recipients"),
        ("rcpt", "552 5.5.3 Limit reached"),
        ("rcpt", "450 4.1.1 User unknown"),
        ("greeting", "554 No service"),
        ("ehlo", "550 Go away"),
        ("mail", "530 5.7.0 Must issue a STARTTLS command first"),
    ],
)
def test_these_defer_and_suppress_nobody(stage, line):
    decided = outcome(stage, line, DeliverySettings(suppress="every-5xx"))
    assert (decided.type, decided.suppress) == ("deferred", False)


@given(st.integers(1, 100), st.floats(0, 6 * 86_400))
def test_no_retry_is_timed_past_the_greatest_age(attempt, age):
    decided = outcome("rcpt", "451 Later", attempt=attempt, age=age)
    if age >= DeliverySettings().max_age:
        assert decided.type == "failed"
    else:
        assert 0 < decided.retry_in <= min(DeliverySettings().max_age - age, 4 * 3600 * 1.15)


def test_retries_are_spread_around_their_schedule():
    delays = {outcome("rcpt", "451 Later", attempt=2).retry_in for _ in range(50)}
    assert len(delays) > 40 and all(255 <= delay <= 345 for delay in delays)
