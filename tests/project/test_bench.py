"""The bench runs and reports. Its figures are not judged here."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from bench import sink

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
    assert len(rows) == 2
    for row in rows:
        assert row["value"] > 0
        assert row["measure"] in table
        assert row["measure"] in "".join(ElementTree.parse(chart).getroot().itertext())


@pytest.mark.parametrize(
    "arguments",
    [
        "reads --sizes=2000 --requests=3 --only=verify",
        "backlog --backlog=500 --messages=50 --runs=1",
    ],
)
def test_mail_loaded_by_sql_fits_the_schema(tmp_path, arguments):
    _, rows = measure(tmp_path, *arguments.split())
    assert rows[0]["value"] > 0
