"""The message log and the audit log: filters, pages, and parameters that make no sense."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import pytest
from posthaste.types import MessageSummary

from waybill_storage.ids import parse_id

NO_DOMAIN = "dom_" + "A" * 22


@pytest.fixture(scope="module")
def shop(node, new_sender):
    sender = new_sender(node, test=True)
    sender.domain_id = node.verify_domain(sender.account, "second.example.com")["id"]
    sender.sdk.streams.create(slug="news", name="News")
    drafts = {
        "ann": ("Ann@Example.org", {"subject": "50% off", "tags": ["a", "b"]}),
        "joann": ("joann@example.org", {"subject": "500 off", "tags": ["a"], "stream": "news"}),
        "bounce": ("bounce@example.org", {"subject": "a_b", "metadata": {"at": "9:30", "k": "v"}}),
        "defer": ("defer@example.org", {"subject": "axb C:\\dir", "metadata": {"k": "v"}}),
        "zoe": ("zoë@example.net", {"subject": "ÉTÉ", "from_": "a@second.example.com"}),
    }
    sender.mail = {name: sender.attempt(to, **fields) for name, (to, fields) in drafts.items()}
    return sender


def get(sender, path, **parameters):
    return sender.request("GET", path, params=parameters).raise_for_status().json()


def found(shop, **parameters):
    names = {message["id"]: name for name, message in shop.mail.items()}
    return " ".join(names[row["id"]] for row in get(shop, "/v1/messages", **parameters)["data"])


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({}, "zoe defer bounce joann ann"),
        ({"status": "delivered"}, "zoe joann ann"),
        ({"status": ["bounced", "queued"]}, "defer bounce"),
        ({"status": ["bounced", "bounced"]}, "bounce"),
        ({"status": "complained"}, ""),
        ({"to": "aNN@example.ORG"}, "ann"),
        ({"to": " ann@example.org "}, "ann"),
        ({"to": "zoë@example.net"}, "zoe"),
        ({"search": "ANN@"}, "joann ann"),
        ({"search": "OFF"}, "joann ann"),
        ({"search": "été"}, "zoe"),
        ({"search": "%"}, "ann"),
        ({"search": "50%"}, "ann"),
        ({"search": "a_b"}, "bounce"),
        ({"search": "\\"}, "defer"),
        ({"search": "org 50"}, ""),
        ({"search": "x" * 200}, ""),
        ({"tag": "a"}, "joann ann"),
        ({"tag": ["a", "b"]}, "ann"),
        ({"stream": "news"}, "joann"),
        ({"metadata": "k:v"}, "defer bounce"),
        ({"metadata": "at:9:30"}, "bounce"),
        ({"metadata": ["k:v", "at:9:30"]}, "bounce"),
        ({"metadata": ["k:other", "k:v"]}, ""),
        ({"tag": "a", "stream": "transactional", "search": "off", "status": "delivered"}, "ann"),
        ({"from": "0001-01-01", "until": "9999-12-31"}, "zoe defer bounce joann ann"),
        ({"until": "2020-01-01"}, ""),
    ],
    ids=ascii,
)
def test_filters_select_messages_newest_first(shop, parameters, expected):
    assert found(shop, **parameters) == expected


def test_domain_restricts_to_one_sending_domain(shop):
    assert found(shop, domain=shop.domain_id) == "zoe"


def test_from_is_inclusive_and_until_exclusive(shop):
    created = shop.mail["bounce"]["createdAt"]
    in_nepal = datetime.fromisoformat(created).astimezone(timezone(timedelta(minutes=345)))

    for moment in (created, in_nepal.isoformat()):
        assert found(shop, **{"from": moment}) == "zoe defer bounce"
        assert found(shop, until=moment) == "joann ann"


def test_rows_carry_the_code_and_not_the_exchange(shop):
    [row] = shop.sdk.messages.list(status="bounced")["data"]

    assert MessageSummary.__required_keys__ <= row.keys()
    assert (row["smtpCode"], row["suppressed"]) == (550, True)
    assert row.items() <= shop.mail["bounce"].items()
    assert not {"smtp", "waybill", "content"} & row.keys()


def test_a_full_last_page_has_no_more(shop):
    short, full = (get(shop, "/v1/messages", limit=limit) for limit in (4, 5))

    assert (short["hasMore"], short["nextCursor"]) == (True, short["data"][-1]["id"])
    assert (full["hasMore"], full["nextCursor"]) == (False, None)


def test_pages_neither_skip_nor_repeat_while_mail_arrives(node, new_sender):
    sender = new_sender(node, test=True)
    earlier = sender.send_many([f"r{n}@example.org" for n in range(60)])
    assert len(get(sender, "/v1/messages")["data"]) == 25

    page = get(sender, "/v1/messages", limit=7)
    rows = page["data"]
    with ThreadPoolExecutor(1) as pool:
        while page["hasMore"]:
            arriving = pool.submit(sender.send_many, ["late@example.org"] * 3)
            page = get(sender, "/v1/messages", limit=7, before=page["nextCursor"])
            rows += page["data"]
            arriving.result()

    assert sorted(row["id"] for row in rows) == sorted(earlier)
    times = [row["createdAt"] for row in rows]
    assert times == sorted(times, reverse=True)


def test_a_message_that_moves_between_two_wanted_statuses_is_always_listed(
    sandbox, shared_database, domain
):
    message_id = sandbox.attempt(f"a@{domain}")["id"]
    to_and_fro = f"""
        do $$ begin
            for turn in 1..500 loop
                update statuses set status = (array['delivered', 'bounced'])[turn % 2 + 1]
                where id = '{parse_id("msg", message_id)}';
                commit;
                perform pg_sleep(0.001);
            end loop;
        end $$
    """
    wanted, listed = {"to": f"a@{domain}", "status": ["delivered", "bounced"]}, set()

    with ThreadPoolExecutor(1) as pool:
        moving = pool.submit(shared_database.query, to_and_fro)
        while not moving.done():
            listed.add(len(get(sandbox, "/v1/messages", **wanted)["data"]))
    moving.result()

    assert listed == {1}


def test_the_audit_log_is_the_whole_chain_oldest_first(shop):
    events, page = [], {"hasMore": True}
    while page["hasMore"]:
        page = get(shop, "/v1/audit/events", limit=4, after=len(events))
        events += page["data"]

    checked = int(shop.sdk.account.verify()["checked"])
    assert [event["seq"] for event in events] == list(range(1, checked + 1))
    assert [e["prevHash"] for e in events] == ["0" * 64] + [e["hash"] for e in events[:-1]]
    assert {"account.created", "key.created", "domain.created", "domain.verified"} <= {
        event["type"] for event in events if event["messageId"] is None
    }
    for message in shop.mail.values():
        for entry in message["waybill"]:
            event = events[entry["seq"] - 1]
            assert event["messageId"] == message["id"]
            assert all(event[key] == entry[key] for key in ("id", "type", "at", "detail", "hash"))


def test_the_audit_log_filters_by_type(shop):
    page = get(shop, "/v1/audit/events", type="bounced", limit=1)

    assert [event["messageId"] for event in page["data"]] == [shop.mail["bounce"]["id"]]
    assert page["hasMore"] is False


@pytest.mark.parametrize(
    ("path", "name", "values"),
    [
        ("messages", "limit", ["0", "101", "ten", "1.5", ["1", "2"]]),
        ("messages", "before", [NO_DOMAIN, "msg_short"]),
        ("messages", "status", ["postponed", ["queued", "lost"]]),
        ("messages", "search", ["", "x" * 201, "a\0b"]),
        ("messages", "to", ["a\0@example.org"]),
        ("messages", "domain", ["example.com", "msg_" + "A" * 22]),
        ("messages", "from", ["yesterday", "2026-13-01", "2026-08-26T09:14:02"]),
        ("messages", "until", ["soon"]),
        ("messages", "tag", [list("abcdefghijk"), "\0"]),
        ("messages", "metadata", ["no-colon", "k:\0"]),
        ("messages", "colour", ["red"]),
        ("messages/msg_" + "A" * 22 + "/attempts", "status", ["delivered"]),
        ("messages/tail", "replay", ["-1", "101", "all"]),
        ("messages/tail", "after", ["-1", "x", "9" * 20]),
        ("messages/tail", "status", ["lost"]),
        ("messages/tail", "tag", [list("abcdefghijk")]),
        ("messages/tail", "search", ["word"]),
        ("stats/messages", "days", ["0", "366", "week"]),
        ("stats/messages", "tz", ["Mars/Olympus", "Europe", "+01:00", "zone.tab", "x" * 300]),
        ("stats/messages", "domain", ["example.com"]),
        ("analytics/delivery", "days", ["0", "366"]),
        ("analytics/delivery", "domain", ["example.com"]),
        ("usage", "days", ["1"]),
        ("audit/events", "limit", ["0", "1001"]),
        ("audit/events", "after", ["-1", "evt_1", "9" * 20]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_parameter_is_named(shop, path, name, values):
    for value in values:
        response = shop.request("GET", f"/v1/{path}", params={name: value})

        assert response.status_code == 400, value
        error = response.json()["error"]
        assert error["type"] == "invalid_request"
        assert error["fields"][0]["path"].partition(".")[0] == name


def test_the_ids_of_another_account_look_like_unknown_ones(sandbox, shop):
    files = [{"filename": "a.txt", "content": b"private"}]
    message = sandbox.attempt("a@example.org", attachments=files)
    file_id = message["content"]["attachments"][0]["id"]
    # An unknown id of the same moment, since a cursor is a position in time.
    theirs = message["id"]
    unknown = theirs[:-3] + ("AAA" if theirs[-3:] != "AAA" else "BAA")

    for method, path in [
        ("GET", "/v1/messages/{}/attempts"),
        ("GET", "/v1/messages/{}/attachments/" + file_id),
        ("POST", "/v1/messages/{}/replay"),
        ("GET", "/v1/messages?before={}"),
    ]:
        refused, missing = (shop.request(method, path.format(id)) for id in (theirs, unknown))
        assert refused.status_code == missing.status_code == (200 if "?" in path else 404)
        assert refused.text.replace(theirs, unknown) == missing.text

    for path in ("messages", "stats/messages", "analytics/delivery"):
        refused, missing = (
            sandbox.request("GET", f"/v1/{path}?domain={id}") for id in (shop.domain_id, NO_DOMAIN)
        )
        assert refused.status_code == missing.status_code
        assert refused.json() | {"range": None} == missing.json() | {"range": None}
