"""Finding the calls that failed, and what their endpoints said."""

import psycopg

from rig.endpoint import Answer
from rig.waiting import wait_for


def failures(sender, **options):
    return sender.request("GET", "/v1/outbox/messages?failed=true", **options).json()["items"]


def test_a_failure_has_the_start_of_its_body_until_a_replay_succeeds(office, new_sender, serve):
    shop = new_sender(office, test=True)
    endpoint = serve(Answer(400, body=b"\0\xff" + b"x" * 5000), Answer(body=b"ok"))
    for url in (endpoint.url, serve().url):
        shop.sdk.webhooks.create(url=url, event_types=["delivered"])
    shop.send("a@example.org")

    (item,) = wait_for(lambda: failures(shop), "the failure")

    assert item["failure"]["responseBody"] == "\ufffd\ufffd" + "x" * 1022
    tied = shop.request("POST", "/v1/api-keys", json={"streams": ["transactional"]}).json()["key"]
    assert failures(shop, headers={"Authorization": f"Bearer {tied}"}) == []
    shop.request("POST", "/v1/outbox/replay", json={"messageId": item["id"]})
    wait_for(lambda: not failures(shop), "the replay")
    assert (
        '"responseBody":"ok"'
        in shop.request("GET", f"/v1/outbox/messages/{item['id']}/attempts").text
    )


def test_an_erasure_takes_the_address_out_of_answers_and_of_the_counts_by_tag(
    office, new_sender, serve
):
    shop, address = new_sender(office, test=True), "private@example.org"
    endpoint = serve(Answer(422, body=f"Who is {address}?".encode()))
    shop.sdk.webhooks.create(url=endpoint.url, event_types=["delivered"])
    shop.attempt(address, tags=[address])
    assert address in str(wait_for(lambda: failures(shop), "the failure")[0]["failure"])

    def counted():
        return shop.request("GET", f"/v1/stats/messages?tag={address}").json()["totals"]["total"]

    with psycopg.connect(office.settings["database_url"], autocommit=True) as connection:
        connection.execute("select pg_advisory_lock(hashtext('shifts'), 0), fold_shifts(1000000)")
    assert counted() == 1

    shop.request("POST", "/v1/erasures", json={"address": address}).raise_for_status()

    assert address not in str(failures(shop)) and counted() == 0


def test_an_answer_that_comes_after_the_erasure_is_not_kept(office, new_sender, serve):
    shop, address = new_sender(office, test=True), "private@example.org"
    endpoint = serve(Answer(422, body=f"Who is {address}?".encode(), held=True))
    shop.sdk.webhooks.create(url=endpoint.url, event_types=["delivered"])
    shop.attempt(address)
    endpoint.request(1)

    shop.request("POST", "/v1/erasures", json={"address": address}).raise_for_status()
    endpoint.release()

    (item,) = wait_for(lambda: failures(shop), "the failure")
    assert item["failure"]["responseBody"] is None
