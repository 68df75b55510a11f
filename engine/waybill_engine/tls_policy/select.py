"""Choosing the TLS policy for sending a message to one host."""

from collections.abc import Callable
from functools import lru_cache
from hashlib import sha256
from typing import Any

import trio

from waybill_engine.config.load import BadSetting
from waybill_engine.config.settings import Settings
from waybill_engine.net import tls
from waybill_engine.net.resolver import Resolver
from waybill_engine.net.tls import TlsPolicy
from waybill_engine.routing.mx import Route
from waybill_engine.routing.router import SIMULATOR
from waybill_engine.smtp.client import Result, Stage
from waybill_engine.tls_policy import tlsa
from waybill_engine.tls_policy.dane import Dane, TlsaLookup
from waybill_engine.tls_policy.sts_cache import StsPolicies
from waybill_engine.tls_policy.sts_parse import matches_mx
from waybill_storage.db.database import Database
from waybill_storage.db.errors import StorageError

Note = Callable[[str], None]


class TlsPolicySelector:
    def __init__(self, settings: Settings, resolver: Resolver, database: Database) -> None:
        delivery = settings.delivery
        self._ca_file = delivery.ca_file
        self._dane = Dane(resolver, delivery.port) if delivery.dane else None
        self._sts = (
            StsPolicies(delivery, resolver, database.reserve()) if delivery.mta_sts else None
        )
        self._opportunistic = TlsPolicy(tls.opportunistic_context())
        if self._ca_file:
            try:
                tls.verifying_context(self._ca_file, common_name=False)
            except OSError:
                problem = f"{self._ca_file} is not a readable file of PEM certificates"
                raise BadSetting(f"delivery.ca_file: {problem}") from None

    async def policy(self, route: Route, host: str, note: Note) -> TlsPolicy | Result | None:
        """Return the policy for a host, or a `Result` that says why the host must be skipped.

        None means that TLS must not be tried.
        """
        if route.domain == SIMULATOR:
            return self._opportunistic
        if route.smarthost:
            if route.smarthost.tls == "none":
                return None
            note("The smarthost must show a valid certificate")
            implicit = route.smarthost.tls == "implicit"
            return tls.verified(host, self._ca_file, common_name=True)._replace(implicit=implicit)

        policy = self._configured(route, host, note)
        lookup = await self._find_tlsa(route, host, note)
        if lookup.failure:
            return Result(Stage.DNS, error=f"DANE: {host} is skipped, as {lookup.failure}")
        if lookup.records:
            if pinned := _pinned(policy, lookup, route.domain):
                note(f"DANE: the host must match a TLSA record of {lookup.base}")
                return pinned  # MTA-STS has no say (RFC 8461 §2)
            note(f"DANE: no TLSA record of {lookup.base} is usable, so TLS is required")
            if not policy.required:
                policy = TlsPolicy(tls.unverifying_context(), tls.ENCRYPTED)
        return await self._under_sts(route.domain, host, note) or policy

    def _configured(self, route: Route, host: str, note: Note) -> TlsPolicy:
        if route.verify_tls:
            note("verify_tls is set: the host must show a valid certificate")
            return tls.verified(host, self._ca_file)
        if route.require_tls:
            note("require_tls is set: no mail goes in plaintext")
            return TlsPolicy(tls.unverifying_context(), tls.ENCRYPTED)
        return self._opportunistic

    async def _find_tlsa(self, route: Route, host: str, note: Note) -> TlsaLookup:
        if self._dane is None:
            return _DANE_DISABLED
        lookup = await self._dane.find(host) if route.secure else _UNSIGNED
        if lookup.absence:
            note(f"No DANE: {lookup.absence}")
        return lookup

    async def _under_sts(self, domain: str, host: str, note: Note) -> TlsPolicy | Result | None:
        """Return the policy or failure that MTA-STS demands, or None if it demands nothing."""
        if self._sts is None:
            return None
        try:
            policy, problem, *_ = await self._sts.of(domain)
        except StorageError:
            return Result(
                Stage.TLS, error="MTA-STS: the cache of policies cannot be read", ours=True
            )
        if policy is None:
            note(f"No MTA-STS policy: {problem}" if problem else "No MTA-STS policy")
            return None
        if problem:
            note(f"MTA-STS: the cached policy is used, as a new one cannot be had: {problem}")
        name = f"MTA-STS policy {policy.id} of {domain}"
        listed = matches_mx(policy.mx, host)
        if policy.mode == "none":
            note(f"{name} has the mode none")
        elif policy.mode == "testing":
            note(f"{name} is only testing, and {'lists' if listed else 'does not list'} {host}")
        elif not listed:
            return Result(Stage.TLS, error=f"{name} does not list {host}")
        else:
            note(f"{name} is enforced: the host must show a valid certificate")
            return tls.verified(host, self._ca_file)
        return None


_DANE_DISABLED = TlsaLookup()
_UNSIGNED = TlsaLookup(absence="the MX answer is not signed")


@lru_cache(maxsize=10_000)
def _pinned(policy: TlsPolicy, lookup: TlsaLookup, domain: str) -> TlsPolicy | None:
    """Add DANE to the policy from the settings. Return None if no record is usable."""
    if not (records := tlsa.usable(lookup.records)):
        return None
    names = [lookup.base]
    if domain != lookup.base and any(record.usage == tlsa.DANE_TA for record in records):
        names.append(domain)  # RFC 7672 §3.2.2

    def verify_peer(stream: "trio.SSLStream[Any]") -> str | None:
        problem = tlsa.verify_chain(records, tls.presented_chain(stream), names)
        return problem and f"DANE: {problem}"

    # A connection is reused only under an equal assurance, so this holds all that was checked.
    digest = sha256(repr(records).encode()).hexdigest()[:32]
    assurance = f"authenticated by DANE as {' or '.join(names)} (TLSA set {digest})"
    if policy.context.check_hostname:  # verify_tls is about the MX's own name, so SNI stays that
        return TlsPolicy(policy.context, f"{policy.assurance} and {assurance}", None, verify_peer)
    return TlsPolicy(tls.unverifying_context(), assurance, lookup.base, verify_peer)
