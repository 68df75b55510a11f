"""The manual names every route, setting and command, and nothing of the kind that is gone."""

import json
import re
import typing
from hashlib import sha256
from pathlib import Path

import click
import msgspec

from waybill_api.cli import main
from waybill_api.http.server import RESOURCES
from waybill_engine.config.settings import Settings
from waybill_storage.ledger import chain

DOCS = Path(__file__).parents[2] / "docs"


def page(name):
    return (DOCS / name).read_text("utf-8")


MANUAL = "\n".join(page(file.name) for file in DOCS.glob("*.md"))


def settings(section=Settings, prefix=""):
    for field in msgspec.structs.fields(section):
        name, kind = prefix + field.name, field.type
        if typing.get_origin(kind) is dict:
            name, kind = f"{name}.NAME", typing.get_args(kind)[1]
        if hasattr(kind, "__struct_fields__"):
            yield from settings(kind, f"{name}.")
        else:
            yield name


def commands(command=main, name="waybill"):
    if isinstance(command, click.Group):
        for word, child in command.commands.items():
            yield from commands(child, f"{name} {word}")
    else:
        yield name, command


def test_the_manual_lists_exactly_the_routes_with_their_scopes():
    served = {
        (
            route.method,
            re.sub(r"<\w+>", ":", route.path),
            (route.access.scope or route.access.role) if route.access else "",
        )
        for resource in RESOURCES
        for route in resource.routes
    }
    rows = re.findall(r"^\| `([A-Z]+) (/\S*)` \| (?:`(\S+)`)?", MANUAL, re.MULTILINE)
    assert {(method, re.sub(r"/:\w+", "/:", path), scope) for method, path, scope in rows} == served


def test_the_manual_lists_exactly_the_settings():
    assert set(re.findall(r"^\| `([\w.]+)` \|", page("settings.md"), re.MULTILINE)) == {*settings()}


def test_the_manual_lists_exactly_the_commands():
    listed = re.findall(r"^\| `(waybill(?: [a-z][a-z-]*)+)", MANUAL, re.MULTILINE)
    assert set(listed) == {name for name, _ in commands()}


def test_the_manual_names_every_option():
    named = set(re.findall(r"--[a-z-]+", MANUAL))
    missing = [
        f"{name} {option}"
        for name, command in commands()
        for parameter in command.params
        for option in parameter.opts
        if option.startswith("--") and option not in named
    ]
    assert missing == []


def test_the_chain_reproduces_the_published_vector():
    block = page("record.md").partition("### Test vector")[2].split("```")[1]
    vector = dict(line.split(maxsplit=1) for line in block.splitlines()[1:])
    fields = json.loads(vector["fields"])
    detail_hash = sha256(chain.canonical(json.loads(vector["detail"]))).hexdigest()
    assert detail_hash == vector["detailHash"] == fields.pop("detailHash")
    digest = chain.digest(detail_hash=detail_hash, **fields)
    assert digest.hex() == vector["digest"]
    assert chain.link(chain.GENESIS, 1, digest).hex() == vector["hash"]
