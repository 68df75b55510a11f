"""Searching by domain, accounts' figures, and what a repeated read leaves on the record."""

import httpx
import psycopg
import pytest
import trio

from rig.waiting import wait_for
from waybill_api.node.open_database import DatabaseLocation
from waybill_storage.accounts import find
from waybill_storage.messages.search import Wanted


def test_a_domain_finds_its_recipients_and_the_accounts_that_send_from_it(
    office, new_sender, support, domain
):
    shops = [new_sender(office, test=True) for _ in range(2)]
    shops[0].sdk.domains.create(domain)
    ids = [shop.send(f"a@{domain}")["id"] for shop in shops]
    shops[0].send(f"a@sub.{domain}", subject=f"For a@{domain} only")

    found = support.get("/v1/admin/messages", search=f"@{domain.upper()}.")
    first = support.get("/v1/admin/messages", search=domain, limit=1)
    rest = support.get("/v1/admin/messages", search=domain, before=first["nextCursor"])

    assert [row["id"] for row in found["data"]] == ids[::-1]
    assert [row["id"] for row in first["data"] + rest["data"]] == ids[::-1]
    assert [row["account"] for row in found["domains"]] == [shops[0].account.name]


@pytest.mark.parametrize("most_matches", [2, 10])
def test_old_mail_to_a_domain_is_found_with_or_without_the_index(
    office, new_sender, domain, monkeypatch, most_matches
):
    monkeypatch.setattr(find, "MAX_MATCHES", most_matches)
    shop, url = new_sender(office, test=True), office.settings["database_url"]
    with psycopg.connect(url) as connection:  # messages of 1, 2 and 3 times a hundred days ago
        connection.execute(
            """
            with made as (
                insert into messages (account, id, group_id, stream, sender, recipient, address,
                                      header_id, tags, metadata)
                select number, at, at, 'transactional', '', n || %(to)s, n || %(to)s, '', '{}', '{}'
                from accounts, generate_series(1, 3) n, cast(rpad(lpad(to_hex(
                    milliseconds_of(id) - n * 8640000000
                ), 12, '0'), 32, '0') as uuid) at
                where name = %(name)s returning account, id
            )
            insert into statuses (account, id, updated_at, status)
            select account, id, now(), 'failed' from made
            """,
            {"to": f"@{domain}", "name": shop.account.name},
        )

    async def search():
        async with DatabaseLocation(url).open() as database:
            return await find.of_messages(database, Wanted(domain=domain), 2)

    assert [message.address for _, message in trio.run(search)] == [f"1@{domain}", f"2@{domain}"]


def test_accounts_have_their_totals_if_asked(office, new_sender, viewer):
    shop = new_sender(office, test=True)
    for name in ("a", "bounce", "defer"):
        shop.attempt(f"{name}@example.org")
    period = {"days": 7, "tz": "Asia/Tokyo"}

    def listed(**query):
        return viewer.get("/v1/admin/accounts", limit=1, **query)["data"][0]

    assert listed(**period)["totals"] == viewer.get("/v1/stats/messages", shop, **period)["totals"]
    assert listed(**period)["totals"]["bounceRate"] == 50 and "totals" not in listed()


def test_only_a_read_that_repeats_a_recorded_answer_is_left_off_the_record(
    office, new_sender, admin, support
):
    shop = new_sender(office, test=True)
    path = f"/v1/messages/{shop.attempt('a@example.org')['id']}"

    def read(operator, path, tag=""):
        headers = {"Waybill-Account": shop.account.id, "If-None-Match": tag}
        response = office.request("GET", path, operator.key, headers=headers)
        entries = admin.get("/v1/admin/audit", account=shop.account.id)["data"]
        return response.status_code, len(entries), response.headers.get("ETag")

    _, _, tag = read(support, path)

    assert read(support, path, tag) == read(support, path, f"W/{tag}") == (304, 1, tag)
    assert read(admin, f"{path}?content=false", tag)[:2] == (200, 2)  # the same text
    assert read(support, f"{path}A", tag)[:2] == (404, 2)  # a malformed id is never recorded
    assert read(support, "/v1/messages/msg_" + "A" * 22, tag)[:2] == (404, 3)
    assert read(admin, path, read(admin, path)[2])[:2] == (200, 5)  # content always is
    shop.sdk.suppressions.create("a@example.org")
    assert read(support, path, tag)[:2] == (200, 6)


def test_pasted_text_finds_the_same_message_for_an_operator_and_for_its_account(
    office, new_sender, support, domain
):
    shop = new_sender(office, test=True)
    message = shop.attempt(address := f"pasted@{domain}")
    id, header_id = message["id"], message["waybill"][0]["detail"]["headerId"]
    pasted = [f"{address}<mailto:{address}>", f"`{id}`.", f"{office.url}/#/messages/{id}"]

    for text in [*pasted, f"Message-ID: <{header_id.upper()}>"]:
        own = shop.request("GET", "/v1/messages", params={"search": text}).json()
        for found in (own, support.get("/v1/admin/messages", search=text)):
            assert [each["id"] for each in found["data"]] == [id], text


def test_a_viewer_cannot_test_for_an_address_by_its_tag(tenant, viewer, support):
    assert support.get("/v1/stats/messages", tenant, tag="a@example.org")["totals"]["total"] == 0
    assert viewer.get("/v1/stats/messages", tenant, tag="orders")["totals"]["total"] == 0
    with pytest.raises(httpx.HTTPStatusError, match="403"):
        viewer.get("/v1/stats/messages", tenant, tag="a@example.org")


def test_the_queue_names_a_disabled_source(tenant, admin, domain):
    def reasons():
        return str(admin.get("/v1/admin/queue", account=tenant.account.id)["destinations"])

    admin.change(tenant, pool="own")
    admin.post("/v1/admin/sources/b/disable")
    try:
        wait_for(lambda: tenant.send(f"a@{domain}") and "source b is disabled" in reasons(), "it")
    finally:
        admin.post("/v1/admin/queue/cancel", account=tenant.account.id)
        admin.post("/v1/admin/sources/b/enable")
