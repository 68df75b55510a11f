"""The first start, starts at the same moment, and starts that must be refused."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from rig.node import WAYBILL, Account
from rig.sender import Sender, dialogue, history
from rig.waiting import TIMEOUT

pytestmark = pytest.mark.empty_database

KEY = re.compile(r"wb_(?:live|test)_[\w-]+")


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_first_start_prints_keys_and_a_curl_line_that_works(start_node):
    node = start_node(database_url=None, secret=None, delivery={"allow_networks": None})
    keys = {key.split("_")[1]: key for key in KEY.findall(node.stdout)}
    command = re.search(r"curl (?:.*\\\n)*.*", node.stdout)[0]
    assert node.url in command and keys["test"] in command

    output = subprocess.check_output(
        command, shell=True, env={"PATH": os.environ["PATH"]}, timeout=TIMEOUT
    )

    message = Sender(node, Account("", "", keys["test"])).settled(json.loads(output)["id"])
    assert message["status"] == "delivered" and ("C", b".") in dialogue(message)
    assert node.request("GET", "/v1/domains", keys["live"]).status_code == 200
    assert (node.directory / "data" / "secret").stat().st_mode & 0o777 == 0o600

    (pid_file,) = Path(node.settings["data_dir"]).rglob("postmaster.pid")
    assert node.stop() == 0
    assert not pid_file.exists(), "the embedded database must stop with its node"

    node.start()
    assert not KEY.search(node.stdout)
    assert node.request("GET", f"/v1/messages/{message['id']}", keys["test"]).json() == message


def test_nodes_starting_together_set_up_once_and_share_the_work(new_node, new_sender, mx, domain):
    nodes = [new_node() for _ in range(3)]

    for node in nodes:
        node.launch()
    for node in nodes:
        node.wait_until_ready()

    assert len({key for node in nodes for key in KEY.findall(node.stdout)}) == 2
    account = new_sender(nodes[0]).account
    senders = [Sender(node, account) for node in nodes]
    recipients = [f"r{n:02}@{domain}" for n in range(60)]
    ids = [id for n, sender in enumerate(senders) for id in sender.send_many(recipients[n::3])]
    for message_id in ids:
        assert history(senders[1].settled(message_id)) == ["accepted", "attempted", "delivered"]
    assert sorted(mail.recipient for mail in mx.mail) == recipients
    assert senders[2].sdk.account.verify()["intact"] is True


def test_a_wrong_secret_is_refused(node):
    result = node.run("serve", env={"WAYBILL_SECRET": "mistyped-value"}, check=False)

    assert result.returncode != 0
    assert "secret" in result.stderr and "Traceback" not in result.stderr
    assert "mistyped-value" not in result.stderr


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"delivery": {"max_sesions": 5}}, "delivery.max_sesions"),
        ({"delivery": {"timeouts": {"connect": "soon"}}}, "delivery.timeouts.connect"),
        ({"destinations": {"example.org": {"max_connections": 0}}}, "max_connections"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_setting_stops_the_start_and_is_named(new_node, changes, name):
    result = new_node(**changes).run("serve", check=False)

    assert result.returncode != 0
    assert name in result.stderr and "Traceback" not in result.stderr


def test_a_variable_overrides_the_file_and_is_checked_like_it(new_node):
    result = new_node().run("serve", env={"WAYBILL_DELIVERY__PORT": "70000"}, check=False)

    assert result.returncode != 0
    assert re.search(r"delivery(\.|__)port", result.stderr, re.IGNORECASE)


def test_a_port_in_use_is_reported_plainly(node, new_node):
    address = node.url.removeprefix("http://")

    result = new_node(http={"listen": address}).run("serve", check=False)

    assert result.returncode != 0
    assert address in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize(("content", "why"), [(b"\n", "is empty"), (b"\xff\xfe", "is not UTF-8")])
def test_an_unusable_secret_file_is_refused(new_node, database, content, why):
    node = new_node(secret=None)
    (node.directory / "data").mkdir()
    (file := node.directory / "data" / "secret").write_bytes(content)

    result = node.run("serve", check=False)

    assert result.returncode == 1 and why in result.stderr and "Traceback" not in result.stderr
    assert file.read_bytes() == content and not database.query("select 1 from keyring")


def test_a_lost_secret_is_not_replaced(node, new_node):
    other = new_node(secret=None, database_url=node.settings["database_url"])

    assert "is missing" in other.run("serve", check=False).stderr
    assert not (other.directory / "data" / "secret").exists()


@pytest.mark.skipif(os.geteuid() != 0, reason="a private mount namespace needs root")
def test_without_name_servers_serve_says_so_and_the_demo_starts(new_node):
    hide = 'mount --bind /dev/null /etc/resolv.conf && exec "$@"'
    command = ["unshare", "--mount", "sh", "-c", hide, "sh", WAYBILL]
    if subprocess.run([*command, "--help"], capture_output=True).returncode:
        pytest.skip("this machine allows no private mount namespace")

    node = new_node()
    node.configure({"dns": {"nameservers": []}})
    serve = [*command, "serve", "--config", node.config]
    said = subprocess.run(serve, capture_output=True, text=True, timeout=TIMEOUT).stderr
    assert "dns.nameservers" in said and "Traceback" not in said

    with subprocess.Popen([*command, "demo", "--port", "0"], stdout=subprocess.PIPE) as demo:
        banner = demo.stdout.readline()
        demo.terminate()
    assert b"Waybill is listening" in banner
