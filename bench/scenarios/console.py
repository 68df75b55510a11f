"""How soon each page of the console is usable, with 1,000 accounts and a year of their mail."""

import secrets
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from playwright.sync_api import Page

from bench import VoidRun, history, network, tenants, workload
from bench.history import History
from bench.report import Row, Target, progress
from bench.scenarios import positive
from rig import browser
from rig.node import Account, scratch_directory
from rig.sender import Sender

_USABLE = Target("<", 1000)
_BUSIEST = "tenant 1"
_ZONE = "America/New_York"

# The time since the navigation began, once what has been read is also painted.
_PAINTED = """() => new Promise(
    (resolve) => requestAnimationFrame(() => setTimeout(() => resolve(performance.now())))
)"""


def add_options(parser: ArgumentParser) -> None:
    option = parser.add_argument
    option("--messages", type=positive, default=1_000_000, metavar="N", help="stored")
    option("--loads", type=positive, default=5, metavar="N", help="of each page")
    option("--only", default="", metavar="TEXT", help="just the pages with this in their name")
    option("--data", type=Path, metavar="DIR", help="keep the loaded database here, for reuse")


def obstacle(options: Namespace) -> str | None:
    return None if browser.PROGRAM else "Chromium is not installed"


def run(options: Namespace) -> Iterator[Row]:
    with ExitStack() as stack:
        directory = (options.data or stack.enter_context(scratch_directory())).absolute()
        net, place = stack.enter_context(network.running()), f"{options.messages}-tenants"
        stored = stack.enter_context(
            history.running(directory / place, net, options.messages, tenants.load)
        )
        pages = _pages(stored)
        chromium = stack.enter_context(browser.chromium())
        for key, addresses in pages.items():
            with closing(chromium.new_page(base_url=stored.node.url, timezone_id=_ZONE)) as page:
                browser.sign_in(page, key)
                for name, address in addresses.items():
                    if options.only in name:
                        times = [_load(page, address) for _ in range(options.loads)]
                        progress(f"{name}: {', '.join(f'{ms:.0f}' for ms in times)} ms")
                        yield Row(f"{name}, slowest load", max(times), "ms", _USABLE)


def _load(page: Page, address: str) -> float:
    """Load the page as a link from elsewhere does, with all of the console's files."""
    page.goto("/healthz")
    page.goto(f"/#/{address}")
    browser.wait_until_usable(page)
    if address == "live":
        page.locator("tbody tr").first.wait_for()
    milliseconds: float = page.evaluate(_PAINTED)
    if problems := page.locator("main [role=alert]").all_inner_texts():
        raise VoidRun(f"{address} failed: {problems}")
    if not page.locator("main :is(tbody tr, form, .timeline, .facts, h2)").count():
        raise VoidRun(f"{address} shows nothing")
    return milliseconds


def _pages(stored: History) -> dict[str, dict[str, str]]:
    """Return the pages to load, by name, for an operator's key and the busiest account's."""
    node, admin = stored.node, stored.manifest.key
    account = node.request("GET", f"/v1/admin/accounts/{_BUSIEST}", admin).json()["id"]
    made = node.request(
        "POST", "/v1/api-keys", admin, headers={"Waybill-Account": account}, json={}
    )
    shop = Sender(node, Account(account, _BUSIEST, made.raise_for_status().json()["key"]))

    # The loaded mail has no events or content, so the account gets one of everything.
    name = f"run-{secrets.token_hex(4)}"
    domain = node.verify_domain(shop.account, f"{name}.example.com")
    shop.address = f"orders@{domain['name']}"
    hook = shop.sdk.webhooks.create(url=f"https://{name}.example.com/", event_types=["delivered"])
    message = shop.attempt(f"reader@{workload.DOMAINS[0]}", html="<p>Sent.</p>")
    shop.sdk.webhooks.delete(hook["id"])
    template = {"slug": name, "name": name, "html": "<p>Hello</p>"}
    shop.request("POST", "/v1/templates", json=template).raise_for_status()
    entries = "\n".join(f"gone{number}@example.org" for number in range(100_000))
    shop.request("POST", "/v1/suppression-files?reason=manual", content=entries).raise_for_status()

    plain = "live messages overview domains suppressions templates streams webhooks keys record"
    own = {each: each for each in [*plain.split(), "send", "start"]} | {
        "messages, a word": "messages?search=password",
        "messages, two statuses": "messages?status=bounced&status=failed",
        "a message": f"messages/{message['id']}",
        "overview, a year": "overview?days=365",
        "overview, a year of a tag": "overview?days=365&tag=order&stream=newsletter",
        "a domain": f"domains/{domain['id']}",
        "a template": f"templates/{name}",
        "a webhook event": f"webhooks/{message['waybill'][-1]['id']}",
    }
    plain = "queue accounts destinations sources nodes operators audit"
    operators = {each: each for each in plain.split()} | {
        "accounts, a year": "accounts?days=365",
        "an account": f"accounts/{account}",
        "search, an address": f"search?q={tenants.EVERYONES_CUSTOMER}",
        "search, a common domain": "search?q=inbox0.example",
        "search, a rare domain": "search?q=firm996.example",
        "search, an absent domain": "search?q=absent.example",
        "search, an id": f"search?q={message['id']}",
    }
    return {shop.account.key: own, admin: operators}
