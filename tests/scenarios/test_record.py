"""The waybill can be checked without our code, and shows any tampering."""

from base64 import urlsafe_b64decode
from hashlib import sha256
from uuid import UUID

import asyncpg
import pytest
import rfc8785

from rig.sender import detail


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

    with pytest.raises(asyncpg.RaiseError):
        shared_database.query(change)
