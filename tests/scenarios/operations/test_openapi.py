"""schemathesis holds a node to the document that the node serves."""

import json
import os
import re
import subprocess
from pathlib import Path

from rig.node import WAYBILL
from waybill_api.http.server import RESOURCES

# For a longer hunt, set these and give pytest --timeout=0. The phase `coverage` tries every bound.
PHASES = os.environ.get("FUZZ_PHASES", "examples,fuzzing")
EXAMPLES = os.environ.get("FUZZ_EXAMPLES", "8")
SEED = os.environ.get("FUZZ_SEED", "1")
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
]


def operations(document):
    return [operation for path in document["paths"].values() for operation in path.values()]


def test_the_document_needs_no_key_and_has_every_route(node):
    document = node.request("GET", "/openapi.json").raise_for_status().json()

    names = {operation["operationId"] for operation in operations(document)}
    assert document["openapi"] == "3.1.0"
    own = [route for resource in RESOURCES for route in resource.routes if not route.errors]
    assert len(names) == len(own)  # other providers describe the routes that imitate theirs


def with_examples(document, sender):
    """Invented ids and senders would get only refusals, so give real ones to start from."""
    draft = sender.draft("a@example.org", tags=["receipt"])
    draft["attachments"] = [{"filename": "a.txt", "content": "YQ=="}]
    sent = sender.request("POST", "/v1/emails", json=draft).json()
    message = sender.settled(sent["id"])
    sender.attempt("bounce@example.org")
    sender.attempt("defer@example.org")
    domain = sender.request("POST", "/v1/domains", json={"name": "example.net"}).json()
    known = {
        "message": message["id"],
        "attachment": message["content"]["attachments"][0]["id"],
        "domain": domain["id"],
    }
    for operation in operations(document):
        for parameter in operation["parameters"]:
            if parameter["in"] == "path" and parameter["name"] in known:
                parameter["example"] = known[parameter["name"]]
    bodies = {"/v1/emails": draft, "/v1/emails/batch": {"messages": [draft, draft | {"to": "x"}]}}
    for path, body in bodies.items():
        content = document["paths"][path]["post"]["requestBody"]["content"]
        content["application/json"]["example"] = body
    return document


def test_no_request_gets_a_500_or_an_answer_outside_the_schema(start_node, new_sender, tmp_path):
    node = start_node()
    sender = new_sender(node, test=True)
    document = with_examples(node.request("GET", "/openapi.json").json(), sender)
    (tmp_path / "openapi.json").write_text(json.dumps(document))
    endless = [
        f"--exclude-operation-id={operation['operationId']}"
        for operation in operations(document)
        if "text/event-stream" in operation["responses"].get("200", {}).get("content", ())
    ]
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    environment["SCHEMATHESIS_HOOKS"] = str(Path(__file__).with_name("schemathesis_hooks.py"))

    result = subprocess.run(
        [
            *(WAYBILL.with_name("schemathesis"), "run", "openapi.json", f"--url={node.url}"),
            f"--header=Authorization: Bearer {sender.account.key}",
            *(f"--checks={','.join(CHECKS)}", f"--phases={PHASES}", *endless),
            *(f"--seed={SEED}", f"--max-examples={EXAMPLES}", "--generation-database=none"),
            *("--max-redirects=0", "--suppress-health-check=all", "--no-shrink", "--no-color"),
            "--generation-with-security-parameters=false",
        ],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )

    print(result.stdout, result.stderr)
    assert result.returncode == 0
    tested = int(re.search(r"Tested: (\d+)", result.stdout)[1])
    assert tested == len(operations(document)) - len(endless)
    assert "request.failed" not in node.log
