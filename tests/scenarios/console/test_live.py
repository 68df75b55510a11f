"""The live tail: across a restart, through a proxy, and while the reader is elsewhere."""

import pytest
from playwright.sync_api import expect

from rig import nginx
from rig.browser import press
from rig.postfix import free_port


def shown_events(page):
    return [int(row.get_attribute("data-key")) for row in page.locator("tbody tr").all()][::-1]


def recorded_events(sender):
    events = sender.request("GET", "/v1/audit/events").json()["data"]
    return [event["seq"] for event in events if event["messageId"]]


def test_a_message_is_sent_seen_live_and_opened_and_no_row_is_lost_in_a_restart(
    start_node, new_sender, console_of
):
    node = start_node(http={"listen": f"127.0.0.1:{free_port()}"})
    sandbox = new_sender(node, test=True)
    live = console_of(sandbox, "live")
    expect(live.locator(".state")).to_have_text("live")

    sending = console_of(sandbox, "send")
    press(sending, "Send")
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
    assert shown_events(live) == recorded_events(sandbox)
    live.get_by_role("link", name="meanwhile@example.org").first.click()
    expect(live.locator(".transcript")).to_contain_text("RCPT TO:<meanwhile@example.org>")
    with live.expect_download() as download:
        press(live, "Download receipt")
    assert node.run("verify", str(download.value.path())).returncode == 0


@pytest.mark.skipif(not nginx.PROGRAM, reason="nginx is not installed")
def test_the_tail_flows_through_nginx_with_tls(trial, certificate, open_console):
    with nginx.in_front_of(trial.node.url, certificate) as url:
        page = open_console(url, trial.account.key, "live", ignore_https_errors=True)
        expect(page.locator(".state")).to_have_text("live")
        tails = []
        page.on("request", lambda request: "/tail" in request.url and tails.append(request))

        for number in (1, 2):  # each arrives while the response is still open
            trial.send(f"reader{number}@example.org")
            expect(page.locator("tbody tr")).to_have_count(3 * number)

        assert page.url.startswith("https://") and tails == []
        assert shown_events(page) == recorded_events(trial)


def test_a_paused_tail_is_as_it_was_after_back_and_then_catches_up(trial, console_of):
    trial.attempt("first@example.org")
    page = console_of(trial, "live")
    expect(page.locator("tbody tr")).to_have_count(3)
    press(page, "Pause")
    trial.attempt("second@example.org")

    page.get_by_role("link", name="first@example.org").first.click()
    expect(page.locator(".verdict")).to_be_visible()
    page.go_back()

    expect(page.locator(".state")).to_have_text("paused")
    assert shown_events(page) == recorded_events(trial)[:3]
    press(page, "Resume")
    expect(page.locator("tbody tr")).to_have_count(6)
    assert shown_events(page) == recorded_events(trial)
