"""A write happens once, and its outcome or error is where the reader looks."""

import re
from contextlib import contextmanager

from playwright.sync_api import expect

from rig.browser import carry_out, open_page, press, sign_in
from rig.endpoint import Answer

PHONE = {"viewport": {"width": 375, "height": 500}}


def lose_the_next_answer(page, path):
    page.route(f"**{path}", lambda route: (route.fetch(), route.abort()), times=1)


def stored(sender):
    return sender.request("GET", "/v1/messages").json()["data"]


def test_a_lost_answer_and_a_retry_send_one_message_even_across_a_reload(trial, console_of):
    page = console_of(trial, "send")
    lose_the_next_answer(page, "/v1/emails")
    press(page, "Send")
    expect(page.locator(".outcome")).to_contain_text("Trying again is safe")
    page.reload()
    press(page, "Send")
    expect(page.locator(".verdict")).to_contain_text("delivered")
    assert len(stored(trial)) == 1

    lose_the_next_answer(page, "/replay")
    press(page, "Replay")
    press(dialog := page.get_by_role("dialog"), "Replay")
    expect(dialog).to_contain_text("Trying again is safe")
    press(dialog, "Replay")
    expect(page.locator("#announcements")).to_contain_text("Sent again as msg_")
    assert len(stored(trial)) == 2


def test_a_retry_is_still_safe_in_a_remembered_tab_and_after_a_refusal(trial, open_console):
    first = open_console(trial.node.url, None)
    sign_in(first, trial.account.key, remember=True)
    (page := first.context.new_page()).goto("/#/send")
    lose_the_next_answer(page, "/v1/emails")
    press(page, "Send")
    expect(page.locator(".outcome")).to_contain_text("Trying again is safe")
    page.reload()
    page.route("**/v1/emails", lambda route: route.fulfill(status=429), times=1)
    press(page, "Send")
    expect(page.locator(".outcome")).to_contain_text("429")

    press(page, "Send")

    expect(page.locator(".verdict")).to_be_visible()
    assert len(stored(trial)) == 1


@contextmanager
def answered_late(page, path):
    """Hold back the next request until the block ends, and then wait for its answer."""
    held = []
    page.route(f"**{path}", lambda route: held.append(route), times=1)
    yield
    with page.expect_event("requestfinished", lambda request: request is held[0].request):
        held[0].continue_()
    page.evaluate("new Promise((resolve) => setTimeout(resolve, 200))")


def test_a_late_answer_opens_nothing_on_another_page_or_for_another_key(trial, console_of):
    page = console_of(trial, "send")
    with answered_late(page, "/v1/emails"):
        press(page, "Send")
        open_page(page, "keys")
    expect(page.locator("#announcements")).to_contain_text("accepted reader@example.org")
    assert page.url.endswith("#/keys")

    with answered_late(page, "/v1/api-keys"):
        press(page, "Create a key")
        page.get_by_role("dialog").get_by_label("Name").fill("Late")
        press(page, "Create")
        press(page, "Close")
        press(page, "Sign out")
    assert "wb_test_" not in page.locator("body").inner_text()
    assert page.get_by_role("dialog").count() == 0


def test_a_file_checked_for_one_account_is_not_offered_to_another(
    trial, tenant, admin, open_console
):
    page = open_console(trial.node.url, admin.key, f"as/{trial.account.id}/suppressions")
    press(page, "Import")
    file = {"name": "a.csv", "mimeType": "text/csv", "buffer": b"email,reason\na@x.org,complaint"}
    page.get_by_label("File", exact=True).set_input_files(file)

    with answered_late(page, "/v1/suppression-files*"):
        press(page, "Check the file")
        open_page(page, f"as/{tenant.account.id}/suppressions")

    assert page.get_by_role("dialog").count() == 0


def test_changing_the_form_after_a_lost_answer_says_that_the_first_was_sent(trial, console_of):
    page = console_of(trial, "send")
    lose_the_next_answer(page, "/v1/emails")
    press(page, "Send")
    expect(page.locator(".outcome")).to_contain_text("did not answer")

    page.get_by_label("Subject").fill("Another")
    press(page, "Send")

    expect(page.locator(".outcome")).to_contain_text("Your last try was sent after all")
    assert len(stored(trial)) == 1


