import re
from datetime import UTC, datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from waybill_engine.config.load import BadSetting, load_settings
from waybill_engine.config.units import Duration, HostPort, Rate, parse_time


@pytest.fixture
def load(tmp_path):
    def load(text="", **variables):
        (file := tmp_path / "waybill.toml").write_bytes(text.encode())
        return load_settings(file, variables)

    return load


def test_a_variable_overrides_the_file(load):
    settings = load(
        '[delivery]\nport = 2525\nlease = "9s"',
        WAYBILL_DELIVERY__PORT="26",
        WAYBILL_DELIVERY__RETRY_SCHEDULE="1m, 2m",
        WAYBILL_DNS__NAMESERVERS='["127.0.0.1:5353", "::1"]',
        WAYBILL_API_KEY="not a setting",
    )
    assert (settings.delivery.port, settings.delivery.lease) == (26, 9)
    assert settings.delivery.retry_schedule == (60, 120)
    assert list(map(str, settings.dns.nameservers)) == ["127.0.0.1:5353", "[::1]:53"]


def test_a_file_saved_on_windows_in_other_letter_case_is_the_same(load):
    settings = load('\ufeff[Destinations."Example.ORG."]\r\nMax-Rate = "100 / S"\r\n')
    assert settings.destinations["example.org"].max_rate == Rate(100, 1)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[delivery]\nmax_sesions = 1", "delivery.max_sesions: there is no such setting; did you"),
        ("[delivery]\nlease = 30", "delivery.lease: '30' is not a duration with a unit"),
        ("[delivery]\nport = 70000", "delivery.port"),
        ('[delivery]\nallow_networks = ["x"]', "delivery.allow_networks.0"),
        ('[destinations."a.example"]\nmax_connections = 0', "destinations.a.example.max_conn"),
        ("[destinations.a.example]\nmax_connections = 1", "quote a name"),
        ("hostname = ", "waybill.toml"),
    ],
)
def test_a_bad_setting_is_named(load, text, named):
    with pytest.raises(BadSetting, match=re.escape(named)):
        load(text)


@given(st.integers(0, 99), st.integers(1, 99), st.sampled_from(["{}h{}m", " {} Hours {} min"]))
def test_durations_add_up(hours, minutes, spelling):
    assert Duration.parse(spelling.format(hours, minutes)) == hours * 3600 + minutes * 60


@given(st.ip_addresses().map(str), st.integers(0, 65_535))
def test_an_endpoint_reads_back(host, port):
    assert HostPort.parse(str(HostPort(host, port))) == HostPort(host, port)


@given(st.datetimes(datetime(1900, 1, 1), datetime(9000, 1, 1)), st.integers(-720, 840))  # noqa: DTZ001
def test_a_time_with_any_offset_is_the_same_moment(local, minutes):
    moment = local.replace(tzinfo=timezone(timedelta(minutes=minutes)))
    for text in (moment.isoformat(), moment.isoformat(" "), moment.isoformat().replace("+", " ")):
        assert parse_time(text) == moment


def test_a_bare_date_is_midnight_utc_and_a_bare_time_is_ambiguous():
    assert parse_time("2026-08-26") == datetime(2026, 8, 26, tzinfo=UTC)
    with pytest.raises(ValueError, match="offset"):
        parse_time("2026-08-26T09:00")
