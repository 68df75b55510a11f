"""The waybill can be checked without our code, and shows any tampering."""

from base64 import urlsafe_b64decode
from hashlib import sha256
from secrets import token_hex
from uuid import UUID

import psycopg
import pytest
import rfc8785
import trio

from rig.node import Account
from rig.sender import Sender, detail
from waybill_engine.admin.tenants import open_account
from waybill_storage.db.database import open_database


def stored_id(shown):
    return UUID(bytes=urlsafe_b64decode(shown[4:] + "=="))


def recomputed_hash(message, event):
    digest = sha256(
        rfc8785.dumps(
            {
                "account": message["accountId"],
                "at": event["at"],
                "detailHash": sha256(rfc8785.dumps(event["detail"])).hexdigest(),
                "id": event["id"],
                "message": message["id"],
                "type": event["type"],
            }
        )
    ).digest()
    return sha256(bytes.fromhex(event["prevHash"]) + event["seq"].to_bytes(8) + digest).hexdigest()


@pytest.fixture(scope="module")
def tampered(node, new_sender):
    """An account whose chain these tests may ruin."""
    return new_sender(node, test=True)


def test_hashlib_and_rfc8785_recompute_every_hash(node, new_sender, mx, domain):
    live = new_sender(node)
    awkward = 'quote " slash \\ tab \t del \x7f separator \u2028 astral 🙂'
    metadata = {"z": awkward, "Z": "", "10": "a", "9": "b"}
    messages = [live.attempt(f"zoë@{domain}", subject="Grüße 🙂", metadata=metadata)]
    mx.script["RCPT"] = b"450 4.2.0 Sp\xe4ter \x00\x1b"
    messages.append(live.attempt(f"later@{domain}"))
    mx.script["RCPT"] = b"550 5.1.1 No such user"
    messages.append(live.attempt(f"gone@{domain}"))

    events = [(message, event) for message in messages for event in message["waybill"]]
    assert len(events) >= 9
    previous = None
    for message, event in events:
        assert event["hash"] == recomputed_hash(message, event)
        assert len(bytes.fromhex(event["detail"]["salt"])) == 16
        if previous:
            assert (event["seq"], event["prevHash"]) == (previous["seq"] + 1, previous["hash"])
        previous = event
    assert live.sdk.account.verify() == {
        "intact": True,
        "brokenAt": None,
        "problem": None,
        "checked": str(previous["seq"]),
    }


def test_acceptance_commits_to_what_was_sent(sandbox):
    message = sandbox.attempt("a@example.org", tags=["receipt"], metadata={"order": "1042"})

    accepted = detail(message, "accepted")

    for key in ("from", "to", "subject", "stream", "tags", "replayOf"):
        assert accepted[key] == message[key]
    assert accepted["contentSha256"] == sha256(message["content"]["raw"].encode()).hexdigest()


@pytest.mark.parametrize(
    "edit",
    [
        "update events set detail = replace(detail, '250', '251') where message = $1",
        "update events set at = at - interval '1 day' where message = $1 and type = 'attempted'",
        "update events set type = 'deferred' where message = $1 and type = 'attempted'",
        "update events set detail = 'not JSON' where message = $1 and type = 'accepted'",
        "update events set detail = null where message = $1 and type = 'delivered'",
        "update messages set recipient = 'b@example.org' where id = $1",
        "update messages set sender = 'other@example.com' where id = $1",
        "update messages set subject = 'Another' where id = $1",
        "update messages set tags = '{added}' where id = $1",
        """update messages set metadata = '{"added": "1"}' where id = $1""",
        "update statuses set status = 'bounced' where id = $1",
        "update statuses set attempts = 2 where id = $1",
        "update headers set sealed = sealed || '\\x00'::bytea where id = $1",
        "update bodies set sealed = sealed || '\\x00'::bytea"
        " where group_id = (select group_id from messages where id = $1)",
    ],
    ids=lambda edit: edit.partition(" where")[0].removeprefix("update "),
)
def test_an_edit_in_sql_shows_on_the_next_read(tampered, shared_database, edit):
    message = tampered.attempt("a@example.org")
    assert message["recordIntact"] is True

    shared_database.query(edit, stored_id(message["id"]), triggers=False)

    message = tampered.read(message["id"])
    assert message["recordIntact"] is False and message["recordProblem"]


def test_verification_breaks_at_the_first_event_deleted_or_edited(
    node, new_sender, shared_database
):
    sender = new_sender(node, test=True)
    waybills = [sender.attempt("a@example.org")["waybill"] for _ in range(3)]
    assert sender.sdk.account.verify()["intact"] is True

    # Working backwards, each piece of damage becomes the first.
    for event, damage in [
        (waybills[2][-1], "delete from events"),
        (waybills[1][1], "delete from events"),
        (waybills[0][1], "update events set detail = '{}'"),
    ]:
        shared_database.query(f"{damage} where id = $1", stored_id(event["id"]), triggers=False)

        verdict = sender.sdk.account.verify()
        assert (verdict["intact"], verdict["brokenAt"]) == (False, event["seq"])
        assert verdict["problem"]


