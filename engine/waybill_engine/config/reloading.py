"""Which settings a running node can take up, and which wait for a restart."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from waybill_engine.config.settings import Settings

DELIVERY_TABLES = ("destinations", "sources", "pools", "smarthosts", "rules")

# A certificate may move to another file. Turning TLS on or off needs a restart.
_CERTIFICATES = (("http", "tls"), ("http", "public_tls"), ("smtp", "tls"))


class SettingsChange(NamedTuple):
    settings: Settings  # to run with
    applied: list[str]
    needs_restart: list[str]


def change_from(running: Settings, read: Settings) -> SettingsChange:
    settings = replace(running, **{table: getattr(read, table) for table in DELIVERY_TABLES})
    for section, prefix in _CERTIFICATES:
        old, new = getattr(settings, section), getattr(read, section)
        if getattr(old, f"{prefix}_cert") and getattr(new, f"{prefix}_cert"):
            files = {name: getattr(new, name) for name in (f"{prefix}_cert", f"{prefix}_key")}
            settings = replace(settings, **{section: replace(old, **files)})
    return SettingsChange(
        settings, [*differences(running, settings)], [*differences(settings, read)]
    )


def differences(old: Any, new: Any, path: str = "") -> Iterator[str]:
    """Name the settings that differ. Their values may be secret."""
    if isinstance(old, Struct) and isinstance(new, Struct):
        for name in old.__struct_fields__:
            yield from differences(getattr(old, name), getattr(new, name), f"{path}.{name}")
    elif isinstance(old, dict) and old.keys() == new.keys() and list(old) != list(new):
        yield path[1:]  # the order of rules and of pools matters
    elif isinstance(old, dict):
        for name in old | new:
            yield from differences(old.get(name), new.get(name), f"{path}.{name}")
    elif old != new:
        yield path[1:]
