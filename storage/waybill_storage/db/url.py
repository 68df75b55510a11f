"""Reading `database_url`: all that libpq reads, and some looser spellings of a URL."""

import os
import re
import ssl
from typing import NamedTuple
from urllib.parse import quote, unquote, unquote_plus

import psycopg
from psycopg import pq
from psycopg.abc import ConnDict
from psycopg.conninfo import conninfo_to_dict, timeout_from_conninfo

from waybill_storage.db.errors import StorageError

CONNECT_SECONDS = 5  # for each address, unless the URL has a connect_timeout

_URL = re.compile(r"(postgres(?:ql)?://)(?:([^/@]*)@)?([^/?]*)([^?]*)\??(.*)", re.DOTALL)
_LIBPQ_KEYS = {option.keyword.decode() for option in pq.Conninfo.get_defaults()}
_LIBPQ_KEYS |= {"ssl", "requiressl"}  # two older spellings of sslmode


class DatabaseUrl(NamedTuple):
    parameters: ConnDict  # for libpq
    settings: dict[str, str]  # the parameters that libpq does not know, such as `search_path`
    timeout: int


def parse_url(text: str) -> DatabaseUrl:
    """Errors quote nothing from `text`, since any part of a malformed URL may be the password."""
    text, settings = _normalise(text)
    try:
        parameters = conninfo_to_dict(text, target_session_attrs="read-write")
        if "PGCONNECT_TIMEOUT" not in os.environ:
            parameters.setdefault("connect_timeout", CONNECT_SECONDS)
        timeout = timeout_from_conninfo(parameters)
    except psycopg.Error as error:
        raise _malformed(str(error).partition('"')[0].strip(" :\n") + " …") from None
    parameters |= {"client_encoding": "UTF8", "fallback_application_name": "waybill"}
    # The libpq that comes with psycopg does not know where this system keeps its roots.
    if parameters.get("sslrootcert") == "system" and (
        roots := ssl.get_default_verify_paths().cafile
    ):
        if parameters.setdefault("sslmode", "verify-full") != "verify-full":
            raise StorageError("sslrootcert=system needs sslmode=verify-full")
        parameters["sslrootcert"] = roots
    return DatabaseUrl(parameters, settings, timeout)


def _normalise(text: str) -> tuple[str, dict[str, str]]:
    """Escape a URL as strictly as libpq wants it, and take the session's settings out of it."""
    if not (match := _URL.fullmatch(text)):
        return text, {}
    scheme, login, hosts, path, query = match.groups("")
    if "@" in hosts:
        raise _malformed("it has more than one @")
    kept, settings = {}, {}
    for pair in filter(None, query.split("&")):
        key, equals, value = pair.partition("=")
        if not equals:
            raise _malformed("a parameter has no =")
        key = "dbname" if key == "database" else unquote(key)
        if key not in _LIBPQ_KEYS:
            settings[key] = unquote_plus(value)
        elif value and not (key == "dbname" and path.strip("/")):
            kept[key] = unquote_plus(value) if key == "options" else unquote(value)
    if "sslmode" in kept:
        kept["sslmode"] = kept["sslmode"].replace("_", "-")
    login = ":".join(quote(unquote(part), safe="") for part in login.split(":", 1))
    query = "&".join(f"{key}={quote(value, safe='')}" for key, value in kept.items())
    return f"{scheme}{login and f'{login}@'}{hosts}{quote(unquote(path))}?{query}", settings


def _malformed(cause: str) -> StorageError:
    return StorageError(
        f"it cannot be read ({cause}). Write it as for psql, like "
        "postgresql://USER:PASSWORD@HOST/DATABASE, with % escapes for special characters"
    )
