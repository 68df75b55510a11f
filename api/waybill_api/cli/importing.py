"""Importing takes most of a short command's time, so import only what it needs, and quickly."""

import gc
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module

import click


@contextmanager
def without_collections() -> Iterator[None]:
    """Keep the garbage collector from walking through imported code, now or at exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


class LazyCommands(Mapping[str, click.Command]):
    """Commands by name. `modules` says where each is, and it is imported when it is asked for."""

    def __init__(self, package: str, modules: Mapping[str, str]) -> None:
        self._package = package
        self._modules = modules

    def __getitem__(self, name: str) -> click.Command:
        with without_collections():
            module = import_module(f"{self._package}.{self._modules[name]}")
        command: click.Command = getattr(module, name)
        return command

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)

    def __len__(self) -> int:
        return len(self._modules)
