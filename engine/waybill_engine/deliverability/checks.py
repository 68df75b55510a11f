"""Looking up a sending domain's records, and saying what receivers will make of them."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import trio

from waybill_engine.config.settings import Settings
from waybill_engine.deliverability import dkim_record, dmarc, records, spf
from waybill_engine.deliverability.dmarc import DmarcRecord, LookupFailed
from waybill_engine.deliverability.records import DomainRecord
from waybill_engine.deliverability.sending_addresses import SendingAddress
from waybill_engine.net.resolver import DnsAnswer, Resolver
from waybill_engine.routing import mx
from waybill_storage.accounts.domains import DkimKey, Domain
from waybill_storage.accounts.health_document import RecordCheck, RecordStatus

CHECK_SECONDS = 20
MAX_ALIASES = 5
MAX_QUOTED = 3
MAX_QUOTED_LENGTH = 2000

Checking = Callable[[], Awaitable[RecordCheck]]


class DomainChecks:
    """One check of one domain. Give it a resolver with an empty cache."""

    def __init__(
        self,
        resolver: Resolver,
        settings: Settings,
        domain: Domain,
        addresses: Sequence[SendingAddress],
        report_to: str | None,
    ) -> None:
        self._resolver = resolver
        self._settings = settings
        self._domain = domain
        self._addresses = addresses
        self._report_to = report_to
        self._return_path = records.return_path_record(domain, settings)
        self._spf = DomainRecord("spf", "TXT", domain.name, "", "optional", "")
        self._dmarc = DomainRecord("dmarc", "TXT", f"_dmarc.{domain.name}", "", "recommended", "")

    async def run(self) -> list[RecordCheck]:
        """Return the key, any next key, SPF, DMARC, the return paths and any spare selectors."""
        domain, work = self._domain, dict[DomainRecord, Checking]()
        for key in filter(None, (domain.key, domain.next_key)):
            record = records.key_record(domain, key)
            work[record] = partial(self._check_key, record, key)
        work[self._spf], work[self._dmarc] = self._check_spf, self._check_dmarc
        if self._settings.bounce_domain != domain.name:
            names = [self._return_path.name, *filter(None, [domain.envelope_domain])]
            for record in (self._return_path._replace(name=name) for name in names):
                work[record] = partial(self._check_return_path, record)
        for record in records.spare_records(domain):
            work[record] = partial(self._check_alias, record)
        return await _all_of(work, CHECK_SECONDS)

    async def only_dmarc(self, seconds: float) -> list[RecordCheck]:
        return await _all_of({self._dmarc: self._check_dmarc}, seconds)

    async def _ask(self, name: str, type: str) -> DnsAnswer:
        if (answer := await self._resolver.lookup(name, type)).failure:
            raise LookupFailed(answer.failure)
        return answer

    async def _check_key(self, record: DomainRecord, key: DkimKey) -> RecordCheck:
        texts = (await self._ask(record.name, "TXT")).texts
        status, words = dkim_record.judge(texts, key.public_key)
        detail = f"{record.name} {words}."
        if status in ("pass", "warn"):
            return _result(record, status, detail, texts)
        if record.type == "CNAME":
            if (alias := await self._check_alias(record)).status != "pass":
                return alias
            detail += f" Your CNAME is right. The operator must publish {record.value}."
        elif status == "not_found":
            detail += await self._if_doubled(record)
        return _result(record, status, detail, texts, record.value)

    async def _if_doubled(self, record: DomainRecord) -> str:
        """Many DNS editors add the domain to whatever name is typed."""
        doubled = f"{record.name}.{self._domain.name}"
        if not (await self._resolver.lookup(doubled, record.type)).records:
            return ""
        short = record.name.removesuffix(f".{self._domain.name}")
        return f" There is a record at {doubled}. Give your DNS host only {short} as the name."

    async def _aliases_of(self, name: str, wanted: str) -> list[str]:
        chain: list[str] = []
        while name != wanted and len(chain) < MAX_ALIASES:
            if not (found := (await self._ask(name, "CNAME")).targets):
                break
            chain.append(name := found[0])
        return chain

    async def _check_alias(self, record: DomainRecord) -> RecordCheck:
        chain = await self._aliases_of(record.name, record.value)
        if record.value in (record.name, *chain):
            return _result(record, "pass", f"{record.name} leads to {record.value}.", chain)
        if chain:
            detail = f"{record.name} leads to {chain[0]}, not to {record.value}."
            if chain[0].startswith(f"{record.value}."):
                detail += " End the value with a dot, or your DNS host adds the domain to it."
            return _result(record, "fail", detail, chain, record.value)
        detail = f"There is no CNAME record at {record.name}.{await self._if_doubled(record)}"
        return _result(record, "not_found", detail, [], record.value)

    async def _check_return_path(self, record: DomainRecord) -> RecordCheck:
        check = await self._check_alias(record)
        if check.status == "pass":
            route = mx.route_from(record.name, await self._ask(record.name, "MX"))
            if route.failure or (
                route.implicit and not (await mx.find_addresses(self._resolver, record.name)).ips
            ):
                detail = f"{check.detail} That has no MX, which the operator must publish."
                return _result(record, "warn", detail, check.found)
        return check

    async def _check_spf(self) -> RecordCheck:
        """Judge the return path if it is published, and otherwise the domain itself."""
        name, bounces = self._return_path.name, self._settings.bounce_domain
        is_aliased = bounces in (name, *await self._aliases_of(name, bounces))
        is_used = is_aliased or bounces == self._domain.name
        record = self._spf._replace(
            name=name if is_aliased else self._domain.name,
            importance="recommended" if is_used else "optional",
        )
        found = spf.records_among((await self._ask(record.name, "TXT")).texts)
        if is_aliased:
            whose = f" It comes from {bounces}, which the operator publishes."
        else:
            whose = "" if is_used else " No envelope uses this name. Publish the return path."
        publish = None if is_aliased else spf.merged(found, self._addresses)
        if not found:
            detail = f"There is no SPF record at {record.name}.{whose}"
            return _result(record, "not_found", detail, [], publish)
        if not self._addresses:
            raise LookupFailed(f"no sending address is known for {self._settings.hostname}")
        for ip, helo in self._addresses:
            result, reason = await spf.evaluate(self._resolver, record.name, ip, helo)
            if result == "unknown":
                raise LookupFailed(reason)
            if result != "pass":
                detail = f"SPF gives {result} for {ip}: {reason}.{whose}"
                return _result(record, "fail", detail, found, publish)
        if {"all", "+all"} & {*found[0].lower().split()}:
            return _result(record, "warn", f"{record.name} lets anybody send, by +all.", found)
        detail = f"{record.name} authorises every address that we send from."
        return _result(record, "pass", detail, found, None if is_aliased else found[0])

    async def _check_dmarc(self) -> RecordCheck:
        name, to = self._domain.name, self._report_to
        found = await dmarc.at(self._resolver, name) or await dmarc.inherited(self._resolver, name)
        if found is None:
            detail = f"There is no DMARC record at {self._dmarc.name}, or at a parent domain."
            publish = DmarcRecord(name, [], {}, None).mended(to)
            return _result(self._dmarc, "not_found", detail, [], publish)
        record, policy = self._dmarc._replace(name=found.name), found.policy_for(name)
        publish = found.mended(to)
        if found.problem:
            if found.domain == name and "p" not in found.tags:
                publish = await self._no_weaker_than_the_parent(found)
            detail = f"The record at {found.name} is not valid: {found.problem}."
            return _result(record, "fail", detail, found.texts, publish)
        detail = f"{found.name} gives {name} the policy {policy}."
        if to and not found.reports_to(to):
            detail += " Publish the record as shown to have its reports read here."
        if found.tags.get("aspf", "").lower() == "s" and name != self._settings.bounce_domain:
            detail += " With aspf=s the return path cannot align, so only DKIM does."
            return _result(record, "warn", detail, found.texts, publish)
        return _result(record, "pass", detail, found.texts, publish)

    async def _no_weaker_than_the_parent(self, own: DmarcRecord) -> str:
        if parent := await dmarc.inherited(self._resolver, own.domain):
            own = own._replace(tags=own.tags | {"p": parent.policy_for(own.domain)})
        return own.mended(self._report_to)


async def _all_of(work: dict[DomainRecord, Checking], seconds: float) -> list[RecordCheck]:
    results = {record: _cannot_tell(record, "DNS took too long") for record in work}

    async def run(record: DomainRecord) -> None:
        try:
            results[record] = await work[record]()
        except LookupFailed as failure:
            results[record] = _cannot_tell(record, str(failure))

    with trio.move_on_after(seconds):
        async with trio.open_nursery() as nursery:
            for record in work:
                nursery.start_soon(run, record)
    return list(results.values())


def _cannot_tell(record: DomainRecord, why: str) -> RecordCheck:
    check = _result(record, "warn", f"Cannot tell: {why}.", [])
    check.conclusive = False
    return check


def _result(
    record: DomainRecord,
    status: RecordStatus,
    detail: str,
    found: Sequence[str],
    publish: str | None = None,
) -> RecordCheck:
    return RecordCheck(
        record=record.kind,
        name=record.name,
        required=record.importance == "required",
        importance=record.importance,
        status=status,
        detail=detail[:MAX_QUOTED_LENGTH],
        found=[text[:MAX_QUOTED_LENGTH] for text in found[:MAX_QUOTED]],
        publish=publish if len(publish or "") <= MAX_QUOTED_LENGTH else None,
    )
