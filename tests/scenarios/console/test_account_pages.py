"""What an account can do in the console."""

import os
import re
import time

from playwright.sync_api import expect

from rig.browser import carry_out, press
from rig.sender import Sender
from rig.waiting import wait_for


def test_an_empty_account_is_led_to_its_first_real_message(office, dns, mx, domain, console_of):
    page = console_of(Sender(office, office.create_account(f"new at {domain}")))
    expect(page.locator("h1")).to_have_text("Start")

    carry_out(page, "Add a domain", "Add", {"Domain": f"Shop.{domain} "})
    press(page, "Check the records")
    expect(page.locator("#announcements")).to_contain_text(f"shop.{domain} is not verified")
    dns.set_txt(*page.locator(".copyable code").all_inner_texts())
    press(page, "Check the records")
    page.get_by_role("link", name="Write it").click()
    page.get_by_label("To", exact=True).fill(f"reader@{domain}")
    press(page, "Send")

    expect(page.locator(".verdict")).to_contain_text("accepted it")
    assert mx.mail[0].parsed["From"] == f"hello@shop.{domain}"


def test_a_key_is_made_works_within_its_ties_and_is_revoked(tenant, console_of):
    page = console_of(tenant, "keys")
    carry_out(page, "Create a key", "Create", {"Name": "Mailer", "Only these streams": "news"})
    key = page.locator("dialog code").inner_text()
    press(page, "I have stored it")
    made = tenant.node.request("GET", "/v1/caller", key).json()
    assert (made["scopes"], made["streams"]) == (["emails:send"], ["news"])

    carry_out(page, "Revoke: Mailer", "Revoke")

    expect(page.locator("tbody tr").first).to_contain_text("revoked")
    assert tenant.node.request("GET", "/v1/caller", key).status_code == 401


def test_a_stream_and_an_endpoint_are_edited(tenant, serve, console_of):
    old, new = serve().url, serve().url
    tenant.sdk.webhooks.create(url=old, event_types=["bounced", "domain.failed"])
    page = console_of(tenant, "streams")

    carry_out(page, "Edit: news", "Save", {"Mail expires after": "2h"})
    expect(page.locator("tbody tr").last).to_contain_text("2h")
    page.get_by_role("link", name="Webhooks").click()
    carry_out(page, f"Edit: {old}", "Save", {"URL": new})

    (hook,) = tenant.request("GET", "/v1/webhooks").json()["data"]
    assert (hook["url"], hook["eventTypes"]) == (new, ["bounced", "domain.failed"])


def test_a_template_is_previewed_as_it_is_typed_and_published_once(trial, console_of):
    page = console_of(trial, "templates/new")
    preview = page.frame_locator(".preview").frame_locator("iframe").locator("body")
    html = page.get_by_label("HTML")

    html.fill("<p>{{ name | shout }}</p>")
    expect(html).to_have_accessible_description(re.compile("shout"))
    expect(html).to_be_focused()
    html.fill("<p>{{ name | upcase }}</p>")
    page.get_by_label("Values for the preview").fill('{"name": "<b>reader"}')
    expect(preview).to_have_text("<B>READER")

    page.get_by_label("Name").fill("Welcome")
    page.get_by_label("Slug").fill("welcome")
    press(page, "Publish")
    expect(page.locator("h1")).to_have_text("Welcome")
    page.get_by_label("Subject").fill("Hi")
    for _ in range(2):
        with page.expect_response(lambda response: response.request.method == "PATCH"):
            press(page, "Publish")
        expect(page.locator(".outcome")).to_contain_text("Published as version 2")

    trial.request("PATCH", "/v1/templates/welcome", json={"subject": "Theirs"}).raise_for_status()
    html.fill("<p>Mine</p>")
    press(page, "Publish")
    expect(page.locator(".outcome")).to_contain_text("Version 3 was published meanwhile")
    carry_out(page, "Load: version 3", "Load")
    expect(page.get_by_label("Subject")).to_have_value("Theirs")


def test_a_pasted_address_finds_its_mail_and_only_its_own_suppression(trial, console_of):
    trial.attempt("bounce@bücher.example")
    trial.sdk.suppressions.create("no-bounce@bücher.example")
    page = console_of(trial, "messages")

    page.get_by_label("Search").fill("Ann [mailto:Bounce@bücher.example];")
    press(page, "Apply")

    expect(page.locator("main")).to_contain_text("is suppressed in every stream")
    expect(page.locator("tbody tr")).to_contain_text(["bounced"])
    page.get_by_role("link", name="See the entry").click()
    expect(page.locator("td[data-label=Address]")).to_have_text([re.compile("^bounce@")])


