"""Reading an expiry as people write it."""

from datetime import UTC, datetime, timedelta, timezone
from email.utils import format_datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from waybill_engine.config.units import Duration
from waybill_engine.errors import Refusal
from waybill_engine.intake.expiry import parse_expiry

START = datetime(2030, 1, 1, tzinfo=UTC)


@given(st.integers(1, 10**9), st.integers(-12 * 60, 14 * 60))
def test_every_spelling_of_a_moment_gives_that_moment(seconds, offset):
    moment = START + timedelta(seconds=seconds)
    local = moment.astimezone(timezone(timedelta(minutes=offset)))
    spellings = [
        local.isoformat(),
        format_datetime(local),
        f" {Duration(seconds).spelled().upper()}",
    ]
    spellings.append(format_datetime(moment.replace(tzinfo=None)))

    assert {parse_expiry("expiresAt", text, START) for text in spellings} == {moment}


@given(st.text(max_size=40) | st.from_regex(r"\d{1,3} (Jan|Feb) \d{1,6} \d\d:\d\d [+-]\d{4}"))
def test_any_text_is_read_or_refused_by_name(text):
    try:
        moment = parse_expiry("expiresAt", text)
    except Refusal as refusal:
        field = refusal.field
    else:
        field = "expiresAt" if moment is None or moment.utcoffset() == timedelta(0) else None
    assert field == "expiresAt"


@pytest.mark.parametrize(
    "text", ["900", "2031-01-01T10:00", "1 Jan 2031 10:00", "2029-12-31", "0s"]
)
def test_what_is_ambiguous_or_too_early_is_refused(text):
    with pytest.raises(Refusal, match="expiresAt"):
        parse_expiry("expiresAt", text, START)
