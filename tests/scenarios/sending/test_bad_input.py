"""Every refusal has the error envelope, names what is wrong, and stores nothing."""

import json
import socket
from base64 import b64encode

import pytest

TO = "a@example.org"


def file(**changes):
    return {"filename": "a.txt", "contentType": "text/plain", "content": "aGk="} | changes


@pytest.fixture
def refusal(live, shared_database):
    """Make a request that must be refused and leave no trace, and give its status and error."""
    count = """
        select (select count(*) from messages), (select count(*) from bodies),
               (select count(*) from idempotency_keys),
               (select count(*) from events where type = 'accepted')
    """

    def post(body, path="/v1/emails", method="POST"):
        content = body if isinstance(body, bytes) else json.dumps(body)
        before = shared_database.query(count)
        response = live.request(
            method, path, content=content, headers={"Content-Type": "application/json"}
        )
        assert response.headers["Content-Type"].startswith("application/json")
        assert response.json().keys() == {"error"}, response.text
        error = response.json()["error"]
        assert error["type"] and error["message"]
        assert shared_database.query(count) == before
        return response.status_code, error

    return post


def paths(error):
    return [field["path"] for field in error["fields"]]


@pytest.mark.parametrize(
    "body",
    [b"", b"{", b'{"to": }', b"[]", b"null", b'{"subject": "\xff"}', b"[" * 100_000, b"to=a&b=c"],
    ids=["empty", "cut off", "no value", "array", "null", "not UTF-8", "deep", "a form"],
)
@pytest.mark.parametrize("path", ["/v1/emails", "/v1/emails/batch", "/v1/domains"])
def test_a_body_that_is_not_a_json_object_is_a_400(refusal, body, path):
    status, error = refusal(body, path)

    assert (status, error["type"]) == (400, "invalid_request")


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("from", None),
        ("to", 7),
        ("to", []),
        ("cc", [7]),
        ("subject", ["a"]),
        ("text", {}),
        ("tags", "receipt"),
        ("tags", [f"tag-{n}" for n in range(11)]),
        ("metadata", {"order": 1042}),
        ("headers", ["X-Order: 1"]),
        ("attachments", [{"filename": "a.txt"}]),
        ("scheduledAt", "tomorrow"),
        ("scheduledAt", "2030-01-01T09:00:00"),
        ("idempotencyKey", 7),
        ("idempotencyKey", "k" * 10_000),
        ("sujbect", "a typo"),
        ("subject", "NUL \0"),
        ("text", "NUL \0"),
        ("tags", ["NUL \0"]),
        ("metadata", {"NUL \0": "a"}),
        ("idempotencyKey", "NUL \0"),
        ("subject", "half a pair \ud83d"),
        ("html", "half a pair \ude00"),
        ("metadata", {"order": "half a pair \ud83d"}),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_field_is_a_400_that_names_it(live, refusal, field, value):
    status, error = refusal(live.draft(TO) | {field: value})

    assert (status, error["type"]) == (400, "invalid_request")
    assert paths(error)[0].startswith(field)


@pytest.mark.parametrize("field", ["from", "to"])
def test_a_missing_field_is_named(live, refusal, field):
    draft = live.draft(TO)
    del draft[field]

    status, error = refusal(draft)

    assert (status, paths(error)) == (400, [field])


@pytest.mark.parametrize(
    "address",
    ["plain", "a@", "@example.org", "a b@example.org", "a@example..org", "a" * 65 + "@example.org"],
)
def test_a_bad_address_refuses_the_whole_send(live, refusal, address):
    for change in ({"to": address}, {"bcc": [address]}, {"from": address}, {"replyTo": address}):
        status, error = refusal(live.draft(TO) | change)

        assert (status, error["type"]) == (422, "invalid_address"), change


@pytest.mark.parametrize("line_break", ["\r\n", "\n", "\r"], ids=["CRLF", "LF", "CR"])
def test_a_line_break_cannot_add_a_header(live, refusal, line_break):
    extra = f"{line_break}Bcc: b@example.org"
    for field, value in [
        ("subject", f"Hello{extra}"),
        ("from", f'"Shop{extra}" <orders@example.com>'),
        ("to", f"{TO}{extra}"),
        ("replyTo", f"{TO}{extra}"),
        ("listUnsubscribe", f"<https://example.com/u>{extra}"),
        ("headers", {"X-Order": f"1{extra}"}),
        ("headers", {f"X-Order{line_break}Bcc": "b@example.org"}),
        ("headers", {f"X-Order{line_break}": "1"}),
        ("attachments", [file(filename=f"a{extra}.txt")]),
        ("attachments", [file(contentType=f"text/plain{extra}")]),
        ("attachments", [file(disposition="inline", cid=f"logo{extra}")]),
    ]:
        status, error = refusal(live.draft(TO) | {field: value})

        assert status in (400, 422) and paths(error)[0].startswith(field), value


