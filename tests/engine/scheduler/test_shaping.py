"""The arithmetic of shaping, what counts as trouble, and the settings that are refused."""

import re

import pytest

from waybill_engine.config.load import BadSetting, load_settings
from waybill_engine.config.providers import Providers
from waybill_engine.config.settings import Settings
from waybill_engine.failures.classify import Classifier
from waybill_engine.failures.outcomes import Trouble, trouble_in
from waybill_engine.routing.mx import Exchanger, Route
from waybill_engine.scheduler.limits import place
from waybill_engine.scheduler.shaping import (
    FAILURES_TO_TRIP,
    MIN_SUCCESSES_PER_STEP,
    Breaker,
    Window,
)
from waybill_engine.smtp.client import Result, Stage
from waybill_engine.smtp.replies import ReplyParser


def successes_to_widen(window):
    size = window.size
    for count in range(1, 5000):
        window.succeed()
        if window.size > size:
            return count
    return None


def tripped_breaker():
    breaker = Breaker([60, 300, 900], max_suspension=600)
    assert [breaker.fail(n, now=0) for n in range(FAILURES_TO_TRIP)] == [False] * (
        FAILURES_TO_TRIP - 1
    ) + [True]
    return breaker


def test_a_window_narrows_below_what_was_open_but_never_shuts():
    window = Window(20)
    window.narrow(6)
    assert window.size == 5
    window.narrow(1)
    assert window.size == 1


def test_a_window_widens_more_slowly_after_each_failed_step():
    window, waits = Window(20), []
    for _ in range(8):
        window.narrow(6)
        waits.append(successes_to_widen(window))
    assert waits == [25, 50, 100, 200, 400, 800, 1000, 1000]


def test_a_window_reopens_quickly_after_a_suspension_and_stops_at_its_ceiling():
    window = Window(5)
    window.start_again()
    assert sum(successes_to_widen(window) for _ in range(4)) < MIN_SUCCESSES_PER_STEP
    assert successes_to_widen(window) is None and window.size == 5


def test_neither_one_message_nor_scattered_failures_trip_a_breaker():
    breaker = Breaker([60], max_suspension=600)
    assert not any(breaker.fail("the same", now) for now in range(20))
    for now in range(20):
        breaker.succeed(now)
        assert not breaker.fail(now, now)


def test_each_failed_probe_lengthens_a_suspension_up_to_the_longest():
    breaker = tripped_breaker()
    assert breaker.until == pytest.approx(60, rel=0.15)
    assert breaker.fail("probe", 100) and breaker.until - 100 == pytest.approx(300, rel=0.15)
    assert breaker.fail("probe", 500) and breaker.until == 1100


def test_only_a_probe_changes_a_suspension():
    breaker = tripped_breaker()
    breaker.succeed(1)
    assert not breaker.fail("in flight", 1) and breaker.tripped
    breaker.succeed(100)
    assert not breaker.tripped


@pytest.mark.parametrize(
    ("stage", "line", "trouble"),
    [
        (Stage.CONNECT, None, Trouble.UNREACHABLE),
        (Stage.DNS, None, Trouble.UNREACHABLE),
        (Stage.GREETING, "554 No service", Trouble.UNREACHABLE),
        (Stage.AUTH, "535 5.7.8 Bad credentials", Trouble.UNREACHABLE),
        (Stage.GREETING, "421 Try later", Trouble.THROTTLED),
        (Stage.MESSAGE, "451 4.7.28 Unusual rate of mail", Trouble.THROTTLED),
        (Stage.RCPT, "554 5.7.1 Blocked using zen.spamhaus.org", Trouble.BLOCKED),
        (Stage.RCPT, "450 4.2.1 The user is receiving mail too quickly", None),
        (Stage.GREETING, "421 Greylisted", None),
        (Stage.RCPT, "452 4.2.2 Mailbox full", None),
        (Stage.RCPT, "550 5.1.1 No such user", None),
        (Stage.MESSAGE, "550 5.7.1 This looks like spam", Trouble.MESSAGES_REFUSED),
        (Stage.MESSAGE, "552 5.3.4 Too big", None),
        (Stage.MESSAGE, "550 5.7.26 Rejected by DMARC", Trouble.DOMAIN_REFUSED),
        (Stage.MESSAGE, None, None),
    ],
)
def test_trouble_is_what_concerns_the_whole_destination(stage, line, trouble):
    parser = ReplyParser(lambda _: None)
    parser.feed(f"{line}\r\n".encode() if line else b"")
    result = Result(stage, parser.next_reply())
    assert trouble_in(result, Classifier().diagnose(result), at_provider=False) is trouble


def test_one_domains_dns_is_not_its_providers_trouble():
    result = Result(Stage.DNS, error="No route")
    assert trouble_in(result, Classifier().diagnose(result), at_provider=True) is None


@pytest.mark.parametrize(
    ("host", "name", "limits"),
    [
        ("aspmx.l.google.com", "Google", (5, 50)),
        ("example-org.mail.protection.outlook.com", "Microsoft", (5, 50)),
        ("mta5.am0.yahoodns.net", "Yahoo", (10, 20)),
        ("mx.notgoogle.com", "mx.notgoogle.com", (10, 100)),
    ],
)
def test_the_large_providers_have_cautious_limits(host, name, limits):
    route = Route("example.org", (Exchanger(10, host),), provider=Providers({}).of(host))
    placement = place(route, Settings())
    assert (placement.destination, placement.limits[:2]) == (name, limits)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ('destinations.google.max_rate = "fast"', "destinations.google.max_rate"),
        ("destinations.gogle.max_connections = 1", "destinations.gogle"),
        ('destinations.default.mx_suffix = "a.example"', "destinations.default.mx_suffix"),
        ('destinations.default.smarthost = "none"', "destinations.default.smarthost"),
        ('sources.a.address = "0.0.0.0"', "sources.a.address"),
        ('sources.a.address = "127.0.0.2, 127.0.0.3"', "sources.a"),
        ('sources.a = {address = "127.0.0.2", daily_cap = 0}', "sources.a.daily_cap"),
        ('sources = {a.address = "127.0.0.2", b.address = "127.0.0.2"}', "sources.b.address"),
        ('pools.default.sources = ["a"]', "pools.default.sources"),
        ('smarthosts.r.address = "relay.example"', "smarthosts.r.address"),
        ('smarthosts.r = {address = "r.example:25", username = "u"}', "smarthosts.r"),
        ('smarthosts.r = {address="r:25", username="u", password="p", tls="none"}', "smarthosts.r"),
    ],
)
def test_a_bad_setting_names_itself(tmp_path, text, name):
    (file := tmp_path / "waybill.toml").write_text(text)
    with pytest.raises(BadSetting, match=f"^{re.escape(name)}"):
        load_settings(file, {})
