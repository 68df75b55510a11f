"""`waybill demo`"""

import signal
import subprocess

import click

from waybill_api.cli.database_access import friendly_errors

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@click.command()
@click.option(
    "--port",
    type=click.IntRange(0, 65_535),
    default=8025,
    show_default=True,
    help="The HTTP port, on loopback. 0 picks a free one.",
)
def demo(port: int) -> None:
    """Run a throwaway server with made-up tenants and mail, to look at in the console."""
    # While no node runs, a signal is only noted. Stopping at once could leave PostgreSQL behind.
    received: list[int] = []
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda number, _: received.append(number))
    # Imported here, so that the other commands start without the web stack.
    from waybill_api.cli.demo.run import run_demo

    with friendly_errors():
        try:
            run_demo(port, lambda: bool(received))
        except subprocess.CalledProcessError:
            if not received:  # Ctrl-C also ends a `postgres --version` that is running
                raise
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # Python drops its handlers while it exits
