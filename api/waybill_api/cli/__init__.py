"""The `waybill` command."""

import click

from waybill_api.cli.commands import (
    accounts,
    backup,
    chain,
    doctor,
    domains,
    erase,
    explain,
    find,
    keys,
    migrate,
    operators,
    proof,
    queue,
    reload,
    secret,
    send,
    serve,
    show,
    sources,
    suppressions,
    tail,
)
from waybill_api.cli.commands import demo as demo_command  # `demo` is the package in this folder
from waybill_api.cli.database_access import config_option


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="waybill-mta")
@config_option
def main() -> None:
    """A mail server that can show, and prove, what happened to every message."""


for _command in (
    serve.serve,
    reload.reload,
    operators.operators,
    accounts.accounts,
    keys.keys,
    suppressions.suppressions,
    find.find,
    queue.queue,
    sources.sources,
    domains.domains,
    doctor.doctor,
    explain.explain,
    send.send,
    show.show,
    tail.tail,
    proof.export,
    proof.receipt,
    proof.verify,
    chain.chain,
    erase.erase,
    backup.backup,
    backup.restore,
    migrate.migrate,
    secret.secret,
    demo_command.demo,
):
    main.add_command(_command)
