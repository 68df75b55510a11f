"""Bodies and keys can be read through the API, and from nothing that the node leaves behind."""

import json
from base64 import b64encode

from rig.receiver import in_turn


def spellings(secret):
    """A dump shows a bytea column in hex."""
    return [secret, secret.encode().hex()]


def test_neither_the_log_nor_a_dump_holds_a_body_or_a_key(
    start_node, new_sender, database, mx, domain
):
    node = start_node(log={"level": "debug"})
    live = new_sender(node)
    text, attached = "confidential-text", "confidential-attachment"
    file = {"filename": "a.txt", "content_type": "text/plain", "content": attached.encode()}
    mx.script["."] = in_turn(b"451 4.3.0 Later", b"554 5.7.1 Spam")
    for _ in range(3):
        live.attempt(f"a@{domain}", text=text, html=text, attachments=[file], subject="Findable")
    live.request("POST", "/v1/emails", json=live.draft("not an address", text=text))
    node.stop()

    dump = database.dump()
    assert "Findable" in dump
    for secret in (
        text,
        attached,
        b64encode(attached.encode()).decode(),
        live.account.key.removeprefix("wb_live_"),
        node.settings["secret"],
        "PRIVATE KEY",
    ):
        for spelling in spellings(secret):
            assert spelling not in dump and spelling not in node.log
    rsa_private_key_in_der = "0201000282010100"
    assert rsa_private_key_in_der not in dump
    assert "wb_live_" not in node.log and "wb_test_" not in node.log
    entries = [json.loads(line) for line in node.log.splitlines()]
    assert entries and all("event" in entry and "level" in entry for entry in entries)
