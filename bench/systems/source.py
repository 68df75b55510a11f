"""Submitting with Postfix's `smtp-source`, in the same way to every system."""

import subprocess
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from bench import VoidRun, workload

SMTP_SOURCE = "/usr/sbin/smtp-source"

_SESSIONS_PER_DOMAIN = 5


def prepare(directory: Path, port: int, shares: workload.Shares, html: str) -> Callable[[], None]:
    commands = []
    for domain, messages in shares.items():  # it can vary only the local part
        (content := directory / f"{domain}.eml").write_bytes(workload.composed(domain, html))
        commands.append(
            [
                *(SMTP_SOURCE, "-4", "-d", "-N", "-M", workload.SENDER_DOMAIN),
                *("-s", str(_SESSIONS_PER_DOMAIN), "-m", str(messages), "-F", str(content)),
                *("-f", workload.SENDER, "-t", f"reader@{domain}", f"127.0.0.1:{port}"),
            ]
        )
    return lambda: _run_together(commands)


def _run_together(commands: list[list[str]]) -> None:
    with ExitStack() as stack:
        sources = []
        for command in commands:
            source = stack.enter_context(subprocess.Popen(command, stdin=subprocess.DEVNULL))
            stack.callback(source.kill)
            sources.append(source)
        if any(source.wait() for source in sources):
            raise VoidRun("smtp-source could not submit every message")
