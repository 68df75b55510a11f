"""The bench runs and reports. Its figures are not judged here."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from bench import sink


@pytest.mark.skipif(bool(sink.why_unavailable()), reason="the bench needs Postfix's smtp-sink")
def test_a_scenario_prints_a_table_and_writes_json_and_a_chart(tmp_path):
    results, chart = tmp_path / "results.json", tmp_path / "chart.svg"
    command = [sys.executable, "-m", "bench", "throughput", "--systems", "batch", "smtp"]
    command += ["--messages=50", "--runs=1", "--connections=20", "--workers=1"]
    table = subprocess.check_output(
        [*command, f"--json={results}", f"--chart={chart}"],
        cwd=Path(__file__).parents[1],
        text=True,
    )
    rows = json.loads(results.read_text())["rows"]
    assert len(rows) == 2
    for row in rows:
        assert row["value"] > 0
        assert row["measure"] in table
        assert row["measure"] in "".join(ElementTree.parse(chart).getroot().itertext())
