"""The bench runs and reports. Its figures are not judged here."""

import json
import math
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import dns.exception
import dns.message
import dns.query
import pytest

from bench import sink, wildcard_dns
from bench.neighbours.gauges import longest_lag
from bench.wildcard_dns import Zone
from rig import opendkim, unbound

pytestmark = pytest.mark.skipif(
    bool(sink.why_unavailable()), reason="the bench needs Postfix's smtp-sink"
)


def measure(tmp_path, *arguments):
    """The table and the rows of a run that counts. Only a missed target excuses status 1."""
    results = tmp_path / "results.json"
    run = subprocess.run(
        [sys.executable, "-m", "bench", *arguments, f"--json={results}"],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        check=False,
    )
    assert results.exists(), run.stderr
    rows = json.loads(results.read_text())["rows"]
    assert run.returncode == int(any(row["met"] is False for row in rows)), run.stderr
    return run.stdout, rows


def test_a_scenario_prints_a_table_and_writes_json_and_a_chart(tmp_path):
    chart = tmp_path / "chart.svg"
    table, rows = measure(
        tmp_path,
        *("throughput", "--systems", "batch", "smtp", "--messages=50", "--runs=1"),
        *("--connections=20", "--workers=1", f"--chart={chart}"),
    )
    units = [row["unit"] for row in rows]
    assert units == ["messages/s"] * 2 + ["signatures/s"] + ["%"] * 2 + ["ms"] * 4
    for row in rows:
        # So few messages may take PostgreSQL less than one tick of the clock.
        assert row["value"] > 0 or row["measure"].endswith("PostgreSQL")
        assert row["measure"] in table
        assert row["measure"] in "".join(ElementTree.parse(chart).getroot().itertext())


@pytest.mark.parametrize(
    "arguments",
    [
        "reads --sizes=2000 --requests=3 --only=verify",
        "receipts --events=3000 --requests=3",
        "reads --sizes=2000 --requests=1 --only=operator",
        "backlog --backlog=500 --messages=50 --runs=1",
    ],
)
def test_mail_loaded_by_sql_fits_the_schema(tmp_path, arguments):
    _, rows = measure(tmp_path, *arguments.split())
    assert rows[0]["value"] > 0


NO_UNBOUND = unbound.why_unavailable()
NO_PEER = NO_UNBOUND or opendkim.why_unavailable()


@pytest.mark.skipif(bool(NO_PEER), reason=str(NO_PEER))
@pytest.mark.parametrize("arguments", ["realistic --way=batch", "domains"])
def test_both_systems_find_every_domain_through_unbound(tmp_path, arguments):
    _, rows = measure(tmp_path, *arguments.split(), "--messages=40", "--runs=1", "--workers=1")
    waybill, postfix, lead = (row["value"] for row in rows[:3])
    assert lead == pytest.approx(waybill / postfix)
    for part in ("workers", "Postfix"):
        (cpu,) = (row["value"] for row in rows if row["measure"].endswith(f"a message, {part}"))
        assert cpu > 0


@pytest.mark.skipif(bool(NO_UNBOUND), reason=str(NO_UNBOUND))
def test_round_trips_are_counted_with_and_without_chunking(tmp_path):
    _, (chunking, pipelining) = measure(tmp_path, "round-trips", "--messages=30")
    assert chunking["value"] > 0
    assert pipelining["value"] >= 1  # DATA must be answered before the content is sent


def test_neighbours_applies_its_pressure_and_times_the_mail_beside_it(tmp_path):
    cases = ["fast-dns", "dot-lines", "health-checks"]
    _, rows = measure(tmp_path, "neighbours", "--scale=0.01", "--cases", *cases)
    values = {row["measure"]: row["value"] for row in rows}
    for case in cases:
        checks = [row["met"] for row in rows if row["measure"].startswith(f"{case}: pressure,")]
        assert set(checks) == {True}
        assert values[f"{case}: B's never arrived"] < values[f"{case}: B's messages"]
        assert values[f"{case}: peak memory"] > 0
    assert values["fast-dns: A's send to arrival, p99"] > 0


def test_the_longest_lag_is_the_highest_bucket_with_a_sample():
    assert longest_lag({0.01: 5, 0.05: 7, 1: 7, math.inf: 7}).value == 50
    beyond = longest_lag({0.01: 5, 1: 5, math.inf: 6})
    assert (beyond.measure, beyond.value) == ("longest loop lag, over", 1000)


def test_wildcard_dns_answers_at_once_late_or_never():
    delays = {"fast.example": 0, "slow.example": 0.3, "silent.example": None}
    zones = {suffix: Zone("127.0.0.9", delay) for suffix, delay in delays.items()}
    with wildcard_dns.running(zones) as server:
        host, port = server.address.split(":")

        def ask(name, kind, timeout=5):
            return dns.query.udp(dns.message.make_query(name, kind), host, timeout, int(port))

        assert str(ask("d7.fast.example", "MX").answer[0][0]) == "10 mx.d7.fast.example."
        late = ask("mx.d7.slow.example", "A")
        assert str(late.answer[0][0]) == "127.0.0.9"
        assert late.time >= 0.3
        with pytest.raises(dns.exception.Timeout):
            ask("d7.silent.example", "MX", timeout=0.4)
        assert server.queries("silent.example") == 1
