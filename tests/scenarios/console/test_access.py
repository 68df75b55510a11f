"""A key is offered what it may do, and all tabs have the same key."""

import re

from playwright.sync_api import expect

from rig.browser import open_page, press, sign_in, wait_until_usable

READING = "account domains messages streams suppressions templates webhooks".split()
HARMLESS = re.compile("Apply|Copy|Download.*|Export .*|Verify the chain|HTML|Text|Source|Search")


def new_key(sender, **fields):
    return sender.request("POST", "/v1/api-keys", json=fields).raise_for_status().json()["key"]


def tour(page, *others):
    """Open every page that is offered. Return the buttons there, and fail at any refusal."""
    refusals, buttons = [], set()
    page.on("response", lambda response: response.status >= 400 and refusals.append(response.url))
    links = [link.get_attribute("href")[2:] for link in page.locator("nav a").all()]
    for address in [*links, *others]:
        open_page(page, address)
        if not address.endswith("live"):  # its Pause changes nothing on the server
            buttons |= {*page.locator("main button").all_text_contents()}
    assert refusals == []
    return {text for text in buttons if not HARMLESS.fullmatch(text)}


def test_a_wrong_key_is_turned_away(office, open_console):
    page = open_console(office.url, None)
    page.goto("/")
    page.get_by_label("API key").fill("wb_test_wrong")
    page.keyboard.press("Enter")

    expect(page.locator(".problem:visible")).to_have_text(
        "That key is unknown, revoked or expired."
    )
    expect(page.get_by_label("API key")).to_be_focused()


def test_a_read_only_key_is_offered_no_change(tenant, mx, domain, serve, open_console):
    tenant.sdk.webhooks.create(url=serve().url)
    tenant.sdk.suppressions.create("a@example.org")
    own = tenant.request("GET", "/v1/domains").json()["data"][0]
    details = f"messages/{tenant.attempt(f'a@{domain}')['id']}", f"domains/{own['id']}"
    key = new_key(tenant, scopes=[f"{name}:read" for name in READING])

    assert tour(open_console(tenant.node.url, key), *details) == set()
    assert tour(open_console(tenant.node.url, tenant.account.key), *details) > {"Replay", "Remove"}


def test_a_tied_key_meets_no_refusal(tenant, open_console):
    for ties in ({"streams": ["news"]}, {"domains": ["example.com"]}):
        assert "Create a key" in tour(open_console(tenant.node.url, new_key(tenant, **ties)))


def test_a_key_that_may_only_send_ends_on_its_outcome(trial, open_console):
    page = open_console(trial.node.url, new_key(trial, scopes=["emails:send"]))
    expect(page.locator("nav a")).to_have_text(["Send"])

    press(page, "Send")

    expect(page.locator(".outcome .good").first).to_contain_text("accepted reader@example.org")
    expect(page.locator(".outcome a, .bad")).to_have_count(0)
    open_page(page, "messages")
    expect(page.locator("main")).to_contain_text("This key may not open this page.")


def test_each_role_is_offered_what_it_may_do(trial, support, viewer, open_console):
    inside, id = f"as/{trial.account.id}", trial.attempt("a@example.org")["id"]
    trial.sdk.suppressions.create("b@example.org")
    url, account = trial.node.url, f"accounts/{trial.account.id}"

    as_viewer = tour(open_console(url, viewer.key, f"{inside}/"), account)
    page = open_console(url, support.key, f"{inside}/")
    as_support = tour(page, account, f"{inside}/messages/{id}")

    assert (as_viewer - {"Show more"}, as_support - {"Show more"}) == (set(), {"Remove", "Replay"})
    expect(page.locator("main")).to_contain_text("This key may not read content.")


def test_every_tab_follows_a_sign_out_and_a_sign_in(trial, tenant, console_of):
    first = console_of(trial, "live")
    expect(first.locator(".state")).to_have_text("live")
    second = first.context.new_page()
    second.goto("/#/streams")
    expect(second.locator("#caller")).to_contain_text(f"{trial.account.name}test")
    assert "wb_" not in second.evaluate("JSON.stringify(localStorage)")

    with first.expect_event("requestfailed", lambda request: "/tail" in request.url):
        press(second, "Sign out")
    expect(first.get_by_label("API key")).to_be_visible()
    assert "wb_" not in first.evaluate("JSON.stringify(sessionStorage)")

    second.get_by_label("API key").fill(tenant.account.key)
    second.keyboard.press("Enter")
    expect(first.locator("#caller")).to_have_text(f"{tenant.account.name}Sign out")


def test_a_tab_that_was_elsewhere_keeps_nothing_of_the_last_key(trial, tenant, console_of):
    trial.attempt("private@example.org")
    first = console_of(trial, "live")
    expect(first.locator("tbody")).to_contain_text("private@example.org")
    second = first.context.new_page()
    second.goto("/")
    expect(second.locator("#caller")).to_contain_text(trial.account.name)
    first.goto("/verify")

    press(second, "Sign out")
    sign_in(second, tenant.account.key, remember=True)
    first.go_back()

    expect(first.locator("#caller")).to_contain_text(tenant.account.name)
    wait_until_usable(first)
    assert "private@" not in first.content() + first.evaluate("JSON.stringify(sessionStorage)")
