"""The commands that an operator types."""

import json

import pytest


def as_user(sender):
    return {"WAYBILL_API_KEY": sender.account.key}


def test_accounts_are_listed_and_a_name_is_used_once(node, live, sandbox):
    listed = {row["id"]: row for row in json.loads(node.run("accounts", "list", "--json").stdout)}
    again = node.run("accounts", "create", live.account.name, check=False)

    assert live.account.key.startswith("wb_live_") and sandbox.account.key.startswith("wb_test_")
    assert [listed[sender.account.id]["environment"] for sender in (live, sandbox)] == [
        "live",
        "test",
    ]
    assert again.returncode == 1 and live.account.name in again.stderr


def test_a_list_of_keys_shows_revocation_and_never_a_key(node, sandbox):
    account = ("--account", sandbox.account.name)
    created = json.loads(node.run("keys", "create", *account, "--json").stdout)
    node.run("keys", "revoke", created["id"])

    output = node.run("keys", "list", *account, "--json").stdout

    revoked = {row["id"]: bool(row["revokedAt"]) for row in json.loads(output)}
    assert revoked[created["id"]] and not all(revoked.values())
    assert created["key"] not in output and sandbox.account.key not in output


def test_send_prints_an_id_whose_conversation_show_prints(node, live, mx, domain, tmp_path):
    (tmp_path / "invoice.pdf").write_bytes(b"%PDF")
    mx.script["."] = b"250 2.0.0 [bold]Stored \x1b[2J"

    message_id = node.run(
        *("send", "--from", live.address, "--to", f"a@{domain}", "--subject", "Grüße"),
        *("--text", "Sent.", "--attach", str(tmp_path / "invoice.pdf")),
        env=as_user(live),
    ).stdout.strip()
    live.settled(message_id)
    shown = node.run("show", message_id, env=as_user(live)).stdout

    (attachment,) = mx.mail[0].parsed.iter_attachments()
    assert (attachment.get_filename(), attachment.get_content()) == ("invoice.pdf", b"%PDF")
    for fact in ("delivered", "Grüße", f"C: RCPT TO:<a@{domain}>", "S: 250 2.0.0 [bold]Stored"):
        assert fact in shown
    assert "\x1b" not in shown, "a receiver must not be able to drive the terminal"


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["keys", "create", "--account", "missing"], "missing"),
        (["keys", "revoke", "key_" + "A" * 22], "no key"),
        (["show", "msg_" + "A" * 22], "not_found"),
        (["send", "--from", "a@example.com", "--to", "plain", "--text", "a"], "invalid_address"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_a_mistake_is_explained_without_a_traceback(node, sandbox, arguments, complaint):
    result = node.run(*arguments, env=as_user(sandbox), check=False)

    assert (result.returncode, result.stdout) == (1, "")
    assert complaint in result.stderr and "Traceback" not in result.stderr