def test_a_send_to_two_addresses_shows_both_outcomes(trial, console_of):
    trial.sdk.suppressions.create("b@example.org")
    page = console_of(trial, "send")
    page.get_by_label("To", exact=True).fill("a@example.org, b@example.org")

    page.get_by_role("button", name="Send").dblclick(delay=150)

    outcomes = page.locator(".outcome p")
    expect(outcomes).to_contain_text(["accepted a@example.org", "b@example.org is suppressed"])
    assert len(stored(trial)) == 1


def test_an_error_is_beside_its_field_and_has_the_focus_on_a_phone(trial, console_of):
    page = console_of(trial, "send", **PHONE)
    sender = page.get_by_label("From")
    sender.fill("no address")

    press(page, "Send")

    expect(sender).to_be_focused()
    expect(sender).to_have_accessible_description(re.compile("no address"))
    expect(page.locator(".problem:visible")).to_be_in_viewport(ratio=1)

    open_page(page, "streams")
    press(page, "Add a stream")
    for label, text in {"Slug": "a", "Name": "A", "Mail expires after": "soon"}.items():
        page.get_by_role("dialog").get_by_label(label).fill(text)
    press(page, "Add")
    expect(page.locator("[name=maxAge][aria-invalid]")).to_be_focused()


def test_double_clicks_disable_an_endpoint_once_after_a_warning(trial, serve, console_of):
    endpoint = serve(Answer(503, {"Retry-After": "3600"}))
    hook = trial.sdk.webhooks.create(url=endpoint.url, event_types=["delivered"])
    trial.attempt("a@example.org")
    page = console_of(trial, "webhooks")
    changes = []
    page.on("request", lambda request: request.method != "GET" and changes.append(request))

    page.get_by_role("button", name="Disable").dblclick(delay=100)
    expect(dialog := page.get_by_role("dialog")).to_contain_text("1 waiting call will expire")
    assert changes == []
    dialog.get_by_role("button", name="Disable").dblclick(delay=150)

    expect(page.get_by_role("button", name="Enable")).to_be_visible()
    assert (len(changes), dialog.count()) == (1, 0)
    assert trial.request("GET", f"/v1/webhooks/{hook['id']}").json()["status"] == "disabled"


def test_a_new_secret_is_shown_once_by_name_until_it_is_dismissed(trial, serve, console_of):
    url = serve().url
    trial.sdk.webhooks.create(url=url)
    page = console_of(trial, "webhooks")

    carry_out(page, f"Rotate: {url}", "Rotate")
    page.mouse.click(5, 5)
    for _ in range(2):
        page.keyboard.press("Escape")
    open_page(page, "streams")

    expect(page.get_by_role("dialog", name=f"The signing secret of {url}")).to_be_visible()
    expect(page.get_by_text("whsec_")).to_have_count(1)
    press(page, "I have stored it")
    expect(page.get_by_text("whsec_")).to_have_count(0)


def test_suppressions_give_reasons_and_whole_details_and_confirm_an_addition(trial, console_of):
    trial.after(trial.send("complaint@example.org")["id"], "complained")
    page = console_of(trial, "suppressions")
    expect(page.locator("tbody")).to_contain_text("reported mail as spam, so it cannot be removed")

    note = "Asked us by letter. " * 30 + "The end."
    carry_out(page, "Suppress an address", "Suppress", {"Address": " A@Example.org", "Note": note})

    expect(page.locator("#announcements")).to_contain_text("a@example.org is suppressed")
    detail = page.locator("[data-label=Detail] > div").first
    expect(detail).to_have_text(note)
    assert detail.evaluate("box => box.scrollHeight === box.clientHeight && box.clientHeight > 60")


