"""Finding automatic suppressions that today's rules would not have made."""

from collections.abc import AsyncIterator
from typing import NamedTuple

from waybill_engine.config.refusals import DEAD_ADDRESS, Category
from waybill_engine.config.settings import Settings
from waybill_engine.failures.classify import Classifier, Diagnosis, stage_in
from waybill_engine.failures.outcomes import suppresses
from waybill_engine.smtp.client import Stage
from waybill_storage.db.database import Database
from waybill_storage.ledger.chain import Detail
from waybill_storage.messages.bounce_history import AutomaticSuppression, automatic_suppressions


class Doubtful(NamedTuple):
    suppression: AutomaticSuppression
    diagnosis: Diagnosis


async def doubtful_suppressions(
    database: Database, settings: Settings, account: int
) -> AsyncIterator[list[Doubtful]]:
    classifier = Classifier(settings.rules)
    async for batch in automatic_suppressions(database, account):
        diagnoses = ((each, _diagnose_again(each.bounce, classifier)) for each in batch)
        yield [
            Doubtful(each, diagnosis)
            for each, diagnosis in diagnoses
            if diagnosis and not suppresses(diagnosis.category, settings.delivery)
        ]


def _diagnose_again(bounce: Detail, classifier: Classifier) -> Diagnosis | None:
    """Return None if the suppression rests on more than the reply that the record shows."""
    text = bounce.get("response") or ""
    stage = Stage(bounce["stage"]) if "stage" in bounce else stage_in(text)
    if stage is Stage.DNS:
        return None
    diagnosis = classifier.diagnose_text(
        text, bounce.get("code"), stage, bounce.get("provider"), bounce.get("enhancedCode")
    )
    # The evidence was elsewhere in the report, or was a run of such refusals.
    in_the_report = "report" in bounce and bounce.get("category") in DEAD_ADDRESS
    if diagnosis.category is Category.OTHER and (in_the_report or bounce.get("repeated")):
        return None
    return diagnosis
