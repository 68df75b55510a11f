"""On one connection to Postfix or Exim, a refusal or a hang-up costs only its own message."""

import json
from itertools import product

import pytest

from rig import exim, postfix, triggers
from rig.sender import dialogue, history, notes, transcript
from rig.waiting import wait_for

DOTS = ".\n..\n.one\n. two\nthe end\n."
LARGE = "".join(f".line {number:05} {'x' * 60}\n" for number in range(2800))  # 200 KB
OUTCOMES = {"defer": "deferred", "busy": "deferred", "refuse": "bounced", "drop": "bounced"}


@pytest.fixture(params=[True, False], ids=["chunking", "data"])
def chunking(request):
    return request.param


@pytest.fixture(params=[postfix, exim], ids=["postfix", "exim"])
def server(request, chunking, dns, domain, certificate, tmp_path):
    if reason := request.param.why_unavailable():
        pytest.skip(reason)
    certificate.private_key_and_cert_chain_pem.write_to_path(cert := tmp_path / "mx.pem")
    dns.route(domain, "127.0.0.1")
    if request.param is postfix:
        instance = postfix.strict_receiver([domain], cert=cert, chunking=chunking)
    else:
        instance = exim.receiver(cert=cert, chunking=chunking)
    with instance as server:
        yield server


def text_that_triggers(action, stage):
    size = triggers.MAIL_SIZES[action].start if stage == "mail" else 100
    return ("x" * 49 + "\n") * (size // 50)


def test_a_refusal_or_a_hang_up_costs_only_its_own_message(
    server, chunking, start_node, new_sender, domain
):
    node = start_node(
        delivery={"port": server.port}, destinations={"default": {"max_connections": 1}}
    )
    live = new_sender(node)
    texts, bad = {}, {}
    for number, (stage, action) in enumerate(product(triggers.STAGES, triggers.REPLIES)):
        texts[f"before-{number}@{domain}"] = DOTS
        texts[recipient := f"{action}-{stage}@{domain}"] = text_that_triggers(action, stage)
        texts[f"after-{number}@{domain}"] = LARGE if number == 6 else DOTS
        bad[recipient] = action
    drafts = [live.draft(recipient, text=text) for recipient, text in texts.items()]

    ids = [item["id"] for item in live.sdk.emails.send_batch(drafts)["data"]]
    messages = dict(zip(texts, map(live.tried, ids), strict=True))

    good = [message for recipient, message in messages.items() if recipient not in bad]
    for message in good:
        assert history(message) == ["accepted", "attempted", "delivered"], dialogue(message)
    wait_for(lambda: len(server.messages()) >= len(good), "the server to store the mail")
    stored = [each.replace(b"\n", b"\r\n") for each in server.messages()]
    assert len(stored) == len(good)
    for message in good:
        assert sum(each.endswith(message["content"]["raw"].encode()) for each in stored) == 1

    for recipient, action in bad.items():
        message = messages[recipient]
        assert [event for event in history(message) if event != "attempted"] == [
            "accepted",
            OUTCOMES[action],
        ], dialogue(message)
        assert message["smtp"]["code"] == int(triggers.REPLIES[action][:3]), dialogue(message)
        assert "Not this one" in message["smtp"]["message"]

    for recipient, message in messages.items():
        lines = json.dumps(transcript(message))
        assert {other for other in messages if other in lines} <= {recipient}
        assert ("250-CHUNKING" in lines.replace("250 ", "250-"), "TLSv1.3" in lines) == (
            chunking,
            True,
        )
    flights = [" ".join(line[:4].decode() for _, line in dialogue(m)) for m in messages.values()]
    if chunking:
        assert any("MAIL RCPT BDAT" in flight for flight in flights)
    else:
        assert any("with the end of the previous" in notes(m) for m in messages.values())
    assert "shortcut.avoided" not in node.log
    for complaint in ("improper command pipelining", "synchronization error"):
        assert complaint not in server.log()
