"""Exporting and erasing all that is held about one recipient."""

import json


def erase(sender, address):
    return sender.request("POST", "/v1/erasures", json={"address": address}).raise_for_status()


def events_of(sender, type):
    page = sender.request("GET", "/v1/audit/events", params={"type": type}).json()
    return [event["detail"] for event in page["data"]]


def test_an_erasure_finds_other_spellings_and_the_planners_statistics(
    start_node, new_sender, database
):
    shop = new_sender(start_node(), test=True)
    tags = [
        "kept",
        "to:ann@bücher.example",
        "ANN%40xn--bcher-kva.example",
        "ann%40b%C3%BCcher.example",
    ]
    ids = [shop.attempt("ann@bücher.example", tags=tags)["id"] for _ in range(3)]
    for _ in range(3):
        shop.attempt("bob@example.org")
    database.query("analyze")

    def sampled():
        sql = """
            select concat(most_common_vals, histogram_bounds, most_common_elems) from pg_stats
            where schemaname = 'public'
        """
        return " ".join(text for (text,) in database.query(sql)).lower()

    assert "ann@" in sampled() and "ann%40" in sampled()

    erase(shop, "Ann@Bücher.example")

    assert [shop.read(id)["tags"] for id in ids] == [["kept"]] * 3
    for held in (sampled(), database.dump().lower()):
        assert "ann@" not in held and "ann%40" not in held


def test_an_erasure_names_who_asked_and_a_lifted_suppression_does_not_undo_it(node, new_sender):
    shop = new_sender(node, test=True)
    shop.attempt("bounce@example.org")
    (key,) = shop.request("GET", "/v1/api-keys").json()["data"]

    erase(shop, "bounce@example.org")
    shop.request("DELETE", "/v1/suppressions/bounce@example.org").raise_for_status()

    (erased,), (deleted,) = (
        events_of(shop, t) for t in ("recipient.erased", "suppression.deleted")
    )
    assert (erased["by"], erased["keyId"], deleted["address"]) == ("key", key["id"], None)
    assert "bounce@" not in shop.request("GET", "/v1/audit/export").text


def test_one_export_holds_all_about_a_recipient_and_nothing_else(node, new_sender, sandbox):
    shop = new_sender(node, test=True)
    ids = [shop.attempt("ann@example.org", text=f"Letter {n}.")["id"] for n in range(2)]
    shop.attempt("joann@example.org")
    sandbox.attempt("ann@example.org")
    shop.request("POST", "/v1/suppressions", json={"address": "ann@example.org"}).raise_for_status()

    def export(address):
        key = {"WAYBILL_API_KEY": shop.account.key}
        return node.run("export", "--recipient", address, env=key, check=False)

    lines = [json.loads(line) for line in export(" ANN@Example.org ").stdout.splitlines()]

    kinds = ["recipient", "message", "message", "suppression", "event", "end"]
    assert [line["kind"] for line in lines] == kinds
    assert [line["message"] for line in lines[1:3]] == list(map(shop.read, ids))
    assert "address" in export("nobody").stderr
