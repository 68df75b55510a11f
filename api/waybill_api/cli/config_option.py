"""`--config`, in a module of its own so that `waybill` can offer it without loading the engine."""

from pathlib import Path

import click


def _remember_config(context: click.Context, _: click.Parameter, file: Path | None) -> None:
    if file:
        context.meta["config"] = file


# The option may be given before or after the command's name.
config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    expose_value=False,
    callback=_remember_config,
    help="The TOML file of settings.  [env: WAYBILL_CONFIG]",
)
