"""Forwarding mail for postmaster@ and abuse@, through the queue like any other."""

from waybill_engine.accounts.cache import Caller
from waybill_engine.concurrency.workers import STRANGERS, in_thread
from waybill_engine.config.settings import Settings
from waybill_engine.errors import ErrorType, Refusal
from waybill_engine.intake.accept import Intake
from waybill_engine.intake.draft import Draft
from waybill_engine.intake.from_smtp import SubmittedMessage
from waybill_engine.mail.addresses import Address, parse_address
from waybill_storage.accounts import accounts, api_keys
from waybill_storage.db.database import Database

DAILY_LIMIT = 10_000  # anyone may write to these addresses


async def forward(database: Database, intake: Intake, settings: Settings, raw: bytes) -> None:
    async with intake.drafting(STRANGERS, len(raw)):
        draft = await in_thread(STRANGERS, lambda: _draft(settings, raw))
        answer = await intake.forward(await _caller(database), draft)
    if isinstance(answer, Refusal):  # its message could reveal the operator's address
        raise Refusal(ErrorType.INTERNAL, "This cannot be forwarded now.")


def _draft(settings: Settings, raw: bytes) -> Draft:
    assert settings.smtp.postmaster is not None
    sender = Address("postmaster", settings.bounce_domain)
    message = SubmittedMessage(raw)  # it counts hops, in case the operator's address leads here
    message.repair(smtputf8=False)
    return message.draft(sender, [parse_address(settings.smtp.postmaster)], settings.hostname)


async def _caller(database: Database) -> Caller:
    account = await accounts.find(database, accounts.POSTMASTER)
    if account is None:
        async with database.transaction() as transaction:
            if made := await accounts.create(transaction, accounts.POSTMASTER, "live"):
                await accounts.limit_daily(transaction, made.number, DAILY_LIMIT)
                await api_keys.create(transaction, made, "forwarding", scopes=())
        return await _caller(database)
    return Caller(account, account.ref, (await api_keys.page(database, account.number))[-1][1])
