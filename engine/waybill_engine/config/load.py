"""Reading settings from a TOML file and from WAYBILL_* variables."""

import difflib
import re
import secrets
import tomllib
import types
import typing
from collections.abc import Mapping
from enum import EnumType
from pathlib import Path
from typing import Any

import msgspec

from waybill_engine.config.settings import Hostname, Settings
from waybill_engine.config.validate import contradictions
from waybill_engine.errors import from_validation
from waybill_engine.files import write_atomically

# The last two kinds are what Kubernetes and Docker set for a service named waybill.
_NOT_SETTINGS = re.compile(r"WAYBILL_(?:CONFIG|URL|API_KEY|PORT(?:_\w+)?|SERVICE_\w+)")


class _RuleName(str):
    @classmethod
    def parse(cls, text: str) -> str:
        if not re.fullmatch(r"[\w.-]{1,64}", text):
            raise ValueError("a name is up to 64 letters, digits, dots, - and _")
        return text.lower()


class BadSetting(Exception):
    pass


def load_settings(file: Path | None, environment: Mapping[str, str]) -> Settings:
    tree = read_file(file) if file else {}
    for variable, text in sorted(environment.items()):
        if (
            variable.startswith("WAYBILL_")
            and not _NOT_SETTINGS.fullmatch(variable)
            and text.strip()
        ):
            *sections, key = variable.removeprefix("WAYBILL_").lower().split("__")
            table = tree
            for section in sections:
                table = table.setdefault(section, {})
                if not isinstance(table, dict):
                    raise BadSetting(f"{variable}: {section} is not a section")
            table[key] = text
    settings: Settings = _convert(tree, Settings, [])
    if problem := next(contradictions(settings), None):
        raise BadSetting(problem)
    return settings


def read_file(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise BadSetting(f"{file}: {error.strerror}") from None
    except ValueError as error:
        raise BadSetting(f"{file} is not UTF-8 TOML: {error}") from None


def _convert(value: Any, kind: Any, path: list[str]) -> Any:
    """Walk the tree by hand, because msgspec's own errors leave out the keys of tables."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    try:
        if origin in (types.UnionType, typing.Union):  # always `X | None`
            return _convert(value, arguments[0], path)
        if origin is tuple:
            items = enumerate(_as_list(value))
            return tuple(_convert(item, arguments[0], [*path, str(n)]) for n, item in items)
        if origin is dict:  # always keyed by a name
            return {
                _convert(key, _RuleName if path == ["rules"] else Hostname, [*path, key]): _convert(
                    item, arguments[1], [*path, key]
                )
                for key, item in _as_table(value).items()
            }
        if origin is typing.Literal:
            if (choice := str(value).strip().lower()) not in arguments:
                raise ValueError(f"must be one of {', '.join(arguments)}")
            return choice
        if isinstance(kind, EnumType):
            if (choice := re.sub(r"[ -]", "_", str(value).strip().lower())) not in [*kind]:
                raise ValueError(f"must be one of {', '.join(kind)}")
            return kind(choice)
        if hasattr(kind, "__struct_fields__"):
            return _section(_as_table(value), kind, path)
        if hasattr(kind, "parse"):
            return kind.parse(str(value))
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise BadSetting(f"{'.'.join(path)}: {from_validation(error).problem}") from None
    except ValueError as error:
        raise BadSetting(f"{'.'.join(path)}: {error}" if path else str(error)) from None


def _section(table: dict[str, Any], kind: Any, path: list[str]) -> Any:
    known = {field.name: field.type for field in msgspec.structs.fields(kind)}
    values = {}
    for key, value in table.items():
        name = key.strip().lower().replace("-", "_")
        if name not in known:
            hint = "".join(
                f"; did you mean {n}?" for n in difflib.get_close_matches(name, known, 1)
            )
            if isinstance(value, dict) and path[:1] == ["destinations"]:
                hint = '; quote a name that has dots, as in [destinations."example.org"]'
            raise BadSetting(f"{'.'.join([*path, key])}: there is no such setting{hint}")
        if name in values:
            raise BadSetting(f"{'.'.join([*path, name])}: it is given twice")
        values[name] = _convert(value, known[name], [*path, name])
    for field in msgspec.structs.fields(kind):
        if field.required and field.name not in values:
            raise ValueError(f"{field.name} is required")
    return kind(**values)


def _as_table(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError("must be a section")
    return value


def _as_list(value: object) -> list[Any]:
    """Return a value as a list. A variable may hold a TOML list, or comma-separated items."""
    if isinstance(value, list):
        return value
    if not isinstance(value, str):
        raise ValueError("must be a list")
    if value.strip().startswith("[") and value.strip().endswith("]"):
        return list(tomllib.loads(f"items = {value}")["items"])
    return [item.strip() for item in value.split(",") if item.strip()]


def data_directory(settings: Settings) -> Path:
    directory = Path(settings.data_dir).expanduser()
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise BadSetting(f"data_dir: cannot make {directory}: {error.strerror}") from None
    return directory


def load_secret(settings: Settings, *, create: bool, allow_empty: bool = False) -> str:
    """Return the configured secret, or the one in the data directory, which `create` may make."""
    if settings.secret:
        secret, place = settings.secret.strip(), "the setting"
    else:
        file = data_directory(settings) / "secret"
        secret, place = _read_secret(file, create), str(file)
    if not secret and not allow_empty:
        raise BadSetting(
            f"secret: {place} is empty. Restore it. If the database was set up with an empty "
            "secret, run `waybill secret rotate`."
        )
    return secret


def _read_secret(file: Path, create: bool) -> str:
    try:
        if create and not file.exists():
            write_atomically(file, [secrets.token_urlsafe(32), "\n"], replace=False)
        return file.read_text("utf-8-sig").strip()
    except FileNotFoundError:
        raise BadSetting(
            f"secret: {file} is missing. Restore it, or set `secret` to the one that this "
            "database was set up with."
        ) from None
    except OSError as error:
        raise BadSetting(f"secret: {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadSetting(f"secret: {file} is not UTF-8 text. Restore it.") from None