@pytest.mark.parametrize(
    "change", ["update events set type = 'failed'", "delete from events", "truncate events"]
)
def test_the_database_itself_refuses_to_change_events(sandbox, shared_database, change):
    sandbox.attempt("a@example.org")

    with pytest.raises(psycopg.errors.RaiseException):
        shared_database.query(change)


def sign(sender, message):
    """Asking for a receipt has the chain signed at once."""
    return sender.request("GET", f"/v1/messages/{message['id']}/receipt")


OURS = "account = (select number from accounts where id = '{account}')"
REHASH = f"""
    for e in select * from events where {OURS} order by seq loop
        e.detail_hash := sha256(convert_to(e.detail, 'UTF8'));
        update events set detail_hash = e.detail_hash, prev_hash = link,
                          hash = sha256(link || int8send(seq) || digest_of('{{shown}}', e))
        where {OURS} and seq = e.seq returning hash into link;
    end loop;
    update chain_heads set hash = link where {OURS};
"""
EDIT = f"update events set detail = replace(detail, 'order', 'offer') where {OURS} and seq = 3;"
DAMAGE = {
    "edited": EDIT,
    "blanked": f"update events set detail = null, erased_by = 5 where {OURS} and seq = 3;",
    "deleted": f"delete from events where {OURS} and seq = 4;",
    "reordered": f"""
        update events set seq = -seq where {OURS} and seq in (3, 4);
        update events set seq = 7 + seq where {OURS} and seq < 0;
    """,
    "beheaded": f"""
        delete from events where {OURS} and seq < 3;
        update chain_heads set pruned_to = 2 where {OURS};
    """,
}
REWRITES = {
    "truncated": f"""
        delete from events where {OURS} and seq > 2;
        update chain_heads set seq = 2, hash = (select hash from events where {OURS} and seq = 2)
        where {OURS};
    """,
    "rehashed": EDIT + REHASH,
}
REWRITES |= {
    f"{name}, with no checkpoints": f"{sql} delete from checkpoints where {OURS};"
    for name, sql in REWRITES.items()
}


def tamper(database, sender, sql):
    sql = sql.format(account=stored_id(sender.account.id), shown=sender.account.id)
    start = "do $$ declare e events; link bytea := decode(repeat('00', 32), 'hex'); begin"
    database.query(f"{start} {sql} end $$", triggers=False)


@pytest.fixture
def signed(node, shared_database):
    """An account whose one message is signed for. It is made without the cost of a command."""

    async def create():
        async with open_database(shared_database.url) as pool, pool.transaction() as transaction:
            return await open_account(transaction, token_hex(), "test")

    account, key = trio.run(create)
    sender = Sender(node, Account(account.ref.id, account.name, key))
    sign(sender, sender.attempt("a@example.org")).raise_for_status()
    return sender


def checkpoints(sender):
    return sender.request("GET", "/v1/audit/checkpoints").json()["data"]


@pytest.mark.parametrize("kind", REWRITES)
def test_a_rewrite_with_correct_hashes_is_detected_and_never_signed(signed, shared_database, kind):
    tamper(shared_database, signed, REWRITES[kind])
    before = checkpoints(signed)

    for _ in range(2):  # also once the chain has grown past the checkpoint again
        verdict = signed.sdk.account.verify()
        assert verdict["intact"] is False and "signed" in verdict["problem"]
        assert "chain_broken" in sign(signed, signed.attempt("b@example.org")).text
    assert checkpoints(signed) == before


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_to_signed_events_is_detected_and_no_signature_covers_it(
    signed, shared_database, kind
):
    before = checkpoints(signed)[-1]
    tamper(shared_database, signed, DAMAGE[kind])

    sign(signed, later := signed.attempt("b@example.org"))

    assert later["waybill"][0]["prevHash"] == before["hash"]  # the original is what goes on
    verdict = signed.sdk.account.verify()
    assert (verdict["intact"], verdict["brokenAt"]) == (
        False,
        {"deleted": 4, "beheaded": 1}.get(kind, 3),
    )


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_to_unsigned_events_stops_the_signing(signed, shared_database, kind):
    tamper(shared_database, signed, DAMAGE[kind] + f"delete from checkpoints where {OURS};")
    (signed.node.directory / "data/checkpoints" / f"{signed.account.id}.jsonl").unlink()

    assert "chain_broken" in sign(signed, signed.attempt("b@example.org")).text
    assert checkpoints(signed) == []
