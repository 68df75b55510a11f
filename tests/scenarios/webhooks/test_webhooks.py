"""Webhooks, as an application receives them and as its developer reads them back."""

from contextlib import ExitStack

import pytest
from posthaste import verify_webhook
from standardwebhooks import Webhook, WebhookVerificationError

from rig.endpoint import Answer, Endpoint
from rig.node import Node, scratch_directory
from rig.postgres import empty_database
from rig.waiting import wait_for

LOOPBACK = {"allow_networks": ["127.0.0.1/32"]}
LONG_AGO = "2020-01-01T00:00:00Z"


@pytest.fixture(scope="module")
def hook_node(dns, base_settings, cluster_directory):
    webhooks = LOOPBACK | {"timeout": "10m", "retry_schedule": ["50ms", "50ms"]}
    with empty_database(cluster_directory) as database, scratch_directory() as directory:
        settings = base_settings | {"database_url": database.url, "webhooks": webhooks}
        with Node(directory, dns, settings) as node:
            yield node


@pytest.fixture
def sender(hook_node, new_sender):
    return new_sender(hook_node)


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *answers: stack.enter_context(Endpoint(*answers))


@pytest.fixture
def to(mx, domain):
    return f"ann@{domain}"


def subscribe(sender, endpoint, *types):
    return sender.sdk.webhooks.create(endpoint.url, event_types=types or ["delivered"])


def get(sender, path, **query):
    return sender.request("GET", path, params=query).raise_for_status().json()


def outbox(sender, **query):
    return get(sender, "/v1/outbox/messages", **query)["items"]


def attempts(sender, id, hook=None, **query):
    found = get(sender, f"/v1/outbox/messages/{id}/attempts", **query)["data"]
    return [each for each in found if not hook or each["endpointId"] == hook["id"]]


def outcomes(sender, id, hook):
    return [(each["status"], each["responseCode"]) for each in attempts(sender, id, hook)]


def dispatched(sender, count=1):
    wait_for(lambda: len(outbox(sender, status="dispatched")) == count, f"{count} dispatched")
    return [message["id"] for message in reversed(outbox(sender))]


def replay(sender, **body):
    return sender.request("POST", "/v1/outbox/replay", json=body)


def change(sender, hook, **body):
    sender.request("PATCH", f"/v1/webhooks/{hook['id']}", json=body).raise_for_status()


def test_both_verifiers_accept_a_delivery_and_refuse_an_altered_one(sender, serve, to):
    secret = subscribe(sender, endpoint := serve())["signingSecret"]
    sent = sender.send(to)
    request = endpoint.request(1)
    signature = request.headers["posthaste-signature"]

    event = Webhook(secret).verify(request.body, request.headers)
    assert verify_webhook(request.body, signature, secret)
    assert (event["type"], event["data"]["message"]["id"]) == ("delivered", sent["id"])
    assert event["id"] == request.headers["webhook-id"] == request.headers["posthaste-delivery-id"]
    assert get(sender, f"/v1/outbox/messages/{event['id']}")["data"] == event["data"]

    altered = request.body.replace(b"delivered", b"bounced")
    assert verify_webhook(altered, signature, secret).reason == "signature_mismatch"
    with pytest.raises(WebhookVerificationError):
        Webhook(secret).verify(altered, request.headers)


def test_after_a_rotation_both_secrets_sign(sender, serve, to):
    hook = subscribe(sender, endpoint := serve())
    rotated = sender.request("POST", f"/v1/webhooks/{hook['id']}/rotate-secret").json()
    old, new = hook["signingSecret"], rotated["signingSecret"]
    sender.send(to)
    request = endpoint.request(1)

    assert old != new
    for secret in (old, new):
        assert Webhook(secret).verify(request.body, request.headers) == request.event
    assert verify_webhook(request.body, request.headers["posthaste-signature"], old)


