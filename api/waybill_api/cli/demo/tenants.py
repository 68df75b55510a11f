"""Setting up the demo's tenants through the public API, each with its first mail."""

from dataclasses import dataclass
from datetime import timedelta

from waybill_api.cli.demo import content, endpoints, messages, names, reports
from waybill_api.cli.demo.client import DemoClient, Json
from waybill_api.cli.demo.messages import recipient
from waybill_api.cli.demo.name_server import DemoNameServer
from waybill_storage.ids import now, show_time

DMARC_DAYS = 10


@dataclass(frozen=True, slots=True)
class DemoTenants:
    """Each method that opens an account returns a client with its first key."""

    operator: DemoClient
    name_server: DemoNameServer
    webhook_port: int
    inbound_port: int

    async def demo(self) -> DemoClient:
        api = await self._open("demo", "test")
        await api.post("/v1/domains", name="example.com")
        # Mail that the simulator always defers then fails while the visitor is still looking.
        await api.patch("/v1/streams/transactional", maxAge="2m")
        await api.post("/v1/streams", slug="news", name="Newsletter", maxAge="2m")
        await self._add_webhook(api, endpoints.FLAKY_PATH, "delivered", "bounced", "complained")
        local_parts = [*messages.SIMULATED, *[None] * 90]
        await api.send([messages.simulated(local_part) for local_part in local_parts])
        return api

    async def bookshop(self) -> DemoClient:
        api = await self._open("bookshop")
        domain = await self._add_verified_domain(api, messages.BOOKSHOP_DOMAIN)
        await api.post("/v1/domains", name="bookclub.example")  # its records are never published
        await self._report_dmarc(api, domain)
        await api.post("/v1/streams", slug="sign-in", name="Sign-in codes", maxAge="15m")
        await api.post("/v1/streams", slug="offers", name="Offers")
        await api.post("/v1/templates", **content.CODE_TEMPLATE)
        template = await api.post("/v1/templates", **content.ORDER_TEMPLATE)
        await api.patch(f"/v1/templates/{template['id']}", **content.ORDER_TEMPLATE_CHANGE)
        await _add_keys(api)
        await self._add_webhook(api, endpoints.HEALTHY_PATH, "delivered", "bounced", "complained")
        await self._add_webhook(api, endpoints.REFUSING_PATH, "bounced", "complained")
        await api.post("/v1/suppressions", address="closed@example.org", reason="Account closed")
        await api.send(_first_bookshop_mail(suppressed="closed@example.org"))
        return api

    async def newsletter(self) -> DemoClient:
        api = await self._open("newsletter")
        await self._add_verified_domain(api, messages.NEWSLETTER_DOMAIN)
        await api.post("/v1/streams", slug="bulk", name="Weekly digest")
        limits = {"rate": "500/s", "daily": 100_000, "streams": {"bulk": {"daily": 90_000}}}
        await self.operator.patch("/v1/admin/accounts/newsletter", limits=limits, pool="bulk")
        leaving = messages.digest(recipient("unsubscribe"))
        await api.send([leaving, *(messages.digest() for _ in range(149))])
        return api

    async def suspended(self) -> DemoClient:
        api = await self._open("deals")
        await self._add_verified_domain(api, messages.SUSPENDED_DOMAIN)
        # A suspended account cannot send, so a pause keeps its mail until the suspension does.
        await self.operator.post("/v1/admin/queue/pause", account="deals")
        await api.send([messages.deal() for _ in range(25)])
        await self.operator.patch("/v1/admin/accounts/deals", status="suspended")
        await self.operator.post("/v1/admin/queue/resume", account="deals")
        return api

    async def empty(self) -> DemoClient:
        return await self._open("newcomer")

    async def publish_domains_of(self, api: DemoClient) -> None:
        """Do what the visitor would do at their DNS host."""
        for domain in (await api.call("GET", "/v1/domains"))["data"]:
            self._publish(domain)

    async def _open(self, name: str, environment: str = "live") -> DemoClient:
        account = await self.operator.post("/v1/admin/accounts", name=name, environment=environment)
        return DemoClient(self.operator.http, account["key"])

    async def _add_verified_domain(self, api: DemoClient, name: str) -> Json:
        domain = await api.post("/v1/domains", name=name)
        self._publish(domain)
        await api.post(f"/v1/domains/{domain['id']}/verify")
        return domain

    def _publish(self, domain: Json) -> None:
        for record in domain["records"]:
            self.name_server.publish(record["name"], record["type"], record["value"])

    async def _add_webhook(self, api: DemoClient, path: str, *event_types: str) -> None:
        url = f"http://{names.WEBHOOK_HOST}:{self.webhook_port}{path}"
        await api.post("/v1/webhooks", url=url, eventTypes=event_types)

    async def _report_dmarc(self, api: DemoClient, domain: Json) -> None:
        summary = await api.call("GET", f"/v1/domains/{domain['id']}/dmarc")
        mails = [
            reports.dmarc_report(domain["name"], domain["selector"], days_ago)
            for days_ago in range(DMARC_DAYS, 0, -1)
        ]
        await reports.mail_to_node(self.inbound_port, summary["address"], *mails)


async def _add_keys(api: DemoClient) -> None:
    old = await api.post("/v1/api-keys", name="Old checkout")
    await api.call("DELETE", f"/v1/api-keys/{old['id']}")
    await api.post("/v1/api-keys", name="Checkout", scopes=["emails:send"])
    await api.post(
        "/v1/api-keys",
        name="Marketing",
        scopes=["emails:send"],
        streams=["offers"],
        domains=[messages.BOOKSHOP_DOMAIN],
        expiresAt="90d",
    )


def _first_bookshop_mail(suppressed: str) -> list[Json]:
    """Return one message with each outcome, and enough ordinary mail to keep the rates sane."""
    domains = [*names.HEALTHY_DOMAINS * 8, *names.SMALL_DOMAINS]
    ordinary = [messages.from_bookshop(recipient("reader", domain)) for domain in domains * 13]
    # The newest are listed first, so the unusual ones go near the end.
    return [
        *ordinary[:-12],
        messages.offer(recipient("complaint")),
        messages.offer(recipient("unsubscribe")),
        messages.offer(suppressed),
        messages.receipt(recipient("late-bounce")),
        messages.receipt(recipient("full", "museum.example")),
        messages.confirmation(recipient("bounce", "library.example")),
        messages.confirmation(recipient("reader", names.MISSING_DOMAIN)),
        messages.confirmation(recipient("reader")) | {"templateVersion": 1},
        messages.offer(recipient("reader")) | {"scheduledAt": show_time(now() + timedelta(days=1))},
        *ordinary[-12:],
    ]
