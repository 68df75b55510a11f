"""Remembering TLS sessions, so that the next handshake with a host can be a short one."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, NamedTuple

import trio

from waybill_engine.net.tls import TlsPolicy

MAX_SESSIONS = 256
MAX_SECONDS = 3600.0  # then the host must show its certificate again


class TlsSession(NamedTuple):
    # Python copies a session each time it is asked for one, which costs as much as resuming saves.
    # Most hosts are never dialled again, so the stream is kept, and asked only if they are.
    stream: "trio.SSLStream[Any]"
    certified_at: float  # the time of the full handshake


class TlsSessions:
    """A session is resumed only under the policy that made it, so it proves what it proved then.

    A policy that reads the certificate chain always gets a full handshake, which alone has one.
    """

    def __init__(self) -> None:
        self._sessions: OrderedDict[tuple[Hashable, TlsPolicy], TlsSession] = OrderedDict()

    def find(self, peer: Hashable, policy: TlsPolicy, now: float) -> TlsSession | None:
        session = self._sessions.get((peer, policy))
        return session if session and now < session.certified_at + MAX_SECONDS else None

    def keep(self, peer: Hashable, policy: TlsPolicy, session: TlsSession) -> None:
        if not policy.verify_peer:
            self._sessions[peer, policy] = session
            self._sessions.move_to_end((peer, policy))
            if len(self._sessions) > MAX_SESSIONS:
                self._sessions.popitem(last=False)
