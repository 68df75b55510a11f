"""Describe the Waybill that is installed beside the running Python, as JSON in a file.

    python describe.py FILE commands
    python describe.py FILE bench MODULE     (from the root of the source tree)
    python describe.py FILE settings CONFIG...

A release's Python runs this too, so it finds the code only by its public entry points.
"""

import argparse
import json
import runpy
import sys
from importlib.metadata import entry_points
from pathlib import Path
from unittest import mock

import click
from click.testing import CliRunner


def waybill_command():
    (script,) = entry_points(group="console_scripts", name="waybill")
    return script.load()


def commands():
    """The parameters of each command."""
    return dict(click_commands(waybill_command(), "waybill"))


def click_commands(command, name):
    context = click.Context(command, **command.context_settings)
    parameters, arguments = [], 0
    for parameter in command.get_params(context):
        names = [*parameter.opts, *parameter.secondary_opts]
        if isinstance(parameter, click.Argument):
            arguments += 1
            names = [f"argument {arguments}"]  # a caller depends on its place, not its name
        parameters.append(
            {
                "names": names,
                "required": parameter.required,
                "flag": getattr(parameter, "is_flag", False),
                "repeats": parameter.multiple or parameter.nargs == -1,
                "choices": list(getattr(parameter.type, "choices", ())),
                "variable": parameter.envvar,
            }
        )
    yield name, parameters
    if isinstance(command, click.Group):
        for word in command.list_commands(context):
            yield from click_commands(command.get_command(context, word), f"{name} {word}")


class ParserFound(Exception):
    pass


def bench(module):
    """The same for `python -m MODULE`, which is stopped when it is about to read its arguments."""

    def stop(parser, *_):
        raise ParserFound(parser)

    sys.path.insert(0, str(Path.cwd()))
    with mock.patch.object(argparse.ArgumentParser, "parse_args", stop):
        while True:
            try:
                runpy.run_module(module, run_name="__main__")
            except ParserFound as found:
                return dict(argparse_commands(found.args[0], f"python -m {module}"))
            except ModuleNotFoundError as error:
                # A release is built without its development packages. Its options need none.
                if error.name.startswith(("bench", "rig", "waybill")) or error.name in sys.modules:
                    raise
                sys.modules[error.name] = mock.MagicMock()
            else:
                raise SystemExit(f"{module} did not parse its arguments")


def argparse_commands(parser, name):
    parameters, arguments = [], 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, child in action.choices.items():
                yield from argparse_commands(child, f"{name} {word}")
            continue
        arguments += not action.option_strings
        parameters.append(
            {
                "names": action.option_strings or [f"argument {arguments}"],
                "required": action.required,
                "flag": action.nargs == 0,
                "repeats": action.nargs in ("+", "*") or isinstance(action, argparse._AppendAction),
                "choices": list(action.choices or ()),
                "variable": None,
            }
        )
    yield name, parameters


def settings(*configs):
    """Why `waybill migrate` refuses each of these TOML texts, or None where it succeeds.

    They share this process, because starting one for each would take minutes.
    """
    command, runner, refusals = waybill_command(), CliRunner(), []
    file = Path("waybill.toml")
    for config in configs:
        file.write_text(config, "utf-8")
        result = runner.invoke(command, ["migrate", f"--config={file}"], catch_exceptions=False)
        refusals.append(result.output.strip() if result.exit_code else None)
    return refusals


if __name__ == "__main__":
    output, subject, *rest = sys.argv[1:]
    describe = {"commands": commands, "bench": bench, "settings": settings}[subject]
    Path(output).write_text(json.dumps(describe(*rest)), "utf-8")
