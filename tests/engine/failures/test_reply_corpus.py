"""Real refusals, from ActiveCampaign/smtp-field-manual. The labels here are model-labelled."""

import re
from pathlib import Path

import pytest

from waybill_engine.config.settings import DeliverySettings
from waybill_engine.failures.classify import Classifier
from waybill_engine.failures.outcomes import decide
from waybill_engine.smtp.client import Result, Stage
from waybill_engine.smtp.replies import Reply

CORPUS = Path(__file__).parents[4] / "shared" / "replies" / "field-manual.tsv"

pytestmark = pytest.mark.skipif(not CORPUS.is_file(), reason="../shared/replies is absent")

# By line of the file. Every other reply leaves the address possibly alive.
DEAD_AT_RCPT = {39, 44, 46, 47, 54, 58, 59, 62, 70, 71, 72, 75, 78, 80, 82, 87, 92, 96, 100, 126}
DEAD_AFTER_THE_DOT = {66, 68, 119, 132, 133, 139}
UNCLEAR = {42, 61, 65, 110, 134}


def suppressing(stage):
    found = set()
    for number, line in enumerate(CORPUS.read_text().splitlines()[1:], 2):
        _, code, text = line.split("\t")
        result = Result(stage, Reply(int(code), (re.sub(r"^\d{3}[ -]", "", text).encode(),)))
        if decide(result, Classifier().diagnose(result), 1, 0, DeliverySettings()).suppress:
            found.add(number)
    return found


@pytest.mark.parametrize("stage", [Stage.RCPT, Stage.DATA, Stage.MESSAGE])
def test_no_live_address_is_suppressed_at_any_stage(stage):
    assert suppressing(stage) <= DEAD_AT_RCPT | DEAD_AFTER_THE_DOT | UNCLEAR


def test_plainly_dead_addresses_are_suppressed():
    found = suppressing(Stage.RCPT) & DEAD_AT_RCPT | suppressing(Stage.MESSAGE) & DEAD_AFTER_THE_DOT
    print(f"{len(found)} of {len(DEAD_AT_RCPT | DEAD_AFTER_THE_DOT)} dead addresses")
    assert len(found) >= 0.9 * len(DEAD_AT_RCPT | DEAD_AFTER_THE_DOT)
