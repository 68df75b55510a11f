"""Mixed mail to three distant providers and a long tail, over TLS, beside Postfix."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator

from bench.internet import comparison, traffic
from bench.report import Row


def add_options(parser: ArgumentParser) -> None:
    comparison.add_options(parser, messages=20_000)


def obstacle(options: Namespace) -> str | None:
    return comparison.obstacle(options)


def run(options: Namespace) -> Iterator[Row]:
    return comparison.run(traffic.realistic(options.messages), options)
