"""What an operator can do in the console."""

from playwright.sync_api import expect

from rig.browser import carry_out, open_page, press
from rig.waiting import wait_for


def test_the_queue_says_why_it_grows_and_is_paused_flushed_and_cancelled(
    tenant, admin, mx, domain, open_console
):
    mx.script["RCPT"] = b"451 4.7.28 Rate limit exceeded for your IP address"
    ids = tenant.send_many([f"r{number}@{domain}" for number in range(20)])

    def suspended():
        shape = admin.get("/v1/admin/queue", destination=domain)
        return shape["destinations"][0]["sources"][0]["suspendedUntil"]

    probe = wait_for(suspended, "a suspension")
    page = open_console(tenant.node.url, admin.key, f"queue?destination={domain}")
    destination, mail = page.locator(".record"), f"mail for {domain}"
    for text in ("20 messages", "because it is throttling us", "1 of 10", "451 4.7.28 Rate limit"):
        expect(destination).to_contain_text(text)
    expect(destination).to_contain_text(f"{tenant.account.name} / transactional 20")
    expect(destination.locator(f"td time[datetime='{probe}']")).to_be_visible()
    expect(page.get_by_role("group", name="Ages")).to_contain_text("All20")

    own = f"mail of {tenant.account.name} in the stream transactional for {domain}"
    carry_out(page, f"Pause: {own}", "Pause")
    expect(holds := page.get_by_role("group", name="Holds")).to_contain_text(own)
    carry_out(page, f"Flush: {own}", "Flush")
    expect(page.locator("#announcements")).to_contain_text("Flushed")
    press(destination, f"Cancel: {mail}")
    expect(page.get_by_role("dialog")).to_contain_text("20 messages will never be sent")
    page.get_by_label("To confirm").fill("cancel")
    page.keyboard.press("Enter")

    expect(page.locator("main")).to_contain_text("No waiting mail matches.")
    assert {tenant.read(id)["status"] for id in ids} == {"rejected"}
    press(holds, f"Resume: {own}")
    press(page.get_by_role("dialog"), "Resume")
    expect(page.locator("main")).not_to_contain_text(own)


def test_one_box_finds_an_address_a_domain_an_id_and_a_message_id(
    trial, tenant, support, domain, open_console
):
    message = trial.attempt(f"bounce@{domain}")
    header_id = message["waybill"][0]["detail"]["headerId"]
    page = open_console(trial.node.url, support.key, "search")
    found = page.get_by_role("group", name="Messages").locator("tbody tr")

    for text in (domain.upper(), message["id"], f"Message-ID: <{header_id}>", f"Bounce@{domain}"):
        open_page(page, "search")
        page.keyboard.insert_text(text)
        page.keyboard.press("Enter")
        expect(found).to_contain_text([f"bounce@{domain}Your order{trial.account.name}"])

    carry_out(page, f"Remove: bounce@{domain}", "Remove")
    found.get_by_role("link").first.click()
    expect(page.locator("#opened")).to_contain_text(trial.account.name)
    expect(page.locator(".verdict")).to_contain_text("since been lifted")

    open_page(page, f"search?q={tenant.account.name}")
    expect(page.get_by_role("link", name=tenant.account.name, exact=True)).to_be_visible()


def test_an_open_message_is_recorded_once_and_its_content_only_on_request(
    trial, admin, open_console
):
    id = trial.attempt("a@example.org", text="A secret")["id"]
    page = open_console(trial.node.url, admin.key, f"as/{trial.account.id}/messages/{id}")

    def looks():
        entries = admin.get("/v1/admin/audit", account=trial.account.id)["data"]
        return [entry["content"] for entry in entries if entry["subject"] == id]

    with page.expect_response(lambda response: response.status == 304):
        pass
    assert looks() == [False]
    press(page, "Show the content")
    expect(page.locator("pre")).to_contain_text("A secret")
    assert looks() == [True, False]
    open_page(page, f"audit?account={trial.account.id}&content=true")
    expect(page.locator("tbody tr")).to_contain_text([id])


def test_an_account_is_created_limited_suspended_opened_and_deleted(admin, domain, open_console):
    page, name = open_console(admin.node.url, admin.key, "accounts"), f"Shop at {domain}"
    carry_out(page, "Create an account", "Create", {"Name": name})
    key = page.locator("dialog code").inner_text()
    press(page, "I have stored it")

    carry_out(page, f"Set limits: {name}", "Save", {"Rate": "5/s", "Messages a day": "10,000"})
    carry_out(page, "Suspend", "Suspend")

    me = admin.node.request("GET", "/v1/me", key).json()
    assert (me["status"], me["sending"]["dailyLimit"]) == ("suspended", 10_000)
    page.get_by_role("link", name="Open as the account").click()
    expect(page.locator("#opened")).to_have_text(f"{name}suspended")
    expect(page.locator("h1")).to_have_text("Start")
    open_page(page, f"accounts?search={domain}")
    expect(page.locator("tbody tr")).to_contain_text([f"{name}suspended 00––5/s, 10,000 a day"])
    page.get_by_role("link", name=name).click()
    carry_out(page, "Delete", "Delete", {f"To confirm, type {name}": name})
    assert admin.node.request("GET", "/v1/me", key).status_code == 401


