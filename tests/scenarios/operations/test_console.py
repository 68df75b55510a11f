"""The console, in headless Chromium."""

import os
import re
import subprocess

import httpx
import pytest
from playwright.sync_api import expect

from rig.browser import PROGRAM, chromium
from rig.endpoint import Endpoint
from rig.node import WAYBILL
from rig.postfix import free_port
from rig.waiting import wait_for

PAGES = ["live", "messages", "overview", "domains", "suppressions", "webhooks", "send"]
MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"


@pytest.fixture
def open_console():
    """Sign in. A test fails if a page throws or opens a dialog, or puts the key into a URL."""
    if not PROGRAM:
        pytest.skip("Chromium is not installed")
    faults = []
    with chromium() as browser:

        def sign_in(url, key, **options):
            page = browser.new_page(base_url=url, **options)
            page.on("pageerror", lambda error: faults.append(error))
            page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
            page.on("request", lambda request: key in request.url and faults.append(request.url))
            page.goto("/")
            page.get_by_label("API key").fill(key)
            page.keyboard.press("Enter")
            return page

        yield sign_in
    assert faults == []


def test_a_message_is_sent_seen_live_and_opened_and_no_row_is_lost_in_a_restart(
    start_node, new_sender, open_console
):
    node = start_node(http={"listen": f"127.0.0.1:{free_port()}"})
    sandbox = new_sender(node, test=True)
    live = open_console(node.url, sandbox.account.key)
    expect(live.locator(".state")).to_have_text("live")

    sending = open_console(node.url, sandbox.account.key)
    sending.get_by_role("link", name="Send", exact=True).click()
    sending.get_by_role("button", name="Send").click()
    expect(sending.locator(".verdict")).to_contain_text("delivered")
    expect(sending.locator(".transcript")).to_contain_text("RCPT TO:<reader@example.org>")
    expect(live.locator("tbody tr")).to_have_count(3)

    other = start_node()
    node.stop()
    expect(live.locator(".state")).to_contain_text("reconnecting")
    sandbox.node = other
    sandbox.attempt("meanwhile@example.org")
    node.start()

    expect(live.locator("tbody tr")).to_have_count(6)
    events = sandbox.request("GET", "/v1/audit/events").json()["data"]
    shown = [int(row.get_attribute("data-seq")) for row in live.locator("tbody tr").all()]
    assert shown[::-1] == [event["seq"] for event in events if event["messageId"]]
    live.get_by_role("link", name="meanwhile@example.org").first.click()
    expect(live.locator(".transcript")).to_contain_text("RCPT TO:<meanwhile@example.org>")
    with live.expect_download() as download:
        live.get_by_role("button", name="Download receipt").click()
    assert node.run("verify", str(download.value.path())).returncode == 0


def test_markup_is_shown_as_text_and_runs_or_loads_nothing(
    node, new_sender, mx, domain, open_console
):
    shop, address = new_sender(node), f'"<b>x</b>"@{domain}'
    mx.script["."] = f"550 5.1.1 {MARKUP}".encode()
    with Endpoint() as remote:
        html = f'<p style="color: red">Hello</p>{MARKUP}<img src="{remote.url}">'
        html += f'<link rel="stylesheet" href="{remote.url}"><iframe src="{remote.url}"></iframe>'
        sent = shop.attempt(address, subject=MARKUP, text=MARKUP, html=html, tags=[MARKUP])
        page = open_console(node.url, shop.account.key)
        for name in ("live", "messages", "suppressions", "overview", f"messages/{sent['id']}"):
            page.goto(f"/#/{name}")
            expect(page.locator("main")).to_contain_text(MARKUP)
            assert page.locator("main img, main script, main b").count() == 0
        expect(page.locator(".facts").last).to_contain_text(address)
        expect(page.locator(".transcript .refusal")).to_contain_text(MARKUP)

        preview = page.frame_locator(".preview").frame_locator("iframe[sandbox='']")
        expect(preview.get_by_text("Hello")).to_have_css("color", "rgb(255, 0, 0)")
        page.get_by_role("button", name="Text").click()
        expect(page.locator("pre")).to_have_text(MARKUP)
        assert remote.connections == 0


def test_a_wrong_key_is_turned_away(node, open_console):
    page = open_console(node.url, "wb_test_wrong")
    expect(page.get_by_role("alert")).to_have_text("That key is unknown or revoked.")


def test_the_demo_fills_every_page_and_each_fits_a_phone(dns, open_console):
    command, variables = [WAYBILL, "demo", "--port", "0"], {"WAYBILL_DNS__NAMESERVERS": dns.address}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | variables
    ) as demo:
        try:
            banner = "".join(demo.stdout.readline() for _ in range(5))
            url, key = re.search(r"(http://\S+).*(wb_test_\w+)", banner, re.DOTALL).groups()
            api = httpx.Client(headers={"Authorization": f"Bearer {key}"}, trust_env=False)
            wait_for(lambda: api.get(f"{url}/v1/suppressions").json()["data"], "a bounce")
            page = open_console(url, key, viewport={"width": 360, "height": 700})
            for name in PAGES:
                page.goto(f"/#/{name}")
                expect(page).to_have_title(re.compile(name, re.IGNORECASE))
                expect(page.locator("main .empty:visible, main [role=alert]")).to_have_count(0)
                assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), name
            page.close()
        finally:
            demo.terminate()
    assert demo.returncode == 0