def test_the_sdk_creates_lists_and_deletes_webhooks(sender, serve):
    webhooks, url = sender.sdk.webhooks, serve().url
    first, second = webhooks.create(url), webhooks.create(url, event_types=["bounced"])

    listed = webhooks.list_all(limit=1)
    assert [hook["id"] for hook in listed] == [second["id"], first["id"]]
    assert listed[0]["eventTypes"] == ["bounced"]
    assert "delivered" in listed[1]["eventTypes"]
    assert "whsec_" not in str(listed)
    webhooks.delete(second["id"])
    assert [hook["id"] for hook in webhooks.list()["data"]] == [first["id"]]


def test_hanging_and_failing_endpoints_hold_up_nobody(sender, serve, to):
    healthy, hanging, failing = serve(), serve(Answer(held=True)), serve(Answer(500))
    good, slow, bad = (subscribe(sender, each) for each in (healthy, hanging, failing))
    sender.send(to)
    id = hanging.request(1).event["id"]

    assert sender.attempt(to)["status"] == "delivered"
    healthy.request(2)
    assert attempts(sender, id, slow) == []  # the first call is still open
    assert get(sender, f"/v1/outbox/messages/{id}")["status"] == "pending"

    hanging.release()
    dispatched(sender, 2)
    assert outcomes(sender, id, good) == outcomes(sender, id, slow) == [("success", 200)]
    assert outcomes(sender, id, bad) == [("failed", 500), ("failed", 500), ("dead-letter", 500)]
    assert [each["endpointId"] for each in attempts(sender, id, status="dead-letter")] == [
        bad["id"]
    ]


def test_a_call_that_times_out_is_repeated(start_node, new_sender, serve, to):
    webhooks = LOOPBACK | {"timeout": "1s", "retry_schedule": ["50ms"]}
    sender = new_sender(start_node(webhooks=webhooks))
    hook = subscribe(sender, serve(Answer(held=True), Answer()))
    sender.send(to)

    [id] = dispatched(sender)

    timed_out = attempts(sender, id, hook)[0]
    assert "Timed out" in timed_out["error"]
    assert timed_out["latencyMs"] >= 999
    assert outcomes(sender, id, hook) == [("failed", None), ("success", 200)]


def test_the_status_decides_whether_and_when_a_call_is_repeated(sender, serve, to):
    elsewhere, busy = serve(), serve(Answer(429, {"Retry-After": "1"}), Answer())
    moved = {"Location": elsewhere.url}
    expected = {
        serve(Answer(204)): [("success", 204)],
        serve(Answer(408), Answer()): [("failed", 408), ("success", 200)],
        serve(Answer(503, {"Retry-After": "soon"}), Answer()): [("failed", 503), ("success", 200)],
        busy: [("failed", 429), ("success", 200)],
    }
    for code in (301, 302, 307, 401, 403, 404, 405, 409):
        expected[serve(Answer(code, moved), Answer())] = [("failed", code), ("success", 200)]
    for code in (400, 413, 415, 422):
        expected[serve(Answer(code))] = [("failed-permanent", code)]
    hooks = {endpoint: subscribe(sender, endpoint) for endpoint in expected}
    sender.send(to)
    [id] = dispatched(sender)

    assert {each: outcomes(sender, id, hook) for each, hook in hooks.items()} == expected
    assert elsewhere.connections == 0
    first, second = busy.requests
    assert second.at - first.at >= 1
    assert (second.body, second.headers["posthaste-attempt"]) == (first.body, "2")


def test_an_endpoint_that_is_gone_is_disabled_at_once(sender, serve, to):
    hook = subscribe(sender, gone := serve(Answer(410)))
    subscribe(sender, other := serve())
    sender.send(to)
    path = f"/v1/webhooks/{hook['id']}"
    wait_for(lambda: get(sender, path)["status"] == "disabled", "the endpoint to be disabled")
    sender.send(to)
    first, _ = dispatched(sender, 2)

    assert outcomes(sender, first, hook) == [("failed-permanent", 410)]
    assert (len(gone.requests), len(other.requests)) == (1, 2)
    audit = sender.request("GET", "/v1/audit/events").text
    assert audit.count("webhook.disabled") == 1 and "gone" in audit


