"""Noticing a host that mishandles a shortcut through SMTP, and leaving that shortcut alone."""

import re
from collections import OrderedDict
from typing import NamedTuple

from waybill_engine.config.refusals import Category
from waybill_engine.config.settings import Shortcut
from waybill_engine.failures.classify import OPENING, Diagnosis
from waybill_engine.smtp.client import Manner, Result, Stage
from waybill_engine.smtp.client_connection import ClientConnection
from waybill_engine.smtp.replies import Reply

FIRST_SECONDS = 600.0
MAX_SECONDS = 86_400.0
MAX_HOSTS = 10_000

SHORTCUT_OF = {
    Manner.BDAT: Shortcut.CHUNKING,
    Manner.ONE_FLIGHT: Shortcut.CHUNKING,
    Manner.AHEAD: Shortcut.PIPELINE_MESSAGES,
}

_ADDRESS = re.compile(r"\S+@\S+")
_COMPLAINT = re.compile(
    r"\b(?:synchroni[sz]|pipelin|bdat|chunk|protocol (?:error|violation)|sequence)", re.IGNORECASE
)
_ABOUT_A_COMMAND = re.compile(r"^[45]\.5\.|\bcommand\b", re.IGNORECASE)


class Suspicion(NamedTuple):
    """A failure that a shortcut may have caused."""

    host: str
    result: Result
    shortcuts: set[Shortcut]  # to avoid if it is confirmed

    def is_confirmed_by(self, plain: Result) -> bool:
        """Judge by a second try without shortcuts, so that a bad message cannot turn them off."""
        return (
            plain.reply is not None
            and plain.stage not in OPENING
            and plain.code != self.result.code
        )


def suspect(
    connection: ClientConnection, manner: Manner, result: Result, diagnosis: Diagnosis
) -> Suspicion | None:
    """Look at a transaction that has just failed on this connection."""
    used = {Manner.AHEAD} if connection.behind else set()
    if manner in (
        Manner.ONE_FLIGHT,
        Manner.BDAT if result.stage is Stage.MESSAGE else Manner.AHEAD,
    ):
        used.add(manner)
    if result.ours or not used:
        return None
    if result.reply is None:
        if not result.out_of_step:  # connections do break, and what had worked is not to blame
            used -= connection.delivered_by
    elif not _is_doubtful(connection, manner, result.stage, result.reply, diagnosis):
        return None
    return Suspicion(connection.peer.host, result, {SHORTCUT_OF[each] for each in used})


def _is_doubtful(
    connection: ClientConnection, manner: Manner, stage: Stage, reply: Reply, diagnosis: Diagnosis
) -> bool:
    if diagnosis.category is Category.RATE_LIMIT:  # a second try would be seen as evading it
        return False
    text = _ADDRESS.sub("", reply.text)
    if 500 <= reply.code <= 504 or _COMPLAINT.search(text):
        return True
    if reply.code in (421, 521):
        return False
    if manner is Manner.BDAT and not connection.delivered_by:
        # A filter in front of the server may refuse the BDAT that the server offers.
        is_vague = diagnosis.is_a_guess or diagnosis.category is Category.SYSTEM
        return is_vague or bool(_ABOUT_A_COMMAND.search(text))
    # Unless the session went on properly, this may be a stray reply to the message before.
    return manner is Manner.AHEAD and stage is Stage.MAIL and not connection.reusable


class _Avoidance(NamedTuple):
    until: float
    seconds: float


class AvoidedShortcuts:
    """Each shortcut is tried again after a while, which doubles for as long as it keeps failing."""

    def __init__(self) -> None:
        self._avoided: OrderedDict[tuple[str, Shortcut], _Avoidance] = OrderedDict()

    def allows(self, host: str, shortcut: Shortcut, now: float) -> bool:
        known = self._avoided.get((host, shortcut))
        return known is None or known.until <= now

    def failed(self, host: str, shortcut: Shortcut, now: float) -> bool:
        """Return whether this failure begins a time of avoidance."""
        if not self.allows(host, shortcut, now):
            return False
        known = self._avoided.pop((host, shortcut), None)
        seconds = min(2 * known.seconds, MAX_SECONDS) if known else FIRST_SECONDS
        self._avoided[host, shortcut] = _Avoidance(now + seconds, seconds)
        if len(self._avoided) > MAX_HOSTS:
            self._avoided.popitem(last=False)
        return True

    def worked(self, host: str, shortcut: Shortcut, now: float) -> None:
        if self.allows(host, shortcut, now):
            self._avoided.pop((host, shortcut), None)
