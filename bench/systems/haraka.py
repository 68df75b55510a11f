"""Haraka with its DKIM plugin."""

import json
import os
import shutil
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from bench import workload
from bench.network import Network
from bench.systems import Setup, source
from rig.node import scratch_directory
from rig.postfix import free_port
from rig.waiting import wait_for
from waybill_engine.mail import dkim

HOME = Path.home() / ".cache/waybill/haraka"
_PROGRAM = HOME / "node_modules/Haraka/haraka.js"

# Relays for loopback, and names each domain's receiver. Its DNS is the stub, like everybody's.
_PLUGIN = """
const {{ dns: server, port, sample }} = {settings};
require("dns").setServers([server]);
require("dns").promises.setServers([server]);
exports.hook_connect_init = (next, connection) => {{ connection.relaying = true; next(); }};
exports.hook_lookup_rdns = (next) => next(OK, "localhost");
exports.hook_get_mx = (next, mail, domain) =>
  next(OK, {{ priority: 0, port, exchange: domain === sample ? "127.0.0.2" : "127.0.0.1" }});
"""


@dataclass(frozen=True)
class Haraka:
    directory: Path
    port: int
    setup: Setup

    def prepare(self, shares: workload.Shares) -> Callable[[], None]:
        return source.prepare(self.directory, self.port, shares, self.setup.html)

    def check(self, messages: int) -> None:
        wait_for(lambda: not any((self.directory / "queue").iterdir()), "Haraka's queue to empty")


def why_unavailable() -> str | None:
    if shutil.which("node") and _PROGRAM.exists():
        return None
    return f"Haraka needs Node.js and `npm install --prefix {HOME} Haraka`"


@contextmanager
def running(network: Network, setup: Setup) -> Iterator[Haraka]:
    key, port, domain = dkim.new_key(), free_port(), workload.SENDER_DOMAIN
    network.dns.set_txt(f"haraka._domainkey.{domain}", f"v=DKIM1; p={dkim.public_key_text(key)}")
    routes = {
        "dns": network.dns.address,
        "port": network.sink.port,
        "sample": workload.SAMPLE_DOMAIN,
    }
    nodes = os.cpu_count() or 1
    files = {
        "config/smtp.ini": f"listen=127.0.0.1:{port}\nnodes={nodes}\npublic_ip=127.0.0.1\n",
        "config/connection.ini": (_PROGRAM.parent / "config/connection.ini").read_text(),
        "config/me": "haraka.example.com\n",
        "config/plugins": "routes\ndkim\n",
        "config/log.ini": "level=notice\n",
        "config/outbound.ini": (
            f"concurrency_max={setup.connections // nodes}\nlocal_mx_ok=true\n"
            f"enable_tls={json.dumps(network.tls)}\n"
        ),
        "config/dkim.ini": "[sign]\nenabled=true\nheaders=From,To,Subject,Date,Message-ID\n"
        "[verify]\nenabled=false\n",
        f"config/dkim/{domain}/selector": "haraka\n",
        f"config/dkim/{domain}/private": key.private_bytes(
            Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()
        ).decode(),
        "plugins/routes.js": _PLUGIN.format(settings=json.dumps(routes)),
    }
    with scratch_directory() as directory:
        for name, text in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(text)
        (directory / "queue").mkdir()
        (directory / "node_modules").symlink_to(HOME / "node_modules")
        with (
            (directory / "log").open("wb") as log,
            subprocess.Popen(
                ["node", _PROGRAM],
                env=os.environ | {"HARAKA": str(directory)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            ) as process,
        ):
            try:
                wait_for(lambda: _greets(port), "Haraka to greet")
                yield Haraka(directory, port, setup)
            except Exception as error:
                error.add_note((directory / "log").read_text()[-2000:])
                raise
            finally:
                process.kill()  # its workers leave when their channel to it closes


def _greets(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0 and client.recv(4) == b"220 "
