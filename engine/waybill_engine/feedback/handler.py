"""Recording bounces, complaints and unsubscribes. Only our own token identifies their message."""

from collections.abc import Sequence
from functools import partial

import structlog

from waybill_engine.concurrency.workers import STRANGERS, in_thread, share_of
from waybill_engine.config.settings import Settings
from waybill_engine.delivery.ledger_entries import diagnosis_detail, event_for, suppressed_event
from waybill_engine.failures.classify import Classifier
from waybill_engine.failures.outcomes import Outcome, suppresses
from waybill_engine.failures.unexplained import is_last_chance
from waybill_engine.feedback.parse_report import FeedbackReport, read_returned
from waybill_engine.feedback.provenance import provenance_of
from waybill_engine.mail.verp import UNSUBSCRIBE, MessageRef, read_token
from waybill_engine.net.resolver import Resolver
from waybill_storage.accounts import accounts
from waybill_storage.db.database import Database
from waybill_storage.db.keyring import Keyring
from waybill_storage.ids import new_id, now, show_id
from waybill_storage.ledger.chain import AccountRef, Detail
from waybill_storage.ledger.entries import (
    EVERY_STREAM,
    Entry,
    NewSuppressionRow,
    Status,
    StatusChange,
    SuppressionReason,
)
from waybill_storage.ledger.writer import Ledger
from waybill_storage.messages import messages
from waybill_storage.messages.messages import Message

log = structlog.get_logger()


class FeedbackHandler:
    def __init__(
        self,
        database: Database,
        keyring: Keyring,
        ledger: Ledger,
        resolver: Resolver,
        settings: Settings,
    ) -> None:
        self._resolver = resolver
        self._smtp = settings.smtp
        self._database = database
        self._keyring = keyring
        self._ledger = ledger
        self._settings = settings.delivery
        self._classifier = Classifier(settings.rules)

    def reconfigure(self, settings: Settings) -> None:
        self._classifier = Classifier(settings.rules)

    async def record_report(
        self, raw: bytes, references: Sequence[MessageRef], peer: str | None = None
    ) -> None:
        """Record the report in a returned mail, if it holds one.

        `references` come from the return paths that it was sent to. If there are none, the mail
        itself must quote a token. The simulator gives no `peer`.
        """
        if not references:
            returned = await in_thread(STRANGERS, partial(read_returned, raw))
            quoted = (read_token(self._keyring, token) for token in returned.tokens)
            references = (
                [reference for reference in quoted if reference][:1] if returned.report else []
            )
        origin = None
        for reference in references:
            if found := await self._find(reference):
                account_ref, message = found
                began = message.scheduled_at or message.created_at
                if (now() - began).total_seconds() > self._smtp.report_max_age:
                    log.info("report.too_late", message=show_id("msg", message.id))
                    continue
                read = partial(
                    read_returned, raw, message.recipient, self._classifier, message.provider
                )
                report, _ = await in_thread(share_of(account_ref.number, bulk=True), read)
                if report:
                    outcome = await self._outcome(account_ref, message, report)
                    source: Detail = {"simulated": True}
                    if peer:
                        origin = origin or await provenance_of(self._resolver, raw, peer)
                        source = origin.detail(message.address, self._smtp.trusted_reporters)
                    entry = self._entry(account_ref, message, report, outcome, source)
                    await self._ledger.write(entry)
                kind = report.kind if report else "neither"
                log.info("report.received", message=show_id("msg", message.id), kind=kind)

    async def subscription(self, token: str) -> tuple[AccountRef, Message] | None:
        reference = read_token(self._keyring, token, UNSUBSCRIBE)
        return await self._find(reference) if reference else None

    async def unsubscribe(self, account_ref: AccountRef, message: Message) -> None:
        suppression = _suppression(account_ref, message, "unsubscribe", message.stream)
        await self._ledger.write(
            Entry([suppressed_event(account_ref, suppression)], suppressions=[suppression])
        )

    async def _find(self, reference: MessageRef) -> tuple[AccountRef, Message] | None:
        account = await accounts.by_number(self._database, reference.account)
        message = account and await messages.get(self._database, *reference)
        return (account.ref, message) if account and message and message.address else None

    async def _outcome(
        self, account_ref: AccountRef, message: Message, report: FeedbackReport
    ) -> Outcome | None:
        """Return what a failure means, or None for a complaint."""
        if report.diagnosis is None:
            return None
        if not report.permanent:
            return Outcome("failed", report.diagnosis)
        suppress = suppresses(report.diagnosis.category, self._settings)
        outcome = Outcome("bounced", report.diagnosis, suppress)
        if (
            outcome.unexplained
            and not suppress
            and await is_last_chance(self._database, account_ref.number, message.address)
        ):
            return outcome._replace(suppress=True, repeated=True)
        return outcome

    def _entry(
        self,
        account_ref: AccountRef,
        message: Message,
        report: FeedbackReport,
        outcome: Outcome | None,
        source: Detail,
    ) -> Entry:
        status: Status
        detail: Detail = {"report": report.format, "reporter": report.reporter, **source}
        if outcome is None:
            status = "complained"
            suppression = _suppression(account_ref, message, "complaint", message.stream)
            suppress = True
        else:
            status = "bounced"
            suppression = _suppression(account_ref, message, "hard_bounce", EVERY_STREAM)
            suppress = outcome.suppress
            detail |= {
                **diagnosis_detail(outcome),
                "code": report.code,
                "enhancedCode": report.status,
                "response": report.diagnostic,
            }
        change = StatusChange(
            new_id(), account_ref.number, message.id, "report", status, now(), suppressed=suppress
        )
        event = event_for(change, account_ref, status, {**detail, "suppressed": suppress})
        if not suppress:
            return Entry([event], changes=[change])
        suppression = suppression._replace(
            detail=report.diagnostic, smtp_status=report.status, cause=change.id
        )
        return Entry(
            [event, suppressed_event(account_ref, suppression)],
            changes=[change],
            suppressions=[suppression],
        )


def _suppression(
    account_ref: AccountRef, message: Message, why: SuppressionReason, stream: str
) -> NewSuppressionRow:
    return NewSuppressionRow(
        account=account_ref.number,
        address=message.address,
        stream=stream,
        id=new_id(),
        reason=why,
        detail=None,
        smtp_status=None,
        message=message.id,
        created_at=now(),
        cause=None,
    )
