"""`waybill demo`"""

import os
import tempfile

import click
import trio

from waybill_api.cli.database_access import friendly_errors
from waybill_api.node.logs import configure_logs
from waybill_api.node.open_database import DatabaseLocation, locate_database
from waybill_api.sockets import Sockets, listening
from waybill_engine.admin.tenants import open_account
from waybill_engine.config.load import BadSetting, load_settings
from waybill_engine.config.settings import Settings
from waybill_engine.net.resolver import Resolver
from waybill_storage.db.database import Database

_BANNER = """Waybill is listening on {url}

Open that address, and sign in with this key:

  {key}

The mail is made up and goes to the simulator. Ctrl-C stops the demo and deletes its data.
"""


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65_535),
    default=8025,
    show_default=True,
    help="The HTTP port, on loopback. 0 picks a free one.",
)
def demo(port: int) -> None:
    """Run a throwaway server with varied test traffic, to look at in the console."""
    with friendly_errors(), tempfile.TemporaryDirectory(prefix="waybill-demo-") as directory:
        variables = {name: value for name, value in os.environ.items() if "WAYBILL_DNS__" in name}
        variables |= {
            "WAYBILL_DATA_DIR": directory,
            "WAYBILL_HOSTNAME": "mail.example.com",
            "WAYBILL_HTTP__LISTEN": f"127.0.0.1:{port}",
            "WAYBILL_DELIVERY__RETRY_SCHEDULE": "15s,30s",
            "WAYBILL_DELIVERY__MAX_AGE": "2m",
            "WAYBILL_WEBHOOKS__ALLOW_NETWORKS": "127.0.0.1",
            "WAYBILL_LOG__LEVEL": "warning",
        }
        settings = load_settings(None, variables)
        try:
            Resolver(settings.dns)
        except BadSetting:  # the simulator needs no DNS, so use the default of resolv.conf(5)
            settings = load_settings(None, variables | {"WAYBILL_DNS__NAMESERVERS": "127.0.0.1"})
        configure_logs(settings.log)
        with listening(settings) as sockets, locate_database(settings) as location:
            trio.run(_run, settings, location, sockets)


async def _run(settings: Settings, location: DatabaseLocation, sockets: Sockets) -> None:
    from waybill_api.cli.demo_traffic import feed
    from waybill_api.node.run import run_node

    url = f"http://127.0.0.1:{sockets.http.getsockname()[1]}"

    async def on_ready(database: Database) -> None:
        async with database.transaction() as transaction:
            _, key = await open_account(transaction, "demo", "test")
        click.echo(_BANNER.format(url=url, key=key))
        nursery.start_soon(feed, url, key)

    async with trio.open_nursery() as nursery:
        await run_node(settings, location, sockets, on_ready)
        nursery.cancel_scope.cancel()
