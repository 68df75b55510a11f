"""What someone who can write to the database, but lacks the secret, cannot get signed."""

import random

import pytest

from rig.receipts import receipt_of, story_of
from rig.returned_mail import dsn, post
from rig.sender import history
from rig.waiting import wait_for

OWN = "account = (select number from accounts where name = $1)"
TABLES = ("events", "checkpoints", "chain_heads", "event_index")
KEEP = ";".join(f"create table kept_{t} as table {t}" for t in TABLES)
PUT_BACK = ";".join(f"delete from {t}; insert into {t} table kept_{t}" for t in TABLES)
RECHAIN = f"""
    with recursive own as (
        select e as event, row_number() over (order by seq) as n from events e where {OWN}
    ), chain (n, id, prev_hash, hash) as (
        select 0::bigint, null::uuid, null::bytea, decode(repeat('00', 32), 'hex')
        union all
        select own.n, (event).id, hash, sha256(hash || int8send(own.n) || digest_of($2, event))
        from chain join own on own.n = chain.n + 1
    ), head as (
        update chain_heads
        set (seq, hash) = (select n, hash from chain order by n desc limit 1) where {OWN}
    )
    update events e set seq = -n, prev_hash = chain.prev_hash, hash = chain.hash
    from chain where e.id = chain.id
"""
EDITS = [
    "delete from events where {own} and seq = {seq}",
    "delete from events where {own} and seq >= {seq}",
    "delete from events where {own} and seq <= {seq}",
    "update events set message = null where {own} and seq = {seq}",
    "update events set type = 'delivered' where {own} and seq = {seq}",
    "update events set at = at + '1 hour' where {own} and seq = {seq}",
    "update events set detail = null, erased_by = seq + 1 where {own} and seq = {seq}",
    "update events set detail = '{{}}', detail_hash = sha256('{{}}') where {own} and seq = {seq}",
    "update chain_heads set pruned_to = {seq} where {own}",
    "update chain_heads set seq = {seq} where {own}",
]
COVERS = [
    "delete from checkpoints where {own}",
    "delete from checkpoints where {own} and seq >= {seq}",
    "delete from event_index where {own}",
    "delete from event_index where {own} and level = {seq} % 6",
    "update event_index set content = content || 'x' where {own} and level = {seq} % 6",
    "update event_index set last_seq = 0 where {own}",
    "update event_index n set content = o.content from old_index o where n.{own}"
    " and (n.account, n.level, n.prefix) = (o.account, o.level, o.prefix)",
    "delete from chain_breaks where {own}",
    "rechain",
]


def refusal(sender, id):
    return sender.request("GET", f"/v1/messages/{id}/receipt").json().get("error", {}).get("type")


def alarm(node):
    return "waybill_chains_broken 1.0" in node.request("GET", "/metrics").text


def test_a_deleted_bounce_is_not_signed_over_and_stops_signing_on_every_node(
    start_node, new_sender, database, mx, domain
):
    shop, second = new_sender(start_node(smtp={"inbound": "127.0.0.1:0"})), start_node()
    receipt_of(shop, id := shop.attempt(f"ann@{domain}")["id"])
    post(shop, mx.mail[0].sender, dsn(f"ann@{domain}"))
    receipt_of(shop, later := shop.attempt(f"bob@{domain}")["id"])

    database.query("create table kept as select * from events where type ~ 'bounced|suppressed'")
    database.query("delete from events where type ~ 'bounced|suppressed'", triggers=False)
    database.query("update statuses set status = 'delivered'", triggers=False)

    assert refusal(shop, id) == "chain_broken" and alarm(shop.node)
    assert shop.read(id)["recordIntact"] is False
    assert refusal(shop, later) == "chain_broken"
    elsewhere = second.request("GET", f"/v1/messages/{later}/receipt", shop.account.key)
    assert "chain_broken" in elsewhere.text

    database.query("insert into events select * from kept", triggers=False)
    assert shop.sdk.account.verify()["intact"] and not alarm(shop.node)
    assert "a third party reported a bounce" in story_of(receipt_of(shop, id))


def test_deleting_a_new_key_does_not_hide_what_it_signed(start_node, new_sender, database):
    shop = new_sender(node := start_node(), test=True)
    receipt_of(shop, id := shop.attempt("ann@example.org")["id"])
    database.query(KEEP)
    node.run("chain", "rotate-key")
    receipt_of(shop, shop.attempt("bob@example.org")["id"])
    node.stop()

    database.query(f"{PUT_BACK}; delete from signing_keys", triggers=False)
    node.start()

    assert refusal(shop, id) == "chain_broken" and not shop.read(id)["recordIntact"]
    node.run("chain", "accept-restore")
    assert "restored from a backup" in story_of(receipt_of(shop, id))