def test_suppressions_are_checked_imported_and_exported(trial, console_of):
    text = "Unsubscribes\n\nEmail;Created\nb@example.org;01/02/2026\n"
    page = console_of(trial, "suppressions")
    press(page, "Import")
    file = {"name": "list.csv", "mimeType": "text/csv", "buffer": text.encode()}
    page.get_by_label("File").set_input_files(file)

    for label, option in (("Reason, where", "unsubscribe"), ("01/02/2026 means", "day-first")):
        press(page, "Check the file")
        expect(page.get_by_label(label)).to_be_focused()  # the error is beside it
        page.get_by_label(label).select_option(option)
    press(page, "Check the file")
    expect(
        dialog := page.get_by_role("dialog", name=f"Import list.csv into {trial.account.name}?")
    ).to_contain_text("1 row")
    assert trial.request("GET", "/v1/suppressions").json()["data"] == []
    press(dialog, "Import")

    expect(page.locator("tbody")).to_contain_text("b@example.orgunsubscribe")
    with page.expect_download() as download:
        press(page, "Export all")
    assert '"b@example.org","unsubscribe","","2026-02-01T' in download.value.path().read_text()


def test_a_recipient_is_erased_from_the_open_page(trial, console_of):
    id = trial.attempt("private@example.org", text="A secret")["id"]
    page = console_of(trial, f"messages/{id}")
    expect(page.locator("pre")).to_contain_text("A secret")

    typed = {"To confirm, type private@example.org": "Private@example.org"}
    carry_out(page, "Erase the recipient", "Erase", typed)

    expect(page.locator("main")).not_to_contain_text(re.compile("private@|A secret"))
    page.get_by_role("link", name="Record").click()
    press(page, "Verify the chain")
    expect(page.locator("#announcements")).to_contain_text("The chain is intact")


def test_a_change_is_made_by_keyboard_alone(trial, console_of):
    page = console_of(trial, "streams")

    for keys in ("Tab", "Enter"):
        page.keyboard.press(keys)
    expect(page.get_by_label("Slug")).to_be_focused()
    page.keyboard.type("offers")
    page.keyboard.press("Tab")
    page.keyboard.type("Offers\n")

    expect(page.locator("tbody")).to_contain_text("offersOffers")
    expect(page.get_by_role("button", name="Add a stream")).to_be_focused()


def test_the_focus_stays_in_place_and_never_passes_to_another_action(tenant, serve, console_of):
    url = tenant.sdk.webhooks.create(url=serve().url)["url"]
    page = console_of(tenant, "webhooks")

    carry_out(page, f"Disable: {url}", "Disable")
    expect(page.locator(".tools:focus")).to_contain_text("Enable")
    carry_out(page, f"Rotate: {url}", "Rotate")
    press(page, "I have stored it")
    expect(page.get_by_role("button", name=f"Rotate: {url}")).to_be_focused()
    carry_out(page, f"Delete: {url}", "Delete")
    expect(page.locator("main :focus")).to_contain_text("There are no endpoints")


def test_a_file_that_was_mended_is_chosen_again_and_goes_into_the_page_s_stream(
    tenant, console_of, tmp_path
):
    (file := tmp_path / "list.csv").write_text("email,reason\nnobody,manual\n")
    page = console_of(tenant, "suppressions?stream=news")
    expect(page.locator("main")).to_contain_text("Those for every stream stop its mail too")
    press(page, "Import")
    (chooser := page.get_by_label("File", exact=True)).set_input_files(file)
    press(page, "Check the file")
    expect(page.get_by_role("dialog")).to_contain_text("nobody")

    file.write_text("email,reason\nsomebody@example.org,manual\n")
    os.utime(file, (0, time.time() + 5))
    press(page, "Check the file")
    expect(chooser).to_have_accessible_description(re.compile("Choose it again"))
    chooser.set_input_files(file)
    press(page, "Check the file")
    expect(dialog := page.get_by_role("dialog")).to_contain_text("is suppressed in news")
    press(dialog, "Import")

    carry_out(page, "Remove: somebody@example.org in news", "Remove")


def test_a_key_that_expires_in_minutes_says_so(trial, console_of):
    page = console_of(trial, "keys")
    carry_out(page, "Create a key", "Create", {"Name": "Half a year", "Expires": "6m"})
    expect(page.get_by_role("dialog")).to_contain_text('"m" means minutes')


def test_a_first_message_that_bounced_does_not_finish_the_start(trial, console_of):
    trial.attempt("bounce@example.org")
    page = console_of(trial, "start")
    expect(step := page.get_by_role("heading", name="Send a first message")).to_contain_text("next")
    expect(page.locator("pre")).to_contain_text("curl")
    id = trial.attempt("complaint@example.org")["id"]
    wait_for(lambda: trial.read(id)["status"] == "complained", "the complaint")
    page.reload()
    expect(step).to_contain_text("done")


def test_tab_goes_on_from_a_row_that_was_removed(trial, console_of):
    for name in "abc":
        trial.sdk.suppressions.create(f"{name}@example.org")
    page = console_of(trial, "suppressions")

    carry_out(page, "Remove: b@example.org", "Remove")

    expect(page.locator("tr:focus")).to_contain_text("a@example.org")
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Remove: a@example.org")).to_be_focused()
