"""What a page says is true, and stays true."""

import re
import ssl
from base64 import b64encode
from datetime import UTC, datetime, timedelta

import trustme
from playwright.sync_api import expect
from standardwebhooks import Webhook

from rig.browser import carry_out, open_page, press
from rig.endpoint import Answer, Endpoint
from rig.waiting import wait_for

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
PICTURE = b'<svg xmlns="http://www.w3.org/2000/svg" width="7" height="5"/>'


def preview_in(page):
    return page.frame_locator(".preview").frame_locator("iframe[sandbox='']")


def test_markup_is_shown_as_text_and_runs_or_loads_nothing(tenant, mx, domain, console_of):
    address = f'"<b>x</b>"@{domain}'
    mx.script["."] = f"550 5.1.1 {MARKUP}".encode()
    with Endpoint() as remote:
        html = f'<p style="color: red">Hello</p>{MARKUP}<img src="{remote.url}">'
        html += f'<link rel="stylesheet" href="{remote.url}"><iframe src="{remote.url}"></iframe>'
        sent = tenant.attempt(address, subject=MARKUP, text=MARKUP, html=html, tags=[MARKUP])
        page = console_of(tenant)
        for name in ("live", "messages", "suppressions", "overview", f"messages/{sent['id']}"):
            open_page(page, name)
            expect(page.locator("main")).to_contain_text(MARKUP)
            assert page.locator("main img, main script, main b").count() == 0
        expect(page.locator(".facts").last).to_contain_text(address)
        expect(page.locator(".transcript .refusal")).to_contain_text(MARKUP)

        expect(preview_in(page).get_by_text("Hello")).to_have_css("color", "rgb(255, 0, 0)")
        press(page, "Text")
        expect(page.locator("pre")).to_have_text(MARKUP)
        assert remote.connections == 0


def test_an_embedded_image_is_shown(trial, console_of):
    file = {"filename": "logo.svg", "content": b64encode(PICTURE).decode(), "cid": "logo@shop"}
    draft = trial.draft("a@example.org", html='<img src="CID:logo%40shop">', attachments=[file])
    id = trial.request("POST", "/v1/emails", json=draft).raise_for_status().json()["id"]

    page = console_of(trial, f"messages/{id}")

    expect(preview_in(page).locator("img")).to_have_js_property("naturalWidth", 7)


def test_a_delivered_message_follows_a_late_bounce_or_says_that_it_cannot(trial, admin, console_of):
    admin.post("/v1/admin/queue/pause", trial)
    id = trial.send("late-bounce@example.org")["id"]
    page = console_of(trial, f"messages/{id}")
    verdict = page.locator(".verdict")
    expect(verdict).to_contain_text("it is paused")

    admin.post("/v1/admin/queue/resume", trial)
    expect(verdict).to_contain_text("It was accepted at first, and came back later.")

    open_page(page, f"messages/{trial.attempt('a@example.org')['id']}")
    green = verdict.evaluate("element => getComputedStyle(element).backgroundColor")
    page.route("**/v1/**", lambda route: route.abort())
    expect(page.locator("#staleness")).to_contain_text("This page is out of date")
    expect(verdict).not_to_have_css("background-color", green)
    page.unroute("**/v1/**")
    expect(page.locator("#staleness")).to_be_empty()
    expect(verdict).to_have_css("background-color", green)


def test_an_old_bounce_shows_the_present_suppression_and_its_replay(trial, console_of):
    bounce = f"messages/{trial.attempt('bounce@example.org')['id']}"
    page = console_of(trial, bounce)
    verdict, replay = page.locator(".verdict"), page.get_by_role("button", name="Replay")
    expect(verdict).to_contain_text("The address is now suppressed after a hard bounce")
    expect(replay).to_have_count(0)

    page.get_by_role("link", name="See the entry").click()
    carry_out(page, "Remove: bounce@example.org", "Remove")
    page.go_back()
    expect(verdict).to_contain_text("that has since been lifted")

    carry_out(page, "Replay", "Replay")
    page.reload()
    expect(verdict).to_contain_text("It has been replayed")
    verdict.get_by_role("link", name=re.compile("msg_")).click()
    expect(page.locator(".facts").last).to_contain_text(f"Replay of{bounce.partition('/')[2]}")


