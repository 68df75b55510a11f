"""The reader keeps their place, and a link means what it says."""

import pytest
from playwright.sync_api import expect

from rig.browser import carry_out, open_page, press, wait_until_usable


def show_rows(page, count):
    for shown in range(100, count + 1, 50):
        press(page, "Show more")
        expect(page.locator("tbody tr")).to_have_count(shown)


def scroll_to(row):
    row.evaluate("row => row.scrollIntoView({block: 'center'})")
    return pytest.approx(row.bounding_box()["y"], abs=2)


def test_back_and_reload_return_to_the_same_row_even_after_much_new_mail(trial, admin, console_of):
    admin.post("/v1/admin/queue/pause", trial)  # which spares the deliveries
    for start in (0, 80):
        trial.send_many([f"r{number}@example.org" for number in range(start, start + 80)])
    page = console_of(trial, "messages")
    show_rows(page, 150)
    link = page.get_by_role("link", name="r40@example.org")
    height = scroll_to(link)

    link.click()
    expect(page.locator(".verdict")).to_be_visible()
    trial.send("newer@example.org")
    page.go_back()

    expect(link).to_be_focused()
    assert link.bounding_box()["y"] == height
    expect(page.locator("tbody tr")).to_have_count(151)

    trial.send_many([f"new{number}@example.org" for number in range(60)])
    page.reload()
    wait_until_usable(page)
    assert link.bounding_box()["y"] == height
    expect(page.locator("tbody tr")).to_have_count(149)  # the first is among the newer rows
    press(page, "Show them")
    expect(page.locator("tbody tr").first).to_contain_text("new59@example.org")


def test_removing_a_suppression_keeps_the_list_where_it_was(trial, console_of):
    addresses = "\n".join(f"r{number}@example.org" for number in range(160))
    path = "/v1/suppression-files?reason=manual"
    trial.request("POST", path, content=addresses).raise_for_status()
    page = console_of(trial, "suppressions")
    show_rows(page, 150)
    rows = page.locator("tbody tr")
    height = scroll_to(rows.nth(119))
    above, address = (rows.nth(n).locator("td").nth(1).inner_text() for n in (119, 120))

    carry_out(page, f"Remove: {address}", "Remove")

    expect(page.locator("tbody")).not_to_contain_text(address)
    expect(page.locator("#announcements")).to_be_in_viewport()
    expect(rows.nth(119)).to_contain_text(above)
    assert (rows.count(), rows.nth(119).bounding_box()["y"]) == (150, height)


def test_a_draft_and_what_was_open_are_there_after_back(trial, console_of):
    page = console_of(trial, "send")
    page.get_by_label("Subject").fill("Half written")
    page.get_by_text("HTML, template, stream and tags").click()
    page.get_by_label("Tags").fill("one")

    open_page(page, "streams")
    page.go_back()

    expect(page.get_by_label("Subject")).to_have_value("Half written")
    expect(page.get_by_label("Tags")).to_be_visible()


def test_search_takes_ids_ignores_a_space_and_keeps_every_status(trial, console_of):
    delivered, *_ = (trial.attempt(f"{name}@example.org") for name in ("a", "bounce", "defer"))
    header_id = delivered["waybill"][0]["detail"]["headerId"]
    page = console_of(trial, "messages")
    recipients = page.locator("tbody a")

    for text in (f" {delivered['id']} ", " ", f"<{header_id}>"):
        page.get_by_label("Search").fill(text)
        page.keyboard.press("Enter")
        expect(recipients).to_have_count(1 if text.strip() else 3)
        expect(recipients.last).to_have_text("a@example.org")
        expect(page.get_by_label("Search")).to_be_focused()

    open_page(page, "messages?status=bounced&status=Delivered&search=+&utm_source=chat")
    expect(recipients).to_have_text(["bounce@example.org", "a@example.org"])
    press(page, "Apply")
    assert page.url.endswith("#/messages?status=delivered&status=bounced")