def test_a_source_is_disabled_and_the_queue_says_so(admin, open_console):
    page = open_console(admin.node.url, admin.key, "sources")
    try:
        carry_out(page, "Disable: b", "Disable")
        expect(page.locator("#announcements")).to_contain_text("These pools now send nothing: own")
        open_page(page, "queue")
        expect(page.locator("main")).to_contain_text("The source b is disabled.")
    finally:
        admin.post("/v1/admin/sources/b/enable")


def test_a_destination_of_several_hosts_is_selected_alone_and_a_shared_host_is_named(
    tenant, admin, dns, listen, domain, open_console
):
    hosts = [listen({"RCPT": b"450 4.2.1 Try again later"}).host for _ in range(2)]
    first, both = f"mx1.{domain}", f"mx1.{domain},mx2.{domain}"
    dns.route(domain, *hosts)
    dns.set(f"small.{domain}", "MX", f"10 {first}.")
    ours, theirs = (tenant.attempt(f"a@{name}")["id"] for name in (domain, f"small.{domain}"))
    page = open_console(tenant.node.url, admin.key, f"queue?account={tenant.account.name}")
    mail = f"mail of {tenant.account.name} for"

    press(page, f"Pause: {mail} {first}")
    expect(page.get_by_role("dialog")).to_contain_text(f"destinations: {first} (1), {both} (1)")
    press(page, "Close")
    carry_out(page, f"Pause: {mail} {both}", "Pause")
    expect(page.locator("#announcements")).to_contain_text("1 message so far")
    carry_out(
        page, f"Cancel: {mail} {both}", "Cancel the mail", {"To confirm, type cancel": "cancel"}
    )

    assert [tenant.read(id)["status"] for id in (ours, theirs)] == ["rejected", "queued"]
    expect(page.locator(".record")).to_have_count(1)
    carry_out(page, f"Resume: {mail} {both}", "Resume")
    open_page(page, f"queue?destination={domain},small.{domain}")
    expect(page.locator("main")).to_contain_text("is not one domain, provider or MX host")


def test_resume_lifts_only_its_own_pause_however_the_filter_is_spelt(tenant, admin, open_console):
    name = tenant.account.name
    admin.post("/v1/admin/queue/pause", account=name, tag="News")
    page = open_console(tenant.node.url, admin.key, f"queue?account={tenant.account.id}&tag=news")
    expect(
        page.get_by_role("button", name=f"Pause: mail of {name} with the tag news")
    ).to_be_visible()
    open_page(page, f"queue?account={tenant.account.id}")
    carry_out(page, f"Pause: mail of {name}", "Pause")

    press(page.locator(".heading").first, f"Resume: mail of {name}")
    press(page.get_by_role("dialog"), "Resume")

    expect(page.locator("#announcements")).to_contain_text("Resumed")
    holds = admin.get("/v1/admin/queue")["holds"]
    assert [hold["tag"] for hold in holds if hold["account"] == name] == ["News"]
    admin.post("/v1/admin/queue/resume", account=name)


def test_restored_mail_is_released_for_one_account_or_for_all(
    start_node, database, new_sender, open_console
):
    node = start_node()
    senders = [new_sender(node, test=True) for _ in range(3)]
    for sender in senders:
        sender.attempt("defer@example.org")
    database.query("insert into holds (reason, account) select 'restored', account from queue")
    database.query("update queue q set hold = h.id from holds h where h.account = q.account")
    page = open_console(node.url, node.create_operator("admin"), "queue")
    covered = page.locator("td[data-label=Covers]")
    first, *others = (sender.account.name for sender in senders)

    carry_out(page, f"Release: restored mail of {first}", "Release")

    expect(covered).to_have_count(2)
    assert set(covered.all_inner_texts()) == {f"mail of {name} from a backup" for name in others}
    assert database.value("select count(hold) from queue") == 2
    carry_out(page, "Release all restored mail", "Release")
    assert database.value("select count(hold) from queue") == 0


def test_mail_is_paused_although_the_queue_cannot_be_counted(tenant, admin, open_console):
    name = tenant.account.name
    page = open_console(tenant.node.url, admin.key, f"queue?account={name}")
    page.route("**/v1/admin/queue?*", lambda route: route.fulfill(status=503))

    carry_out(page, f"Pause: mail of {name}", "Pause")

    assert len(admin.post("/v1/admin/queue/resume", account=name)["lifted"]) == 1
