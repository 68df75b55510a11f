"""Running the demo: its node, the servers around it, the set-up and then the traffic."""

import signal
import socket
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import click
import httpx
import trio
from msgspec.structs import replace

from waybill_api.cli.demo import names
from waybill_api.cli.demo.client import DemoClient
from waybill_api.cli.demo.endpoints import serve_endpoints
from waybill_api.cli.demo.name_server import DemoNameServer
from waybill_api.cli.demo.receiver import DemoReceiver
from waybill_api.cli.demo.settings import demo_settings
from waybill_api.cli.demo.tenants import DemoTenants
from waybill_api.cli.demo.traffic import keep_sending, repeat
from waybill_api.node.logs import configure_logs
from waybill_api.node.open_database import DatabaseLocation, locate_database
from waybill_api.node.run import run_node
from waybill_api.sockets import Sockets, listening
from waybill_engine.config.settings import BaseUrl, Settings
from waybill_storage.db.database import Database
from waybill_storage.operators import operators

STOP_SECONDS = 30

_BANNER = """Waybill is listening on {url}

Open that address, and sign in with one of these keys:

  Test account "demo"     {test}
  Live tenant "bookshop"  {live}
  Empty "newcomer"        {empty}
  Operator, role admin    {operator}
  Operator, role support  {support}

The mail is made up, and none of it leaves this machine. Send to any address you like.
Try bounce@, full@ or complaint@ as bookshop, or the domain {missing}.
The DNS records of a domain that you add as newcomer are published for you.
Ctrl-C stops the demo and deletes its data."""


def run_demo(port: int, stop_asked: Callable[[], bool]) -> None:
    """Run until SIGTERM or SIGINT. `stop_asked` tells of one that came before the node ran."""
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="waybill-demo-"))
        # These are bound first, because the settings name their ports.
        smtp = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        dns = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        dns.bind(("127.0.0.1", 0))
        settings = demo_settings(
            Path(directory), http_port=port, dns_port=_port_of(dns), smtp_port=_port_of(smtp)
        )
        configure_logs(settings.log)
        sockets = stack.enter_context(listening(settings))
        url = BaseUrl(f"http://127.0.0.1:{_port_of(sockets.http)}")
        settings = replace(settings, public_url=url)  # so that unsubscribe links work
        location = stack.enter_context(locate_database(settings))
        if not stop_asked():
            trio.run(_run, settings, location, sockets, dns, smtp, stop_asked)


def _port_of(bound: socket.socket | None) -> int:
    assert bound is not None
    return int(bound.getsockname()[1])


async def _run(
    settings: Settings,
    location: DatabaseLocation,
    sockets: Sockets,
    dns: socket.socket,
    smtp: socket.socket,
    stop_asked: Callable[[], bool],
) -> None:
    url, inbound_port = str(settings.public_url), _port_of(sockets.inbound)
    name_server = DemoNameServer()

    async def on_ready(database: Database) -> None:
        if stop_asked():
            signal.raise_signal(signal.SIGTERM)  # the node is listening for it by now
            return
        _, key = await operators.create(database, "demo-admin", "admin")  # no route makes the first
        tenants = DemoTenants(DemoClient(http, key), name_server, webhook_port, inbound_port)
        nursery.start_soon(_populate, url, tenants)

    async with (
        httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as http,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(name_server.serve, dns)
        nursery.start_soon(DemoReceiver(http, inbound_port).serve, smtp)
        webhook_port = await nursery.start(serve_endpoints)
        await run_node(settings, location, sockets, on_ready)
        nursery.cancel_scope.cancel()


async def _populate(url: str, tenants: DemoTenants) -> None:
    operator = tenants.operator
    try:
        help_desk = await operator.post("/v1/admin/operators", name="help-desk", role="support")
        newcomer = await tenants.empty()
        await tenants.suspended()
        demo = await tenants.demo()
        newsletter = await tenants.newsletter()
        bookshop = await tenants.bookshop()
    except (httpx.TransportError, OSError):
        # A node that is stopping closes its listeners. Its end then cancels this wait.
        await trio.sleep(STOP_SECONDS)
        raise
    keys = {"test": demo.key, "live": bookshop.key, "operator": operator.key}
    keys |= {"empty": newcomer.key, "support": help_desk["key"]}
    click.echo(_BANNER.format(url=url, missing=names.MISSING_DOMAIN, **keys))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(repeat, 1, partial(tenants.publish_domains_of, newcomer))
        await keep_sending(operator, demo, bookshop, newsletter)
