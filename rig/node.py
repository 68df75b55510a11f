"""A Waybill node, run as its operator would: the installed command and a TOML file."""

import json
import os
import re
import signal
import smtplib
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import httpx
import trio

from rig.dns_stub import DnsStub
from rig.waiting import TIMEOUT, wait_for
from waybill_api.node.open_database import DatabaseLocation
from waybill_engine.admin.tenants import open_account
from waybill_storage.operators import operators

WAYBILL = Path(sysconfig.get_path("scripts")) / "waybill"

Settings = Mapping[str, Any]


@contextmanager
def scratch_directory() -> Iterator[Path]:
    """A directory short enough for a Unix socket, which PostgreSQL's own user can enter."""
    with tempfile.TemporaryDirectory(prefix="wb-") as name:
        Path(name).chmod(0o755)
        yield Path(name)


def merged(base: Settings, changes: Settings) -> dict[str, Any]:
    """Lay `changes` over `base`, table by table. None unsets a key."""
    result = dict(base)
    for key, value in changes.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, Mapping):
            result[key] = merged(result.get(key, {}), value)
        else:
            result[key] = value
    return result


def _toml(settings: Settings, path: tuple[str, ...] = ()) -> str:
    lines = [f"[{'.'.join(map(json.dumps, path))}]"] if path else []
    tables = {key: value for key, value in settings.items() if isinstance(value, Mapping)}
    lines += [
        f"{json.dumps(key)} = {json.dumps(value, ensure_ascii=False)}"
        for key, value in settings.items()
        if key not in tables
    ]
    lines += [_toml(table, (*path, key)) for key, table in tables.items()]
    return "\n".join(lines)


@dataclass(frozen=True)
class Account:
    id: str
    name: str
    key: str


async def _open_account(url: str, name: str, test: bool) -> Account:
    async with DatabaseLocation(url).open() as database, database.transaction() as transaction:
        account, key = await open_account(transaction, name, "test" if test else "live")
    return Account(account.ref.id, name, key)


async def _add_operator(url: str, role: Any) -> str:
    async with DatabaseLocation(url).open() as database:
        return (await operators.create(database, role, role))[1]