def test_a_410_from_the_old_url_does_not_disable_the_new_one(sender, serve, to):
    hook = subscribe(sender, old := serve(Answer(410, held=True)))
    sender.send(to)
    old.request(1)
    change(sender, hook, url=(new := serve()).url)
    old.release()
    dispatched(sender)
    sent = sender.send(to)

    assert new.request(1).event["data"]["message"]["id"] == sent["id"]
    assert get(sender, f"/v1/webhooks/{hook['id']}")["status"] == "active"


def test_a_connection_is_kept_unless_it_is_out_of_step(sender, serve, to):
    tidy, sloppy = serve(), serve(Answer(204, excess=b"OK\r\n\r\n"))
    subscribe(sender, tidy)
    hook = subscribe(sender, sloppy)
    for count in (1, 2, 3):
        sender.send(to)
        ids = dispatched(sender, count)

    assert (len(tidy.requests), tidy.connections) == (3, 1)
    assert [outcomes(sender, id, hook) for id in ids] == [[("success", 204)]] * 3


def test_replays_by_message_and_by_range_carry_replay_of(sender, serve, to):
    hook = subscribe(sender, endpoint := serve(), "accepted", "delivered")
    sender.send(to)
    accepted, delivered = dispatched(sender, 2)

    assert replay(sender, messageId=accepted).json() == {"enqueued": 1}
    assert endpoint.request(3).event["id"] == accepted
    span = {"endpointId": hook["id"], "since": LONG_AGO}
    assert replay(sender, **span, until="2021-01-01T00:00:00Z").json() == {"enqueued": 0}
    assert replay(sender, **span, types=["delivered"]).json() == {"enqueued": 1}
    assert endpoint.request(4).event["id"] == delivered
    for id in dispatched(sender, 2):
        told = [(each["attemptNumber"], each["replayOf"]) for each in attempts(sender, id)]
        assert told == [(1, None), (2, id)]


@pytest.mark.parametrize(
    "last", [Answer(400, held=True), Answer(503, {"Retry-After": "999"}, True)]
)
def test_a_replay_outlives_the_call_that_was_open(sender, serve, to, last):
    subscribe(sender, endpoint := serve(last, Answer()))
    sender.send(to)
    id = endpoint.request(1).event["id"]
    assert replay(sender, messageId=id).json() == {"enqueued": 1}
    endpoint.release()

    dispatched(sender)
    told = [(each["responseCode"], each["replayOf"]) for each in attempts(sender, id)]
    assert told == [(last.code, None), (200, id)]


def test_reads_change_nothing_and_never_cross_accounts(sender, new_sender, serve, to):
    stranger = new_sender(sender.node, test=True)
    hook = subscribe(sender, endpoint := serve(), "accepted", "delivered")
    sender.send(to)
    older, id = dispatched(sender, 2)
    before = outbox(sender), attempts(sender, id)

    page = get(sender, "/v1/outbox/messages", limit=1)
    rest = get(sender, "/v1/outbox/messages", limit=1, cursor=page["nextCursor"])
    assert [each["id"] for each in page["items"] + rest["items"]] == [id, older]
    assert rest["nextCursor"] is None
    assert [each["id"] for each in outbox(sender, type="accepted")] == [older]

    assert outbox(stranger) == stranger.sdk.webhooks.list_all() == []
    for path in (f"/v1/outbox/messages/{id}", f"/v1/outbox/messages/{id}/attempts"):
        refused = stranger.request("GET", path)
        assert refused.status_code == 404
        assert "MESSAGE_NOT_FOUND" in refused.text
    path = f"/v1/webhooks/{hook['id']}"
    refusals = [
        replay(stranger, messageId=id),
        replay(stranger, endpointId=hook["id"], since=LONG_AGO),
        stranger.request("GET", path),
        stranger.request("PATCH", path, json={"status": "disabled"}),
        stranger.request("POST", f"{path}/rotate-secret"),
        stranger.request("DELETE", path),
    ]
    assert {each.status_code for each in refusals} == {404}
    assert (outbox(sender), attempts(sender, id)) == before
    assert len(endpoint.requests) == 2


