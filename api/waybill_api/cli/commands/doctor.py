"""`waybill doctor`"""

import click
import trio

from waybill_api.cli.config_option import config_option
from waybill_api.cli.database_access import current_settings, friendly_errors
from waybill_api.cli.output import json_option, plain, print_json
from waybill_api.node.open_database import DatabaseLocation, locate_database
from waybill_api.node.secret import open_keyring
from waybill_engine.admin.doctor import CheckOutcome, CheckResult, Doctor, HostRecord
from waybill_engine.config.load import BadSetting, data_directory
from waybill_engine.config.settings import Settings
from waybill_engine.mail.addresses import normal_domain
from waybill_storage.db.database import Database
from waybill_storage.db.errors import StorageError
from waybill_storage.queue import gauges

_COLOURS = {"pass": "green", "warn": "yellow", "fail": "red"}
_EXPECTED_ERRORS = (BadSetting, StorageError, OSError)


@click.command()
@click.option(
    "--probe",
    metavar="DOMAIN",
    help="Test a connection to this domain's MX.  [default: the bounce domain]",
)
@json_option
@config_option
def doctor(probe: str | None, as_json: bool) -> None:
    """Check DNS, outbound SMTP and the database, and print the DNS records to publish."""
    try:
        probe = None if probe is None else normal_domain(probe)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--probe") from None
    with friendly_errors():
        settings = current_settings()
        host_checks = Doctor(settings)
    findings, records = trio.run(_examine_host, host_checks, probe or settings.bounce_domain)
    findings += _examine_database(settings)
    ok = all(finding.status != "fail" for finding in findings)
    if as_json:
        print_json({"ok": ok, "checks": _objects(findings), "records": _objects(records)})
    else:
        _print(findings, records)
    click.get_current_context().exit(0 if ok else 1)


async def _examine_host(doctor: Doctor, probe: str) -> tuple[list[CheckResult], list[HostRecord]]:
    return await doctor.run_checks(probe), await doctor.records()


def _examine_database(settings: Settings) -> list[CheckResult]:
    async def examine(location: DatabaseLocation) -> CheckOutcome:
        async with location.open() as database:
            return await _try_secret(settings, database)

    place = "database_url" if settings.database_url else "embedded"
    secret_source = "the setting" if settings.secret else "the data directory"
    try:
        with friendly_errors(), locate_database(settings) as location:
            secret = trio.run(examine, location)
    except (click.ClickException, OSError) as error:
        return [
            CheckResult("database", place, "fail", str(error)),
            CheckResult("secret", secret_source, "warn", "Cannot tell without the database."),
        ]
    return [
        CheckResult("database", place, "pass", "It answers, and its schema is current."),
        CheckResult("secret", secret_source, *secret),
    ]


async def _try_secret(settings: Settings, database: Database) -> CheckOutcome:
    """Never create a secret or a keyring here: that would tie the database to this secret."""
    try:
        if not await gauges.has_keyring(database):
            return "warn", "No node has started yet; the first will tie the database to its secret."
        if not settings.secret and not (file := data_directory(settings) / "secret").exists():
            return "fail", f"There is no file {file}. Restore it, or set `secret`."
        await open_keyring(database, settings)
    except _EXPECTED_ERRORS as error:
        return "fail", str(error)
    return "pass", "It opens the database's keys."


def _objects(rows: list[CheckResult] | list[HostRecord]) -> list[dict[str, str]]:
    # Names from the settings are subclasses of str, which the encoder refuses.
    return [{name: str(value) for name, value in row._asdict().items()} for row in rows]


def _print(findings: list[CheckResult], records: list[HostRecord]) -> None:
    for check, subject, status, detail in findings:
        mark = click.style(status, fg=_COLOURS[status])
        click.echo(f"{mark}  {check:<10}{plain(subject)}: {plain(detail)}")
    click.echo("\nRecords to publish:")
    for name, type, value in records:
        if type == "TXT":
            value = " ".join(f'"{value[n : n + 255]}"' for n in range(0, len(value), 255))
        click.echo(f"{name}. IN {type} {value}")
