"""A body that a route would ignore is refused, so that nobody believes it had an effect."""

import pytest

from rig.operators import OperatorClient


def test_a_replay_to_another_address_is_refused_and_sends_nothing(live, mx, domain):
    id = live.attempt(to := f"a@{domain}")["id"]

    refused = live.request("POST", f"/v1/messages/{id}/replay", json={"to": f"b@{domain}"})

    assert (refused.status_code, refused.json()["error"]["type"]) == (400, "invalid_request")
    assert [each["id"] for each in live.sdk.messages.list(to=to)["data"]] == [id]


@pytest.mark.parametrize("body", [b"", b"{}", b" { }\n", b"null"])
def test_an_empty_body_is_no_body(live, mx, domain, body):
    id = live.attempt(f"a@{domain}")["id"]

    replayed = live.request("POST", f"/v1/messages/{id}/replay", content=body)

    assert live.settled(replayed.json()["id"])["status"] == "delivered"


@pytest.mark.parametrize("body", [b'{"a": 1}', b"[1]", b"a=1"])
def test_every_route_without_a_body_refuses_one(live, body):
    paths = live.request("GET", "/openapi.json").json()["paths"]
    admin = OperatorClient(live.node, "admin")
    answers = {
        (method, path): (admin if "/admin/" in path else live).request(
            method.upper(), path, content=body
        )
        for path, operations in paths.items()
        for method, operation in operations.items()
        if path.startswith("/v1/") and "requestBody" not in operation and "{" not in path
    }

    assert len(answers) > 10
    assert [route for route, answer in answers.items() if answer.status_code != 400] == []