def test_a_bad_url_or_type_is_refused_by_name(sender, serve):
    url = serve().url
    urls = [
        "",
        "hook",
        url.replace("http", "ftp"),
        url.replace("//", "//ann:pw@"),
        f"{url}\r\nX: y",
    ]
    cases = [({"url": each}, "url") for each in urls]
    for body, named in [*cases, ({"url": url, "eventTypes": ["opened"]}, "opened")]:
        refused = sender.request("POST", "/v1/webhooks", json=body)
        assert (refused.status_code, named in refused.text) == (400, True), body
    assert sender.sdk.webhooks.list_all() == []


def test_a_failing_endpoint_is_disabled_and_replay_recovers(start_node, new_sender, serve, to):
    webhooks = LOOPBACK | {"retry_schedule": ["100ms"] * 50, "disable_after": "300ms"}
    sender = new_sender(start_node(webhooks=webhooks))
    hook = subscribe(sender, endpoint := serve(Answer(500)))
    dropped = sender.send(to)["id"]
    wait_for(lambda: outbox(sender, status="expired"), "the message to expire")
    assert get(sender, f"/v1/webhooks/{hook['id']}")["status"] == "disabled"
    assert "webhook.disabled" in sender.request("GET", "/v1/audit/events").text
    missed = sender.attempt(to)["id"]
    assert replay(sender, endpointId=hook["id"], since=LONG_AGO).status_code == 409

    endpoint.answers, failed = [Answer()], len(endpoint.requests)
    change(sender, hook, status="active")
    assert replay(sender, endpointId=hook["id"], since=LONG_AGO).json() == {"enqueued": 2}
    dispatched(sender, 2)
    recovered = {each.event["data"]["message"]["id"] for each in endpoint.requests[failed:]}
    assert recovered == {dropped, missed}


def test_the_guard_judges_new_urls_and_every_call(start_node, new_sender, serve, dns, domain, to):
    sender = new_sender(node := start_node(webhooks=LOOPBACK))
    subscribe(sender, endpoint := serve())
    node.stop()
    node.configure({"webhooks": None})
    node.start()

    dns.set(f"hooks.{domain}", "A", "127.0.0.1")
    for host in ("127.0.0.1", "[::ffff:127.0.0.1]", f"hooks.{domain}"):
        body = {"url": f"http://{host}:{endpoint.port}/"}
        refused = sender.request("POST", "/v1/webhooks", json=body)
        assert (refused.status_code, "webhooks.allow_networks" in refused.text) == (400, True), host
    sender.attempt(to)
    [message] = outbox(sender)
    call = wait_for(lambda: attempts(sender, message["id"]), "an attempt")[0]
    assert "webhooks.allow_networks" in call["error"]
    assert endpoint.connections == 0


def test_every_event_arrives_after_a_kill_under_load(start_node, new_sender, serve, to):
    node = start_node(webhooks=LOOPBACK, delivery={"lease": "1s", "retry_schedule": ["100ms"]})
    sender = new_sender(node)
    endpoint = serve(*[Answer()] * 20, Answer(held=True))
    subscribe(sender, endpoint, "accepted", "delivered")
    sent = sender.send_many([f"{number}{to}" for number in range(60)])
    interrupted = endpoint.request(21)
    sent += sender.send_many([f"{number}{to}" for number in range(60, 120)])
    node.kill()
    endpoint.release()
    node.start()

    wait_for(lambda: len(outbox(sender, status="dispatched", limit=250)) == 240, "every event")
    events = [request.event for request in endpoint.requests]
    told = {(event["data"]["message"]["id"], event["type"]) for event in events}
    assert told == {(id, type) for id in sent for type in ("accepted", "delivered")}
    assert len({event["id"] for event in events}) == 240
    first, repeat = (event for event in events if event["id"] == interrupted.event["id"])
    for each in (first, repeat):
        del each["data"]["message"]["status"]  # as on the tail, it is the status when read
    assert repeat == first
