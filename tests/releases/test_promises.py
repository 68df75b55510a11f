"""Whatever a release offered its users, today's code still offers.

Each list of promises is read from the release itself, and from today's code in the same way.
"""

import json
import os
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from rig.node import Node, scratch_directory
from rig.postgres import empty_database
from rig.release import TODAY, BuildFailed, Release, build
from rig.sender import Sender

pytestmark = pytest.mark.timeout(func_only=True)

DESCRIBE = Path(__file__).with_name("describe.py")


@dataclass
class Interface:
    """What callers may rely on, and what they must do or expect in return, as lines of text."""

    offers: set[str] = field(default_factory=set)
    demands: set[tuple[str, str]] = field(default_factory=set)  # (on which offer, what)


def assert_promises_kept(old, new):
    """No offer is gone, and nothing more is demanded of those who use an old offer."""
    gone = [f"gone: {offer}" for offer in old.offers - new.offers]
    added = [f"new: {on} {what}" for on, what in new.demands - old.demands if on in old.offers]
    assert not gone + added, "\n".join(["Broken promises:", *sorted(gone + added)])


def run_python(installation, *arguments, cwd, variables=None):
    inherited = {name: text for name, text in os.environ.items() if not name.startswith("WAYBILL_")}
    result = subprocess.run(
        [installation.python, "-I", *arguments],
        cwd=cwd,
        env=inherited | (variables or {}),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def describe(tmp_path):
    def run(installation, *arguments, cwd=tmp_path, variables=None):
        file = tmp_path / "description.json"
        run_python(installation, DESCRIBE, file, *arguments, cwd=cwd, variables=variables)
        return json.loads(file.read_text("utf-8"))

    return run


def manual(installation, page):
    return (installation.source / "docs" / page).read_text("utf-8")


# Migrations


def migrations(installation):
    files = installation.source.glob("storage/*/migrations/*.sql")
    return {file.name: file.read_bytes() for file in files}


def test_released_migrations_are_unchanged_and_new_ones_come_after_them(release):
    old, new = migrations(release), migrations(TODAY)
    newest = max(int(name.partition("_")[0]) for name in old)

    assert [name for name in sorted(old) if new.get(name) != old[name]] == []
    # A database that the release migrated would never run such a file.
    assert [name for name in new.keys() - old.keys() if int(name.partition("_")[0]) <= newest] == []


# Routes and metrics


def read_node(installation, cluster_directory, dns):
    """A node's OpenAPI document, and its metrics after a delivery and a bounce in the simulator."""
    with (
        empty_database(cluster_directory) as database,
        scratch_directory() as directory,
        Node(directory, dns, {"database_url": database.url}, installation.program) as node,
    ):
        sender = Sender(node, node.create_account("shop", test=True))
        for name in ("ada", "bounce"):
            sender.attempt(f"{name}@example.org")
        paths = ("/openapi.json", "/metrics")
        return {path: node.request("GET", path).raise_for_status().text for path in paths}


@pytest.fixture(scope="module")
def old_pages(release, cluster_directory, dns):
    return read_node(release, cluster_directory, dns)


@pytest.fixture(scope="module")
def new_pages(cluster_directory, dns):
    return read_node(TODAY, cluster_directory, dns)


class Api(Interface):
    """The interface that an OpenAPI document describes. Types are compared by shape, not name."""

    def __init__(self, text):
        super().__init__()
        self.document = json.loads(text)
        for path, operations in self.document["paths"].items():
            for method, operation in operations.items():
                self.add_route(f"{method.upper()} {re.sub(r'{[^}]*}', '{}', path)}", operation)

    def resolve(self, item):
        """Follow a reference, and keep the keywords that stand beside it."""
        if "$ref" not in item:
            return item
        _, _, section, name = item["$ref"].split("/")
        return self.document["components"][section][name] | item

    def add_route(self, route, operation):
        self.offers |= {route, f"{route} is {operation['operationId']}"}
        self.offers |= {f"{route} takes {need}" for need in operation["security"] or ["no key"]}
        for parameter in operation["parameters"]:
            if parameter["in"] != "path":
                name = f"{parameter['in']} {parameter['name']}"
                self.add_schema(f"{route} {name}", parameter["schema"], request=True)
                if parameter["required"]:
                    self.demands.add((route, f"requires {name}"))
        if body := operation.get("requestBody"):
            self.add_content(f"{route} body", body, request=True)
            if body["required"]:
                self.demands.add((route, "requires a body"))
        for status, response in operation["responses"].items():
            self.offers.add(f"{route} {status}")
            self.add_content(f"{route} {status}", self.resolve(response), request=False)

    def add_content(self, place, message, request):
        for media_type, content in message.get("content", {}).items():
            self.add_schema(f"{place} {media_type} $", content.get("schema", {}), request)

    def add_schema(self, place, schema, request):
        schema = self.resolve(schema)
        self.offers.add(place)
        self.offers |= {f"{place} may be {value!r}" for value in schema.get("enum", ())}
        if request and schema.get("default") is not None:
            self.offers.add(f"{place} defaults to {schema['default']!r}")
        # A request may gain a type, such as null. A response may only lose one.
        if "type" in schema and request:
            self.offers.add(f"{place} takes {schema['type']}")
        elif "type" in schema:
            self.demands.add((place, f"may be {schema['type']}"))
        # A request may lose a required field. A response may only gain one.
        for name in schema.get("required", ()):
            if request:
                self.demands.add((place, f"requires {name}"))
            else:
                self.offers.add(f"{place} always has {name}")
        for name, member in schema.get("properties", {}).items():
            self.add_schema(f"{place}.{name}", member, request)
        for keyword in ("items", "additionalProperties"):
            if isinstance(schema.get(keyword), dict):
                self.add_schema(f"{place}[]", schema[keyword], request)
        for choice in (*schema.get("anyOf", ()), *schema.get("oneOf", ())):
            self.add_schema(place, choice, request)


def test_released_routes_keep_their_scopes_statuses_parameters_and_fields(old_pages, new_pages):
    old, new = Api(old_pages["/openapi.json"]), Api(new_pages["/openapi.json"])

    assert "POST /v1/emails 202 application/json $.status may be 'queued'" in old.offers
    assert_promises_kept(old, new)


def metrics(text):
    """Waybill's own. The Prometheus library adds others, and a `_created` series to each."""
    offers = set()
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            if sample.name.startswith("waybill_") and not sample.name.endswith("_created"):
                offers |= {sample.name, f"{sample.name} is a {family.type}"}
                offers |= {f"{sample.name} has the label {label}" for label in sample.labels}
    return Interface(offers)


def test_released_metrics_keep_their_names_types_and_labels(release, old_pages, new_pages):
    old, new = metrics(old_pages["/metrics"]), metrics(new_pages["/metrics"])
    documented = set(re.findall(r"\bwaybill_\w+", manual(release, "monitoring.md")))

    assert documented and documented <= old.offers, "read_node must make every metric appear"
    assert_promises_kept(old, new)


# Commands


def command_line(commands):
    interface = Interface(set(commands))
    for command, parameters in commands.items():
        for parameter in parameters:
            for name in parameter["names"]:
                traits = ["is a flag" if parameter["flag"] else "takes a value"]
                traits += [f"may be {choice!r}" for choice in parameter["choices"]]
                if parameter["repeats"]:
                    traits.append("may repeat")
                if parameter["variable"]:
                    traits.append(f"is read from {parameter['variable']}")
                interface.offers |= {f"{command} {name} {trait}" for trait in traits}
            if parameter["required"]:
                interface.demands.add((command, f"requires {parameter['names'][0]}"))
    return interface


def test_released_commands_keep_their_options_and_arguments(release, describe):
    old, new = (command_line(describe(each, "commands")) for each in (release, TODAY))

    assert "waybill accounts create --test is a flag" in old.offers
    assert_promises_kept(old, new)


def test_the_package_still_runs_as_the_command(release, tmp_path):
    def listed_commands(installation):
        text = run_python(installation, "-m", "waybill_api", "--help", cwd=tmp_path)
        return set(re.findall(r"^  (\S+)", text.partition("Commands:")[2], re.MULTILINE))

    assert {"serve"} < listed_commands(release) <= listed_commands(TODAY)


@pytest.mark.parametrize("module", ["bench", "bench.faults"])
def test_the_bench_keeps_its_commands_and_options(release, describe, module):
    old, new = (
        command_line(describe(each, "bench", module, cwd=each.source)) for each in (release, TODAY)
    )

    assert any(offer.endswith("--json takes a value") for offer in old.offers)
    assert_promises_kept(old, new)


# Settings

UNKNOWN = "no such setting"
CHOICES = "must be one of "


@pytest.fixture
def refusals(describe, cluster_directory, tmp_path):
    """Try each line as a whole settings file, and give the reason for each that is refused."""

    def run(installation, lines):
        with empty_database(cluster_directory) as database:
            # Variables win over the file, so no line can lead the command to other data.
            variables = {"WAYBILL_DATABASE_URL": database.url, "WAYBILL_DATA_DIR": str(tmp_path)}
            reasons = describe(installation, "settings", *lines, variables=variables)
        return {line: reason for line, reason in zip(lines, reasons, strict=True) if reason}

    return run


def test_released_settings_are_still_known_and_take_their_released_values(release, refusals):
    page = manual(release, "settings.md").replace(".NAME.", '."example.org".')
    rows = re.findall(r"^\| `([\w.\"]+)` \| (?:`([^`a-z][^`]*|true|false)`)?", page, re.MULTILINE)
    # A setting that exists answers a bad value with another reason than that it is unknown.
    probes = [f'{name} = "?"' for name, _ in rows]
    made_up = 'delivery.made_up = "?"'
    old = refusals(release, [*probes, made_up])

    values = [f"{name} = {default}" for name, default in rows if default]
    for probe in probes:
        if choices := old.get(probe, "").partition(CHOICES)[2]:
            values += [probe.replace("?", choice) for choice in choices.split(", ")]
    # Some settings are refused for standing alone, whatever their value.
    incomplete = refusals(release, values)
    new = refusals(TODAY, [*probes, made_up, *values])

    assert {"delivery.port = 25", 'log.level = "debug"'} <= set(values) - set(incomplete)
    for reasons in (old, new):
        assert [line for line, reason in reasons.items() if UNKNOWN in reason] == [made_up]
    refused = {line: new[line] for line in values if line in new}
    assert [why for line, why in refused.items() if line not in incomplete or CHOICES in why] == []


# Building a release


def test_a_release_that_is_not_in_the_history_is_an_error():
    with pytest.raises(BuildFailed, match="git fetch --unshallow"):
        build(Release("0" * 40, newest_python=(3, 13)))


def test_a_release_that_no_python_here_can_run_is_an_error(monkeypatch):
    monkeypatch.setattr("rig.release._version_of", lambda python: (3, 15))
    monkeypatch.setattr("shutil.which", lambda program: None)

    with pytest.raises(BuildFailed, match=r"needs Python 3\.11 to 3\.13"):
        build(Release("HEAD", newest_python=(3, 13)))
