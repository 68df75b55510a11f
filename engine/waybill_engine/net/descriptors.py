"""Dividing the process's file descriptors, so that no kind of connection can use them all up."""

import resource
from typing import NamedTuple

from waybill_engine.config.settings import Settings

SET_ASIDE = 100  # for the database, files and listening sockets
MAX_LOOKUPS = 500


class Allotment(NamedTuple):
    """The most that may be open at once of each kind."""

    http: int
    smtp: int  # on each listener
    lookups: int
    sessions: int
    public: int


def raise_open_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65_536 if hard == resource.RLIM_INFINITY else hard
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def allot(settings: Settings, limit: int | None = None) -> Allotment:
    """Return what the settings ask for, cut down to fit in `limit` or the process's own limit."""
    limit = limit or resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    room = max(limit - SET_ASIDE, 20)
    http = min(settings.http.max_connections, room * 25 // 100)
    smtp = min(settings.smtp.max_connections, room * 10 // 100)
    lookups = min(MAX_LOOKUPS, room * 10 // 100)
    public = (
        min(settings.http.max_connections, room * 10 // 100) if settings.http.public_listen else 0
    )
    # The rest is for sessions, less a part for webhooks and for the sessions' own DNS queries.
    rest = room - http - public - (3 if settings.smtp.submissions else 2) * smtp - lookups
    return Allotment(
        http, smtp, lookups, min(settings.delivery.max_sessions, rest * 3 // 4), public
    )
