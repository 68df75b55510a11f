"""Real returned mail, from sisimai/set-of-emails, against the Sisimai project's labels."""

import csv
import re
import zlib
from pathlib import Path

import pytest

from waybill_engine.config.settings import DeliverySettings
from waybill_engine.failures.outcomes import suppresses
from waybill_engine.feedback.parse_report import read_returned

CORPUS = Path(__file__).parents[4] / "shared" / "bounces"

pytestmark = pytest.mark.skipif(not CORPUS.is_dir(), reason="../shared/bounces is absent")


def expected_kind(reason, raw):
    """The labels count delay notices as bounces, and every feedback report as a complaint."""

    def says(pattern):
        return re.search(pattern, raw, re.IGNORECASE | re.MULTILINE)

    if reason in ("vacation", "delivered"):
        return None
    if reason == "feedback":
        other = says(rb"^feedback-type: *(auth-failure|not-spam|opt-out)|^subject: unsubscribe")
        return None if other else "complaint"
    delayed = says(rb"^action: *delayed|^subject:.*(\(delay\)|warning|delayed)")
    return None if delayed and not says(rb"^action: *failed") else "failure"


def judged(held_out):
    """Each file's first recipient. A third of the files, chosen by name, is judged apart."""
    with (CORPUS / "expected.tsv").open() as table:
        rows = [row for row in csv.DictReader(table, delimiter="\t") if row["recipient_n"] == "1"]
    for row in rows:
        if (zlib.crc32(row["file"].encode()) % 3 == 0) == held_out:
            raw = (CORPUS / "mail" / row["file"]).read_bytes()
            report = read_returned(raw).report
            dead = bool(
                report and report.permanent and suppresses(report.category, DeliverySettings())
            )
            kind_agrees = (report and report.kind) == expected_kind(row["reason"], raw)
            yield row, report, kind_agrees, dead == (row["hardbounce"] == "1")


@pytest.mark.parametrize("held_out", [False, True])
def test_real_mail_is_told_apart_and_dead_addresses_are_found(held_out):
    _, _, kinds, dead = zip(*judged(held_out), strict=True)
    print(f"of {len(kinds)} files: kind agrees for {sum(kinds)}, dead address for {sum(dead)}")
    assert sum(kinds) / len(kinds) >= 0.95
    assert sum(dead) / len(dead) >= 0.85
