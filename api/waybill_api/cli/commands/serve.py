"""`waybill serve`"""

import json
import shlex
import shutil
import signal
import socket
import sys
from functools import partial

import click
import trio

from waybill_api.cli.config_option import config_option
from waybill_api.cli.database_access import (
    current_settings,
    friendly_errors,
    settings_file,
)
from waybill_api.cli.importing import without_collections
from waybill_api.node.open_database import locate_database
from waybill_api.node.reloader import Reloader, warn_about_settings
from waybill_api.sockets import Sockets, listening
from waybill_engine.admin.source_control import pool_warnings
from waybill_engine.admin.tenants import open_account
from waybill_engine.config.settings import Settings
from waybill_engine.config.units import HostPort
from waybill_storage.accounts import accounts
from waybill_storage.db.database import Database

MAX_WORKERS = 256

_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}

_FIRST_START = """
This is the first start, so there are two new accounts. Their keys are shown only now.

  live  {live}  sends real mail, from domains that you verify
  test  {test}  sends to a simulator; nothing leaves this machine

Send a test message:

  curl {url}/v1/emails -H 'Authorization: Bearer {test}' -H 'Content-Type: application/json' \
-d '{message}'

Then see what happened to it:

  export WAYBILL_URL={url} WAYBILL_API_KEY={test}
  {command} show MESSAGE_ID
"""


@click.command()
@config_option
@click.option(
    "--workers",
    type=click.IntRange(1, MAX_WORKERS),
    default=1,
    show_default=True,
    help="The number of processes. Each is a node, and they share the listeners.",
)
def serve(workers: int) -> None:
    """Migrate the database, then run a node until SIGTERM or Ctrl-C. SIGHUP reloads it."""
    signal.signal(signal.SIGHUP, lambda *_: None)  # until the reloader listens for it
    # Imported here, so that the help is printed without the web stack.
    with without_collections():
        from waybill_api.node.run import run_node
        from waybill_api.node.supervisor import run_workers

    with friendly_errors():
        settings = current_settings()
        with listening(settings) as sockets, locate_database(settings) as location:
            run = run_node if workers == 1 else partial(run_workers, workers)
            reloader = Reloader(settings, settings_file(), location)
            welcome = partial(_welcome, settings, sockets)
            trio.run(run, settings, location, sockets, welcome, reloader.run)


def _url_of(listener: socket.socket, certificate: str | None) -> str:
    host, port, *_ = listener.getsockname()
    return f"{'https' if certificate else 'http'}://{HostPort(_LOOPBACK.get(host, host), port)}"


async def _welcome(settings: Settings, sockets: Sockets, database: Database) -> None:
    keys = {}
    async with database.transaction() as transaction:
        if await accounts.none_yet(transaction):
            _, keys["live"] = await open_account(transaction, "live", "live")
            _, keys["test"] = await open_account(transaction, "test", "test")
    warn_about_settings(await pool_warnings(database, settings))
    url = _url_of(sockets.http, settings.http.tls_cert)
    banner = f"Waybill is listening on {url}\n"
    if sockets.public:
        banner += (
            f"The public listener is on {_url_of(sockets.public, settings.http.public_tls_cert)}\n"
        )
    for name in ("submission", "submissions", "inbound"):
        if listener := getattr(sockets, name):
            banner += f"SMTP {name} is on {HostPort(*listener.getsockname()[:2])}\n"
    if keys:
        message = {
            "from": "hello@example.com",
            "to": "reader@example.org",
            "subject": "Hello",
            "text": "It works.",
        }
        command = "waybill" if shutil.which("waybill") else shlex.quote(sys.argv[0])
        banner += _FIRST_START.format(url=url, message=json.dumps(message), command=command, **keys)
    click.echo(banner)
