"""The wording of replies shows when those to MAIL, RCPT and BDAT have shifted."""

import pytest

from waybill_engine.smtp.replies import Reply
from waybill_engine.smtp.wording import Wording

STYLES = [
    ("2.1.0 Ok", "2.1.5 Ok", "2.0.0 Ok: {n} bytes queued as {n}A"),
    ("OK", "Accepted", " {n} byte chunk, total {n}"),
    ("2.1.0 Sender OK", "2.1.5 Recipient OK", "2.6.0 <{n}@example.com> Queued mail"),
    ("<{n}@example.com>... Sender ok", "<{n}@example.org>... Recipient ok", "{n} accepted"),
    ("ok", "ok", "queued {n}"),
]


def replies(style, number):
    return [Reply(250, (text.format(n=number).encode(),)) for text in style]


def lags(wording, three):
    return any(wording.lags(three[:count]) for count in (1, 2, 3))


@pytest.mark.parametrize("style", STYLES)
def test_only_shifted_replies_lag(style):
    wording, later = Wording.of(replies(style, 100)), replies(style, 200)
    stray = Reply(250, (b"Thank you",))

    assert wording.is_telling
    assert not lags(wording, later)
    assert lags(wording, [stray, *later[:2]])
    assert lags(wording, [stray, stray, later[0]])


@pytest.mark.parametrize("style", [("Ok", "Ok", "Ok: queued"), ("", "", ""), ()])
def test_replies_that_begin_alike_tell_nothing(style):
    assert not Wording.of(replies(style, 100)).is_telling
