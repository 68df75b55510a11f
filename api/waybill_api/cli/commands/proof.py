"""`waybill export`, `waybill receipt` and `waybill verify`"""

import os
import re
import sys
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import TextIOWrapper
from pathlib import Path
from typing import IO, Any, BinaryIO
from urllib.parse import quote

import click
import httpx
import msgspec
from cryptography import x509
from rich.console import Console
from rich.progress import Progress
from rich.text import Text

from waybill_api.cli.api_client import ApiClient, raise_for_error, with_api_client
from waybill_api.cli.output import console, json_option, plain, print_json
from waybill_engine.proof import verify_file
from waybill_engine.proof.comparisons import checkpoints_in
from waybill_engine.proof.verify_file import Evidence

_TIMEOUT = httpx.Timeout(60, read=600)  # the node first signs whatever is still unsigned

_output_option = click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    metavar="FILE",
    help="Write to this file instead of standard output.",
)


class _ExportLine(msgspec.Struct):
    """The fields of an export's line that are needed to show progress."""

    kind: str
    seq: int = 0
    after: int = 0
    to: int = 0


class _NotProof(click.ClickException):
    exit_code = 2


@click.command()
@click.option("--recipient", metavar="ADDRESS", help="Save all that is held about it instead.")
@_output_option
@with_api_client
def export(api: ApiClient, recipient: str | None, output: Path | None) -> None:
    """Save the account's whole chain, signed, as JSON Lines."""
    if recipient is not None:
        _export_recipient(api, recipient, output)
        return
    with api.client.stream("GET", "/v1/audit/export", timeout=_TIMEOUT) as response:
        raise_for_error(response)
        with _saving(output) as file, _progress(shown=not file.isatty()) as progress:
            task, heading, last = progress.add_task("Exporting", total=None), None, None
            events = 0
            with suppress(httpx.TransportError, msgspec.DecodeError):
                for text in _lines(response):
                    file.write(text + b"\n")
                    last = msgspec.json.decode(text, type=_ExportLine)
                    heading = heading or last
                    events += last.kind == "event"
                    progress.update(task, total=heading.to - heading.after, completed=events)
            if last is None or last.kind != "end":
                raise click.ClickException(
                    f"the export stops after {events:,} events, with no closing statement: "
                    "it was cut short, or the chain is broken"
                )


def _export_recipient(api: ApiClient, address: str, output: Path | None) -> None:
    query, last = {"address": address}, b""
    with api.client.stream(
        "GET", "/v1/audit/recipient", params=query, timeout=_TIMEOUT
    ) as response:
        raise_for_error(response)
        with _saving(output) as file:
            with suppress(httpx.TransportError):
                for last in _lines(response):
                    file.write(last + b"\n")
            if not last.startswith(b'{"kind":"end"'):
                raise click.ClickException("the export was cut short")


@click.command()
@click.argument("message_id")
@_output_option
@with_api_client
def receipt(api: ApiClient, message_id: str, output: Path | None) -> None:
    """Save signed proof of what happened to one message."""
    path = f"/v1/messages/{quote(message_id.strip(), safe='')}/receipt"
    with _progress() as progress:
        progress.add_task("Signing", total=None)
        content = raise_for_error(api.client.get(path, timeout=_TIMEOUT)).content
    try:
        content = msgspec.json.format(content)
    except msgspec.DecodeError:
        raise click.ClickException("the answer is not a receipt") from None
    with _saving(output) as file:
        file.write(_escape_controls(content) + b"\n")


_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def _public_keys(_context: click.Context, _option: object, texts: tuple[str, ...]) -> list[bytes]:
    keys = []
    for text in (re.sub(r"[\s:]", "", text) for text in texts):
        if match := re.fullmatch(r"(?:0x)?([0-9a-f]{64})", text, re.IGNORECASE):
            keys.append(bytes.fromhex(match[1]))
        elif re.fullmatch(r"[A-Za-z0-9+/_-]{43}=?", text):
            keys.append(b64decode(text[:43].replace("-", "+").replace("_", "/") + "="))
        else:
            raise click.BadParameter("a key is 32 bytes: 64 hex digits, or 44 characters of base64")
    return keys


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option(
    "--public-key",
    "public_keys",
    metavar="KEY",
    multiple=True,
    callback=_public_keys,
    help="Trust only this key, in hex or base64. May be repeated.",
)
@click.option("--timestamp-root", type=_FILE, help="Check time-stamps against this PEM root.")
@click.option(
    "--checkpoint", "kept", type=_FILE, multiple=True, help="Compare with these kept checkpoints."
)
@click.option("--message", type=_FILE, help="Compare a receipt with this copy from a mailbox.")
@json_option
def verify(
    file: BinaryIO,
    public_keys: list[bytes],
    timestamp_root: Path | None,
    kept: tuple[Path, ...],
    message: Path | None,
    as_json: bool,
) -> None:
    """Check a receipt or an export, with no server, database or network.

    Exits with 0 if it is intact, 1 if it is broken, and 2 if it is neither kind of file.
    """
    name, evidence = (
        plain(click.format_filename(file.name)),
        _evidence(timestamp_root, kept, message),
    )
    try:
        with _progress() as progress:
            if size := os.fstat(file.fileno()).st_size:  # a pipe has none
                file = progress.wrap_file(file, size, description="Verifying")
            text = TextIOWrapper(file, "utf-8-sig", "surrogateescape")
            report = verify_file.verify(text, public_keys, evidence)
    except verify_file.NotAProofFile as error:
        raise _NotProof(f"{name} is not a receipt or an export: {plain(error)}") from None
    except OSError as error:
        raise _NotProof(f"cannot read {name}: {error.strerror}") from None
    if message and report.kind == "export":
        raise click.UsageError("--message needs a receipt, and this is an export")
    if as_json:
        print_json(report)
    else:
        _print(report)
    if report.keys_from_file:
        click.echo(
            "Warning: the key came from the file itself, and anyone can sign with a key of their "
            "own. Give --public-key the key that you know to be the sender's.",
            err=True,
        )
    sys.exit(0 if report.intact else 1)


