"""Handle inbound mail: bounces, complaints, DMARC reports and mail for the postmaster."""

from ipaddress import IPv4Address, IPv6Address

import structlog

from waybill_api.services import Services
from waybill_api.smtp.errors import errors_as_replies
from waybill_engine.deliverability.records import reported_domain
from waybill_engine.deliverability.take_aggregate import take_reports
from waybill_engine.feedback.postmaster import forward
from waybill_engine.mail.verp import MessageRef, read_token
from waybill_engine.smtp.server import Handler, ServerReply, Transaction

log = structlog.get_logger()

_ROLES = ("postmaster", "abuse")  # RFC 2142


class Inbound(Handler):
    def __init__(self, services: Services, client: IPv4Address | IPv6Address) -> None:
        settings = services.settings
        self._client = client
        self._services = services
        self._domains = (settings.bounce_domain, settings.hostname)
        self._feedback_address = (settings.smtp.feedback_address or "").lower()
        self._operator = settings.smtp.postmaster

    def tls_failed(self, reason: str) -> None:
        log.info("smtp.tls_failed", listener="inbound", client=str(self._client), reason=reason)

    def _local_part(self, address: str) -> str | None:
        """Return the local part, or None if the address is not at one of our domains."""
        local, at, domain = address.lower().rpartition("@")
        if not at:  # RFC 5321 §4.5.1
            return domain if domain == "postmaster" else None
        return local.strip('"') if domain.removesuffix(".") in self._domains else None

    def _reference(self, address: str) -> MessageRef | None:
        """The token vouches for the address, so any return path of now or of the past will do."""
        local = address.rpartition("@")[0].strip('"')
        return read_token(self._services.keyring, local)

    def _reported_domain(self, address: str) -> MessageRef | None:
        return reported_domain(self._services.keyring, self._local_part(address) or "")

    def _is_feedback(self, address: str) -> bool:
        return bool(address) and address.lower() == self._feedback_address

    def _is_operator(self, address: str) -> bool:
        return bool(self._operator) and self._local_part(address) in _ROLES

    async def recipient(self, address: str) -> ServerReply:
        tests = self._is_feedback, self._is_operator, self._reference, self._reported_domain
        if any(test(address) for test in tests):
            return ServerReply(250, "2.1.5 Ok")
        if self._local_part(address) is None:
            return ServerReply(550, "5.7.1 Relaying denied")
        return ServerReply(550, "5.1.1 No such address here")

    @errors_as_replies
    async def message(self, transaction: Transaction, content: bytes) -> ServerReply:
        services, recipients = self._services, transaction.recipients
        references = list(dict.fromkeys(filter(None, map(self._reference, recipients))))
        if references or any(map(self._is_feedback, recipients)):
            await services.feedback.record_report(content, references, str(self._client))
        if domains := set(filter(None, map(self._reported_domain, recipients))):
            await take_reports(services.database, services.domain_checker, domains, content)
        if any(map(self._is_operator, recipients)):
            await forward(services.database, services.intake, services.settings, content)
        return ServerReply(250, "2.0.0 Ok")
