"""The `waybill` command."""

import click

from waybill_api.cli.config_option import config_option
from waybill_api.cli.importing import LazyCommands

# Each command, and the module of `commands` that defines it under that name.
_MODULES = {
    "accounts": "accounts",
    "backup": "backup",
    "chain": "chain",
    "demo": "demo",
    "doctor": "doctor",
    "domains": "domains",
    "erase": "erase",
    "explain": "explain",
    "export": "proof",
    "find": "find",
    "keys": "keys",
    "migrate": "migrate",
    "operators": "operators",
    "queue": "queue",
    "receipt": "proof",
    "reload": "reload",
    "restore": "backup",
    "secret": "secret",
    "send": "send",
    "serve": "serve",
    "show": "show",
    "sources": "sources",
    "suppressions": "suppressions",
    "tail": "tail",
    "verify": "proof",
}


@click.group(
    commands=LazyCommands("waybill_api.cli.commands", _MODULES),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="waybill-mta")
@config_option
def main() -> None:
    """A mail server that can show, and prove, what happened to every message."""