@pytest.mark.parametrize(
    "name",
    ["From", "to", "BCC", "Subject", "Date", "Content-Type", "DKIM-Signature", "X-Waybill-Ref"],
)
def test_a_header_of_ours_cannot_be_set(live, refusal, name):
    status, error = refusal(live.draft(TO, headers={name: "a@example.net"}))

    assert (status, paths(error)) == (400, [f"headers.{name}"])


@pytest.mark.parametrize(
    ("change", "error_type"),
    [
        ({"from": "orders@unverified.example.net"}, "domain_not_verified"),
        ({"stream": "missing"}, "unknown_stream"),
        ({"template": "welcome", "variables": {"name": "a"}}, "unknown_template"),
        ({"cc": [f"r{n}@example.org" for n in range(50)]}, "fanout_too_large"),
        ({"scheduledAt": "9999-01-01"}, "schedule_too_far"),
        ({"attachments": [file()] * 11}, "attachments_too_many"),
        ({"attachments": [file(filename="setup.EXE")]}, "attachment_type_blocked"),
        ({"attachments": [file(content="not base64!")]}, "attachment_invalid"),
        ({"attachments": [file(filename="../a.txt")]}, "attachment_invalid"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_send_that_we_will_not_act_on_is_a_422(live, refusal, change, error_type):
    status, error = refusal(live.draft(TO, idempotencyKey="never used up") | change)

    assert (status, error["type"]) == (422, error_type)


def test_attachments_are_limited_together(live, refusal):
    half = file(content=b64encode(bytes(5 * 2**20 + 1)).decode())

    status, error = refusal(live.draft(TO, attachments=[half, half]))

    assert (status, error["type"]) == (422, "attachments_too_large")


def test_an_oversized_body_is_a_413(live, refusal):
    status, _ = refusal(live.draft(TO, text="x" * 70_000_000))

    assert status == 413


def test_a_batch_has_one_to_a_hundred_messages(live, refusal):
    empty = refusal({"messages": []}, "/v1/emails/batch")
    overfull = refusal({"messages": [live.draft(TO)] * 101}, "/v1/emails/batch")

    assert (empty[0], paths(empty[1])) == (400, ["messages"])
    assert (overfull[0], overfull[1]["type"]) == (422, "batch_too_large")


def test_unknown_routes_and_methods_get_the_envelope_too(refusal):
    assert refusal(b"", "/v1/nothing", "GET")[0] == 404
    assert refusal(b"", "/v1/emails", "PUT")[0] == 405


@pytest.mark.parametrize("query", ["limt=5", "limit=0", "limit=many", "before=msg_" + "A" * 22])
def test_a_bad_parameter_is_a_400_that_names_it(refusal, query):
    status, error = refusal(b"", f"/v1/domains?{query}", "GET")

    assert (status, paths(error)) == (400, [query.partition("=")[0]])


@pytest.mark.parametrize(
    "fields",
    [
        b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: A",
        b"Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Protocol: \xe9",
    ],
)
def test_a_request_that_trips_the_http_server_ends_only_its_connection(node, fields):
    with socket.create_connection(("127.0.0.1", int(node.url.rpartition(":")[2])), 10) as client:
        client.sendall(b"GET /healthz HTTP/1.1\r\nHost: x\r\n" + fields + b"\r\n\r\n")
        while client.recv(4096):
            pass

    assert node.request("GET", "/readyz").status_code == 200


def test_headers_are_limited_together(live, refusal):
    headers = {f"X-Note-{number}": "word " * 1500 for number in range(5)}
    status, error = refusal(live.draft(TO, headers=headers))
    assert (status, paths(error)) == (400, ["headers"])


def test_half_a_surrogate_pair_refuses_only_its_item_of_a_batch(sandbox):
    items = [sandbox.draft(TO, subject=subject) for subject in ("cut \ud83d", "whole \U0001f600")]
    answer = sandbox.request("POST", "/v1/emails/batch", content=json.dumps({"messages": items}))

    cut, whole = answer.json()["data"]
    assert paths(cut["error"]) == ["subject"]
    assert sandbox.read(whole["id"])["subject"] == "whole \U0001f600"


def test_a_header_that_cannot_be_decoded_is_shown_as_it_was_given(sandbox):
    headers = {"X-Note": "=?utf-7?q?+2AA-?="}
    assert sandbox.attempt(TO, headers=headers)["content"]["headers"] == headers