def test_the_index_of_an_abandoned_history_hides_nothing(
    start_node, new_sender, database, mx, domain
):
    shop = new_sender(start_node(smtp={"inbound": "127.0.0.1:0"}))
    receipt_of(shop, id := shop.attempt(f"ann@{domain}")["id"])
    database.query(KEEP)
    for _ in range(4):
        receipt_of(shop, shop.attempt(f"lost@{domain}")["id"])
    database.query("create table old_index as table event_index")
    database.query("create table old_head as table events order by seq desc limit 1")
    database.query(PUT_BACK, triggers=False)
    shop.node.run("chain", "accept-restore")
    post(shop, mx.mail[0].sender, dsn(f"ann@{domain}"))
    receipt_of(shop, shop.attempt(f"bob@{domain}")["id"])

    database.query(
        "delete from events where type ~ 'bounced|suppressed'; insert into events table old_head;"
        "delete from event_index; insert into event_index table old_index",
        triggers=False,
    )

    assert refusal(shop, id) == "chain_broken"


def test_a_deleted_deferral_is_not_shown_as_intact(start_node, new_sender, database, mx, domain):
    shop = new_sender(start_node())
    mx.script["RCPT"] = b"450 4.2.0 Later"
    id = shop.attempt(f"ann@{domain}")["id"]
    del mx.script["RCPT"]
    shop.node.run("queue", "flush", "--all")
    assert "deferred" in history(shop.settled(id))
    receipt_of(shop, id)

    database.query("delete from events where type = 'deferred'", triggers=False)

    message = shop.read(id)
    assert not message["recordIntact"] and "missing" in message["recordProblem"]


def test_a_break_that_nobody_reads_is_found_in_the_background(start_node, new_sender, database):
    shop = new_sender(start_node(proof={"replay_every": "200ms"}), test=True)
    receipt_of(shop, shop.attempt("ann@example.org")["id"])
    receipt_of(shop, later := shop.attempt("bob@example.org")["id"])

    change = f"update events set detail = '{{}}' where {OWN} and seq = 2"
    database.query(change, shop.account.name, triggers=False)

    wait_for(lambda: alarm(shop.node), "the alarm")
    assert refusal(shop, later) == "chain_broken"


@pytest.mark.parametrize("cover", COVERS[2:7])
def test_damage_to_the_index_alone_is_repaired(node, new_sender, shared_database, cover):
    shop = new_sender(node, test=True)
    events = receipt_of(shop, id := shop.attempt("ann@example.org")["id"])["events"]
    shared_database.query("create table if not exists old_index as select * from event_index")

    shared_database.query(cover.format(own=OWN, seq=5), shop.account.name)

    assert shop.read(id)["recordIntact"] and receipt_of(shop, id)["events"] == events


def test_no_mix_of_edits_and_deletions_is_signed_or_shown_as_intact(
    start_node, new_sender, database
):
    shop, choose, refused = new_sender(start_node(), test=True), random.Random(19), 0
    name, ids = shop.account.name, []
    for local in ("ann", "bounce", "bob"):
        database.query(
            "drop table if exists old_index; create table old_index as table event_index"
        )
        ids.append(shop.attempt(f"{local}@example.org")["id"])
        signed = {id: receipt_of(shop, id)["events"] for id in ids}
    shown = {id: shop.read(id)["waybill"] for id in ids}
    seqs = [event["seq"] for events in signed.values() for event in events]
    database.query(KEEP)

    with database.connect() as writer:
        writer.execute("set session_replication_role = replica")
        for _ in range(100):
            seq = choose.choice(seqs)
            steps = [choose.choice(EDITS), *choose.sample(COVERS, choose.randrange(4))]
            with writer.transaction():
                for step in steps:
                    if step == "rechain":
                        writer.execute(RECHAIN, [name, shop.account.id])
                        writer.execute("update events set seq = -seq")
                    else:
                        writer.execute(step.format(own=OWN, seq=seq), [name])

            for id, is_receipt in choose.sample([(i, r) for i in ids for r in (True, False)], 4):
                if COVERS[-2] in steps:
                    writer.execute(COVERS[-2].format(own=OWN), [name])
                if not is_receipt:
                    found = shop.read(id)
                    assert not found["recordIntact"] or found["waybill"] == shown[id], (steps, seq)
                elif (answer := shop.request("GET", f"/v1/messages/{id}/receipt")).is_success:
                    assert answer.json()["events"] == signed[id], (steps, seq)
                else:
                    assert "chain_broken" in answer.text, (steps, seq)
                    refused += 1

            writer.execute(PUT_BACK)
            assert shop.request("GET", "/v1/account/verify").json()["intact"], (steps, seq)
    assert 100 < refused < 200