def test_our_own_verdict_is_shown_as_ours(tenant, domain, console_of):
    page = console_of(tenant, f"messages/{tenant.attempt(f'a@{domain}')['id']}")

    expect(page.locator(".headline")).to_have_text("bounced Waybill found no server to send it to.")
    expect(page.locator(".timeline")).to_contain_text("Waybill's verdict from DNS: 550")


def test_scheduled_mail_can_be_cancelled_and_not_replayed(trial, console_of):
    tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    id = trial.send("a@example.org", scheduled_at=tomorrow)["id"]
    page = console_of(trial, f"messages/{id}")
    expect(page.get_by_role("button", name="Replay")).to_have_count(0)

    carry_out(page, "Cancel", "Cancel the message")

    expect(page.locator(".verdict")).to_contain_text("canceled by its sender")
    assert trial.read(id)["status"] == "rejected"


def test_the_overview_has_one_count_outside_utc_and_its_days_are_read_by_key_and_touch(
    node, new_sender, shared_database, console_of
):
    shop = new_sender(node, test=True)
    shop.attempt("a@example.org")
    shared_database.query(  # a copy for each of the last 300 hours
        """
        with copies as (
            insert into messages (account, id, group_id, stream, sender, recipient, address,
                                  header_id, tags, metadata)
            select account, overlay(id::text placing substr(ms, 1, 8) || '-' || substr(ms, 9)
                                    from 1)::uuid, group_id, stream, sender, recipient, address,
                   header_id, tags, metadata
            from messages, generate_series(1, 300) hours,
                 lpad(to_hex(milliseconds_of(id) - hours * 3600000), 12, '0') ms
            where account = (select number from accounts where name = $1) returning account, id
        )
        insert into statuses (account, id, updated_at, status)
        select account, id, now(), 'failed' from copies
        """,
        shop.account.name,
    )
    shared_database.query("select fold_shifts(1000000)")
    page = console_of(shop, "overview?days=7", timezone_id="Asia/Kathmandu", has_touch=True)

    figures = page.get_by_role("group", name="By provider").locator("[data-label=Messages]")
    total = int(page.locator(".tile strong").first.inner_text())
    assert 6 * 24 < total == sum(map(int, figures.all_inner_texts())) <= 7 * 24

    chart, reading = page.get_by_role("slider").first, page.locator(".reading").first
    today = reading.inner_text()
    chart.press("ArrowLeft")
    expect(reading).to_contain_text("24 messages, 0 delivered")
    chart.tap(position={"x": chart.bounding_box()["width"] - 5, "y": 50})
    expect(reading).to_have_text(today)


def test_a_failed_call_to_an_https_endpoint_stands_out_with_its_body(
    start_node, new_sender, serve, console_of, tmp_path
):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    node = start_node(
        delivery={"ca_file": str(tmp_path / "ca.pem")}, webhooks={"allow_networks": ["127.0.0.1"]}
    )
    shop = new_sender(node, test=True)
    endpoint = serve(Answer(400, body=MARKUP.encode()), Answer(), tls=context)
    page = console_of(shop, "webhooks")
    press(page, "Add an endpoint")
    page.get_by_label("URL").fill(endpoint.url)
    page.get_by_label("delivered").check()
    press(page, "Add")
    secret = page.locator("dialog code").inner_text()
    press(page, "I have stored it")

    for number, name in enumerate(("refused", "taken"), 1):
        shop.attempt(f"{name}@example.org")
        call = endpoint.request(number)
        Webhook(secret).verify(call.body, call.headers)
    outbox = "/v1/outbox/messages?status=dispatched"
    wait_for(lambda: len(shop.request("GET", outbox).json()["items"]) == 2, "both calls")
    open_page(page, "webhooks")

    rows = page.get_by_role("group", name="Outbox").locator("tbody tr")
    expect(rows.locator(".chip")).to_have_text(["dispatched", "failed"])
    page.get_by_label("Only failures").check()
    press(page, "Apply")
    expect(rows).to_have_count(1)
    expect(rows).to_contain_text(f"refused@example.org1HTTP 400{MARKUP}")
    assert endpoint.url.startswith("https://")
