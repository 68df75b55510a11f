"""Fetching a domain's MTA-STS policy over HTTPS (RFC 8461 §3.3)."""

import ssl
from contextlib import aclosing
from functools import cache

import httpx
import trio

from waybill_engine.config.settings import DeliverySettings
from waybill_engine.net import tls
from waybill_engine.net.address_filter import may_dial
from waybill_engine.net.resolver import Resolver
from waybill_engine.routing.mx import find_addresses
from waybill_engine.tls_policy.sts_parse import BadPolicy, Policy, parse

MAX_BYTES = 64 * 1024
TIMEOUT_SECONDS = 15
CONNECT_SECONDS = 4
MAX_ADDRESSES = 4

# Not the one that SMTP uses, because the HTTP client sets ALPN on it.
_https_context = cache(tls.new_verifying_context)


async def fetch(domain: str, resolver: Resolver, settings: DeliverySettings) -> Policy:
    host = f"mta-sts.{domain}"
    with trio.move_on_after(TIMEOUT_SECONDS):
        found, failure, _ = await find_addresses(resolver, host)
        problem = failure or f"{host} has no address"
        if found:
            problem = f"{host} is at {found[0]}, which is not public or in delivery.allow_networks"
        for ip in [ip for ip in found if may_dial(ip, settings.allow_networks)][:MAX_ADDRESSES]:
            try:
                return parse(await _download(host, ip, settings))
            except (httpx.HTTPError, ssl.SSLError) as error:
                problem = f"{host} {_fault(error)}"
        raise BadPolicy(problem)
    raise BadPolicy(f"{host} gave no policy within {TIMEOUT_SECONDS}s")


async def _download(host: str, ip: str, settings: DeliverySettings) -> bytes:
    """Download the policy from an IP address that passed the filter, with no second look-up."""
    port = settings.mta_sts_port
    request = httpx.Request(
        "GET",
        httpx.URL(scheme="https", host=ip, port=port, path="/.well-known/mta-sts.txt"),
        headers={"Host": host if port == 443 else f"{host}:{port}", "User-Agent": "Waybill"},
        extensions={"sni_hostname": host, "timeout": {"connect": CONNECT_SECONDS}},
    )
    # A bare transport knows nothing of redirects, proxies or cookies.
    async with (
        httpx.AsyncHTTPTransport(verify=_https_context(settings.ca_file)) as transport,
        aclosing(await transport.handle_async_request(request)) as response,
    ):
        if response.status_code != 200:
            raise BadPolicy(f"{host} answered HTTP {response.status_code}")
        media_type = response.headers.get("Content-Type", "").partition(";")[0]
        if media_type.strip().lower() != "text/plain":
            raise BadPolicy("it is not served as text/plain")
        body = bytearray()
        async for chunk in response.aiter_raw():
            body += chunk
            if len(body) > MAX_BYTES:
                raise BadPolicy(f"it is larger than {MAX_BYTES} bytes")
        return bytes(body)


def _fault(error: BaseException) -> str:
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"has a bad certificate: {cause.verify_message}"
        cause = cause.__cause__ or cause.__context__
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        return "cannot be reached"
    return "did not give a whole HTTP response"