class Node:
    """`waybill serve`, with its files in `directory` and `dns` as its only resolver.

    Entering starts it and waits until it is ready; leaving stops it. It may deliver to loopback,
    and runs the embedded database unless `settings` has a `database_url`. `program` may be the
    command of a release, in place of today's.
    """

    def __init__(
        self,
        directory: Path,
        dns: DnsStub,
        settings: Settings | None = None,
        program: Path = WAYBILL,
    ) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        self.directory = directory
        self.dns = dns
        self.program = program
        self.wrapper: list[str] = []  # a command that becomes the node, such as `env` or `prlimit`
        self.url = ""
        self.config = directory / "waybill.toml"
        self.settings: Settings = {
            "hostname": "mta.example.com",
            "data_dir": str(directory / "data"),
            "http": {"listen": "127.0.0.1:0"},
            "dns": {"nameservers": [dns.address]},
            "delivery": {"allow_networks": ["127.0.0.0/8"]},
        }
        self.configure(settings or {})
        self._http = httpx.Client(
            timeout=TIMEOUT,
            trust_env=False,
            verify=False,  # spares loading the system's roots; tests of HTTPS check for themselves
            limits=httpx.Limits(max_keepalive_connections=0),  # none to go stale over a restart
        )
        self._process: subprocess.Popen[bytes] | None = None
        self._killed = False

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def configure(self, changes: Settings) -> None:
        """Change the settings file, for the next start or command."""
        self.settings = merged(self.settings, changes)
        self.config.write_text(_toml(self.settings) + "\n", encoding="utf-8")

    @property
    def process(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            raise RuntimeError("the node has not been started")
        return self._process

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def stdout(self) -> str:
        """What the latest start printed."""
        return (self.directory / "stdout").read_text(errors="replace")

    @property
    def log(self) -> str:
        """The standard error of every start so far."""
        return (self.directory / "stderr").read_text(errors="replace")

    def smtp_port(self, listener: str) -> int:
        """The port of "submission", "submissions" or "inbound"."""
        return int(re.findall(rf"SMTP {listener} is on \S+:(\d+)", self.stdout)[0])

    def smtp(self, listener: str, source: str = "127.0.0.1") -> smtplib.SMTP:
        port = self.smtp_port(listener)
        return smtplib.SMTP("127.0.0.1", port, "client.example.net", TIMEOUT, (source, 0))

    def launch(self, *arguments: str) -> None:
        """Start the process without waiting for it."""
        with (
            (self.directory / "stdout").open("wb") as stdout,
            (self.directory / "stderr").open("ab") as stderr,
        ):
            self._process = subprocess.Popen(
                [*self.wrapper, self.program, "serve", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                env=self._environment(),
            )
        self._killed = False

    def wait_until_ready(self) -> None:
        def ready() -> bool:
            if not self.running:
                raise RuntimeError(f"waybill exited with {self.process.returncode}:\n{self.log}")
            listening = re.search(r"Waybill is listening on (https?://\S+)\s", self.stdout)
            if not listening:
                return False
            self.url = listening[1]
            try:
                return self.request("GET", "/readyz").status_code == 200
            except httpx.TransportError:
                return False

        wait_for(ready, "the node to be ready", max_pause=0.03)  # it mostly just reads a file

    def start(self, *arguments: str) -> None:
        self.launch(*arguments)
        self.wait_until_ready()

    def stop(self) -> int:
        """Send SIGTERM and return the exit status."""
        self.process.terminate()
        self.thaw()
        try:
            return self.process.wait(TIMEOUT)
        except subprocess.TimeoutExpired:
            self.kill()
            raise

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self._killed = True

    def freeze(self) -> None:
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def close(self) -> None:
        try:
            if self.running:
                self.stop()
        finally:
            self._http.close()
            if self._killed and "database_url" not in self.settings:
                # The embedded database outlives a killed node; any clean exit stops it.
                self.run("accounts", "list", check=False)

    def discard(self) -> None:
        """Close without waiting for the node to finish its work."""
        if self.running:
            self.kill()
        self.close()

    def run(
        self, *arguments: str, env: Mapping[str, str] | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """Run a `waybill` command with this node's settings and URL."""
        result = subprocess.run(
            [self.program, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            env=self._environment() | {"WAYBILL_URL": self.url} | dict(env or {}),
            timeout=TIMEOUT,
        )
        if check and result.returncode:
            raise RuntimeError(f"waybill {' '.join(arguments)} failed:\n{result.stderr}")
        return result

    def request(
        self, method: str, path: str, key: str | None = None, **options: Any
    ) -> httpx.Response:
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        headers |= options.pop("headers", {})
        return self._http.request(method, self.url + path, headers=headers, **options)

    def create_account(self, name: str, *, test: bool = False) -> Account:
        # Starting a command is slow. The shortcut runs today's code, so a release cannot take it.
        if self.program == WAYBILL and (url := self.settings.get("database_url")):
            return trio.run(_open_account, url, name, test)
        flags = ["--test"] if test else []
        created = json.loads(self.run("accounts", "create", name, *flags, "--json").stdout)
        return Account(created["id"], name, created["key"])

    def create_operator(self, role: str) -> str:
        """Return the key of a new operator."""
        if url := self.settings.get("database_url"):
            return trio.run(_add_operator, url, role)
        key: str = json.loads(
            self.run("operators", "create", role, "--role", role, "--json").stdout
        )["key"]
        return key

    def verify_domain(self, account: Account, name: str) -> dict[str, Any]:
        """Create a sending domain, publish its TXT records and have them checked."""
        created = self.request("POST", "/v1/domains", account.key, json={"name": name})
        domain: dict[str, Any] = created.raise_for_status().json()
        for record in domain["records"]:
            if record["type"] == "TXT":
                self.dns.set_txt(record["name"], record["value"])
        checked = self.request("POST", f"/v1/domains/{domain['id']}/verify", account.key)
        if not checked.raise_for_status().json()["verified"]:
            raise RuntimeError(f"{name} did not verify: {checked.text}")
        return domain

    def _environment(self) -> dict[str, str]:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("WAYBILL_") and not name.lower().endswith("_proxy")
        }
        # Compiling every import afresh would take most of each command's time.
        inherited.pop("PYTHONDONTWRITEBYTECODE", None)
        if self.program != WAYBILL:
            inherited.pop("PYTHONPATH", None)  # it could lead a release to today's code
        return inherited | {"WAYBILL_CONFIG": str(self.config)}