def test_an_edit_leaves_what_a_colleague_changed_in_another_field(
    tenant, admin, serve, open_console
):
    hook = tenant.sdk.webhooks.create(url=serve().url, event_types=["bounced"])
    page = open_console(tenant.node.url, admin.key, f"accounts/{tenant.account.id}")

    def save(label, text):
        page.get_by_role("dialog").get_by_label(label, exact=True).fill(text)
        press(page, "Save")
        expect(page.get_by_role("dialog")).to_have_count(0)

    press(page, "Set pool and retention")
    page.get_by_label("Keep records for").fill("junk")
    press(page, "Save")
    expect(page.get_by_label("Keep records for")).to_be_focused()
    page.get_by_label("Keep records for").fill("")
    admin.change(tenant, retention={"records": "forever"})
    save("Pool", "own")
    press(page, f"Set limits: {tenant.account.name}")
    admin.change(tenant, limits={"rate": "5/s"})
    save("Messages a day", "0")
    account = admin.get(f"/v1/admin/accounts/{tenant.account.id}")
    assert (account["pool"], account["retention"]["records"]) == ("own", "forever")
    assert (account["limits"]["rate"], account["limits"]["daily"]) == ("5/s", 0)

    open_page(page, f"as/{tenant.account.id}/streams")
    press(page, "Edit: news")
    tenant.request("PATCH", "/v1/streams/news", json={"maxAge": "2h"}).raise_for_status()
    save("Name", "Letters")
    expect(page.locator("tbody tr").last).to_contain_text("Letters active2h")

    open_page(page, f"as/{tenant.account.id}/webhooks")
    press(page, f"Edit: {hook['url']}")
    change = {"eventTypes": ["delivered"]}
    tenant.request("PATCH", f"/v1/webhooks/{hook['id']}", json=change).raise_for_status()
    save("URL", url := serve().url)
    saved = tenant.request("GET", f"/v1/webhooks/{hook['id']}").json()
    assert (saved["url"], saved["eventTypes"]) == (url, ["delivered"])


def test_an_edit_that_is_typed_back_after_a_lost_answer_is_undone(tenant, console_of):
    page = console_of(tenant, "streams")
    lose_the_next_answer(page, "/v1/streams/news")
    press(page, "Edit: news")
    page.get_by_label("Mail expires after").fill("2h")
    press(page, "Save")
    expect(page.locator("tbody tr").last).to_contain_text("2h")

    page.get_by_label("Mail expires after").fill("")
    press(page, "Save")

    expect(page.locator("tbody tr").last).to_contain_text("the server's limit")


def test_a_template_keeps_a_newer_name_and_a_reload_does_not_pass_a_conflict(trial, console_of):
    template = {"name": "Old", "slug": "hi", "subject": "One", "text": "Hi"}
    id = trial.request("POST", "/v1/templates", json=template).json()["id"]
    page = console_of(trial, f"templates/{id}")
    page.get_by_label("Subject").fill("Mine")
    trial.request("PATCH", f"/v1/templates/{id}", json={"name": "New", "subject": "Two"})

    for _ in range(2):
        page.reload()
        press(page, "Publish")
        expect(page.locator(".outcome")).to_contain_text("Version 2 was published meanwhile")
    with answered_late(page, f"/v1/templates/{id}"):
        press(page, "Publish")
        page.get_by_label("Subject").fill("Typed meanwhile")

    expect(page.locator(".outcome")).to_contain_text("Published as version 3")
    assert trial.request("GET", f"/v1/templates/{id}").json()["name"] == "New"
    expect(page.get_by_label("Name")).to_have_value("New")
    press(page, "Load: version 1")
    expect(page.get_by_role("dialog")).to_contain_text("not published is lost")


def test_a_late_error_names_its_action_and_a_late_deletion_leaves_the_page(
    trial, admin, open_console
):
    page = open_console(trial.node.url, admin.key, f"as/{trial.account.id}/send")
    page.get_by_label("To", exact=True).fill("bad")
    with answered_late(page, "/v1/emails"):
        press(page, "Send")
        open_page(page, f"accounts/{trial.account.id}")
    expect(page.locator("#announcements")).to_contain_text("“Send” met an error")

    press(page, "Delete")
    page.get_by_label("To confirm").fill(trial.account.name)
    with answered_late(page, f"/v1/admin/accounts/{trial.account.id}"):
        press(page.get_by_role("dialog"), "Delete")
        press(page, "Close")
    expect(page.locator("h1")).to_have_text("Accounts")
