"""Handle mail that an application submits over SMTP. The password is an API key."""

from typing import TypeGuard

import structlog

from waybill_api.clients.addresses import ClientAddress, is_within
from waybill_api.clients.connections import AcceptedConnection
from waybill_api.services import Services
from waybill_api.smtp.errors import errors_as_replies
from waybill_engine.accounts.cache import Caller
from waybill_engine.concurrency.workers import in_thread, share_of
from waybill_engine.errors import ErrorType, Refusal, quoted
from waybill_engine.intake.accept import BULK_BYTES, Accepted
from waybill_engine.intake.draft import Draft
from waybill_engine.intake.from_smtp import draft_from_smtp, is_quick
from waybill_engine.mail.addresses import parse_address
from waybill_engine.smtp.server import Handler, ServerReply, Transaction
from waybill_storage.db.errors import Unavailable
from waybill_storage.ids import show_id
from waybill_storage.operators.operators import Operator

log = structlog.get_logger()


def _may_send(owner: Caller | Operator | None) -> TypeGuard[Caller]:
    return isinstance(owner, Caller) and owner.key is not None and owner.key.has("emails:send")


class Submission(Handler):
    takes_logins = True

    def __init__(
        self, services: Services, client: ClientAddress, connection: AcceptedConnection
    ) -> None:
        smtp = services.settings.smtp
        trusted = is_within(client, smtp.trusted_networks)
        connection.set_keyed(trusted)
        self.logins_need_tls = not client.is_loopback
        self._client = client
        self._connection = connection
        self._services = services
        self._token = (smtp.trusted_key or "").strip() if trusted else ""

    def tls_failed(self, reason: str) -> None:
        log.warning(
            "smtp.tls_failed", listener="submission", client=str(self._client), reason=reason
        )

    async def log_in(self, password: str) -> ServerReply:
        try:
            caller = await self._services.key_check.check(
                password.strip(), self._client, self._connection, "submission"
            )
        except Unavailable:
            return ServerReply(454, "4.7.0 The database is unavailable. Try again shortly")
        if not _may_send(caller):
            return ServerReply(
                535, "5.7.8 The password must be an API key with the scope emails:send"
            )
        self._token = password.strip()
        return ServerReply(235, "2.7.0 Ok")

    async def _caller(self) -> Caller:
        """Check the key every time, so that revoking it also affects open sessions."""
        caller = await self._services.account_cache.authenticate(self._token)
        if not _may_send(caller):
            raise Refusal(ErrorType.UNAUTHORIZED, "Log in, with an API key as the password.")
        self._connection.set_keyed(True)  # a trusted client may have tried a wrong password first
        return caller

    @errors_as_replies
    async def sender(self, address: str) -> ServerReply:
        self.account = (await self._caller()).account.number
        return ServerReply(250, "2.1.0 Ok")

    @errors_as_replies
    async def recipient(self, address: str) -> ServerReply:
        try:
            key = parse_address(address).key
        except ValueError as error:
            raise Refusal(ErrorType.INVALID_ADDRESS, f"{quoted(address)}: {error}") from None
        account = (await self._caller()).account.number
        if reason := await self._services.suppression_check.reason_for(account, key):
            raise Refusal(ErrorType.SUPPRESSED, f"{address} is suppressed ({reason}).")
        return ServerReply(250, "2.1.5 Ok")

    async def _accept(self, transaction: Transaction, content: bytes) -> Accepted:
        intake, hostname = self._services.intake, self._services.settings.hostname

        def prepare() -> Draft:
            recipients = [parse_address(address) for address in transaction.recipients]
            sender = transaction.return_path
            return draft_from_smtp(content, sender, recipients, hostname, transaction.smtputf8)

        if is_quick(content) and all(map(str.isascii, transaction.recipients)):  # IDNA is slow
            return await intake.accept_one(await self._caller(), prepare())
        share = share_of(self.account, bulk=len(content) > BULK_BYTES)
        async with intake.drafting(share, len(content)):
            draft = await in_thread(share, prepare)
            return await intake.accept_one(await self._caller(), draft)

    @errors_as_replies
    async def message(self, transaction: Transaction, content: bytes) -> ServerReply:
        accepted = await self._accept(transaction, content)
        verb = "already queued" if accepted.duplicate else "queued"
        others = [
            f"2.0.0 {copy.recipient.address}: "
            + (show_id("msg", copy.id) if copy.id else f"not sent, suppressed ({copy.suppression})")
            for copy in accepted.copies
            if copy.id != accepted.id
        ]
        first = f"2.0.0 Ok: {verb} as {show_id('msg', accepted.id)}"
        return ServerReply(250, "\n".join([first, *others]))
