"""A repeated send makes no second message."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from posthaste import ConflictError


def stored_for(database, domain):
    return database.value("select count(*) from messages where recipient like $1", f"%@{domain}")


def test_a_repeat_answers_200_with_the_original_id(sandbox, shared_database, domain):
    draft = sandbox.draft(f"a@{domain}", idempotencyKey=domain)

    first, second = (sandbox.request("POST", "/v1/emails", json=draft) for _ in range(2))

    assert (first.status_code, second.status_code) == (202, 200)
    assert (second.json()["status"], second.json()["id"]) == ("duplicate", first.json()["id"])
    assert stored_for(shared_database, domain) == 1


def test_the_header_and_the_field_name_the_same_key(sandbox, domain):
    header = {"Idempotency-Key": domain}
    first = sandbox.request("POST", "/v1/emails", json=sandbox.draft(f"a@{domain}"), headers=header)

    second = sandbox.send(f"a@{domain}", idempotency_key=domain)

    assert (second["duplicate"], second["id"]) == (True, first.json()["id"])


@pytest.mark.parametrize("change", [{"text": "Other."}, {"tags": ["other"]}, {"cc": ["c@x.test"]}])
def test_the_same_key_with_other_content_is_a_conflict(sandbox, shared_database, domain, change):
    sandbox.send(f"a@{domain}", idempotency_key=domain)

    with pytest.raises(ConflictError) as refusal:
        sandbox.send(f"a@{domain}", idempotency_key=domain, **change)

    assert (refusal.value.status, refusal.value.type) == (409, "conflict")
    assert stored_for(shared_database, domain) == 1


def test_of_sends_at_the_same_moment_exactly_one_is_new(sandbox, shared_database, domain):
    with ThreadPoolExecutor(16) as pool:
        results = list(
            pool.map(lambda _: sandbox.send(f"a@{domain}", idempotency_key=domain), range(16))
        )

    assert sorted(result["status"] for result in results) == ["duplicate"] * 15 + ["queued"]
    assert len({result["id"] for result in results}) == 1
    assert stored_for(shared_database, domain) == 1


def test_a_repeat_to_several_recipients_names_the_original_copies(sandbox, domain):
    recipients = [f"a@{domain}", f"b@{domain}"]

    first, second = (sandbox.send(recipients, idempotency_key=domain) for _ in range(2))

    assert second["groupId"] == first["groupId"]
    assert second["emails"] == [copy | {"status": "duplicate"} for copy in first["emails"]]


def test_a_repeat_is_still_a_duplicate_after_its_recipient_bounced(sandbox, domain):
    first = sandbox.attempt(f"bounce@{domain}", idempotency_key=domain)

    second = sandbox.send(f"bounce@{domain}", idempotency_key=domain)

    assert (first["status"], second["status"], second["id"]) == (
        "bounced",
        "duplicate",
        first["id"],
    )


def test_keys_belong_to_their_account(live, neighbour, mx, domain):
    ours = live.send(f"a@{domain}", idempotency_key=domain)
    theirs = neighbour.send(f"a@{domain}", idempotency_key=domain)

    assert theirs["status"] == "queued" and theirs["id"] != ours["id"]