def _evidence(root: Path | None, kept: tuple[Path, ...], message: Path | None) -> Evidence:
    evidence = Evidence(message=message.read_bytes() if message else None)
    try:
        if root:
            evidence.timestamp_roots = x509.load_pem_x509_certificates(root.read_bytes())
    except ValueError:
        raise click.BadParameter(
            "it is no certificate in PEM", param_hint="--timestamp-root"
        ) from None
    for file in kept:
        found = []
        with suppress(ValueError, RecursionError):
            found = checkpoints_in(file.read_text("utf-8-sig"))
        if not found:
            problem = f"{plain(file)} is not UTF-8 JSON with a checkpoint in it"
            raise click.BadParameter(problem, param_hint="--checkpoint")
        evidence.checkpoints = [*evidence.checkpoints, *found]
    return evidence


def _print(report: verify_file.VerifyResult) -> None:
    source = "from the file itself" if report.keys_from_file else "from --public-key"
    verdict = "intact" if report.intact else f"BROKEN: {report.problem}"
    out, style = console(), "bold green" if report.intact else "bold red"
    if report.intact and report.keys_from_file:
        verdict, style = "intact under its own key, so its signer is unknown", "bold yellow"
        out.print("Nothing shows who signed this file. Whoever did says:")
    for line in report.story:
        out.print(Text(plain(line)), soft_wrap=True)
    if report.story:
        out.print()
    rows: list[tuple[str, Any]] = [
        (report.kind.title(), verdict),
        ("Account", report.account),
        ("Message", report.message),
    ]
    if report.intact:
        rows += [
            ("Events", f"{report.events:,}"),
            ("Checkpoints", f"{report.checkpoints:,}"),
            ("Erased", report.erased and f"the details of {report.erased:,} of these events"),
            ("Pruned", report.pruned and f"events 1 to {report.pruned}"),
            ("Restores", report.restores and f"{report.restores}, after which events were lost"),
            ("Signed", report.signed_at),
        ]
    rows += [
        ("Trusted key", f"{key} (id {id}), {source}") for id, key in report.trusted_keys.items()
    ]
    for name, value in rows:
        if value:
            shown = (plain(value), style if value is verdict else "")
            out.print(Text.assemble((f"{name:<13}", "dim"), shown))


def _progress(*, shown: bool = True) -> Progress:
    return Progress(
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not (shown and sys.stderr.isatty()),
    )


def _lines(response: httpx.Response) -> Iterator[bytes]:
    """Yield complete lines. `iter_lines` would also split at a U+2028 in a subject."""
    rest = b""
    for chunk in response.iter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        yield from map(_escape_controls, lines)


def _escape_controls(json: bytes) -> bytes:
    """Escape the C1 control characters, which terminals act on. The JSON's value is unchanged."""
    return re.sub(rb"\xc2([\x80-\x9f])", lambda found: b"\\u%04x" % found[1][0], json)


@contextmanager
def _saving(path: Path | None) -> Iterator[IO[bytes]]:
    """Write to a `.partial` file and rename it at the end, so a failure keeps any older file."""
    if path is None or path == Path("-"):
        yield sys.stdout.buffer
        return
    try:
        if path.exists() and not path.is_file():  # a pipe or a device
            with path.open("wb") as file:
                yield file
            return
        path = path.resolve()
        partial = path.with_name(f"{path.name}.partial")
        with partial.open("wb") as file:
            try:
                yield file
            except click.ClickException as error:
                raise click.ClickException(
                    f"{error.message}. The partial file is {partial}"
                ) from None
        partial.replace(path)
    except OSError as error:
        raise click.ClickException(f"cannot write {path}: {error.strerror}") from None
