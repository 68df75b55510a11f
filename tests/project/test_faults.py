"""The fault suite, in short."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the suite needs Linux")

FAULTS = ["hang-up at .", "node killed", "standby promoted", "node frozen", "database killed"]
SABOTAGE = ["loss", "duplicate", "tail", "chain", "exit"]


def can_split():
    probe = "unshare --net nft list tables"
    return subprocess.run(probe, shell=True, capture_output=True, check=False).returncode == 0


def run(directory, *arguments):
    """The suite's exit status and its rows."""
    results = directory / "results.json"
    command = [sys.executable, "-m", "bench.faults", "--messages=100", "--rate=60", *arguments]
    with subprocess.Popen([*command, f"--json={results}"], cwd=Path(__file__).parents[2]) as suite:
        try:
            status = suite.wait()
        finally:
            suite.terminate()  # not a kill, which would leave its servers running
    return status, json.loads(results.read_text())["rows"]


def test_acknowledged_mail_survives_faults(tmp_path):
    status, rows = run(tmp_path, f"--faults={len(FAULTS)}", *(f"--only={name}" for name in FAULTS))
    assert breaches(rows) == {}
    assert status == 0
    values = {row["measure"]: row["value"] for row in rows}
    assert values["Messages acknowledged"] >= 100
    assert values["Events seen by tails"] >= 3 * values["Messages acknowledged"]
    assert values["Events seen by webhooks"] == values["Events seen by tails"]
    assert values["Acknowledged over SMTP"] > 0
    assert values["Received over TLS"] > 0
    assert values["Messages received more than once"] > 0
    assert values["Probes while the database was away"] == 12


@pytest.mark.skipif(not can_split(), reason="a split needs nft and a network namespace")
def test_acknowledged_mail_survives_a_split_network(tmp_path):
    status, rows = run(tmp_path, "--faults=1", "--only=network split")
    assert breaches(rows) == {}  # a split that drops no packet is one
    assert status == 0


def test_after_a_rolling_restart_the_audit_finds_only_what_was_sabotaged(tmp_path):
    status, rows = run(tmp_path, "rolling", "--faults=3", *(f"--sabotage={n}" for n in SABOTAGE))
    assert breaches(rows) == {
        "Acknowledged, never received": 1,
        "Acknowledged, not delivered in the ledger": 1,
        "Messages received more than once": 1,
        "Duplicates without an unknown outcome": 1,
        "Events missing from a tail": 1,
        "Events that never reached their webhook": 1,
        "Chains that do not verify": 2,
        "Nodes that exited unasked or uncleanly": 1,
    }
    assert status == 1


def breaches(rows):
    return {row["measure"]: row["value"] for row in rows if row["met"] is False}
