"""A claimed message, and what a node lends to the sessions that deliver it."""

from dataclasses import dataclass

from waybill_engine.concurrency.memory_budget import Budget
from waybill_engine.config.settings import Settings
from waybill_engine.lease import Term
from waybill_engine.routing.router import Router
from waybill_engine.routing.sources import Sources
from waybill_engine.tls_policy.select import Security
from waybill_storage.db.database import Database
from waybill_storage.db.keyring import Keyring
from waybill_storage.ledger.writer import Ledger
from waybill_storage.queue.claims import Claimed, Lane


@dataclass(frozen=True, slots=True, eq=False)
class Job:
    lane: Lane
    message: Claimed
    size: int
    first_due: float  # on Trio's clock
    term: Term
    prefetched: bool


@dataclass(frozen=True, slots=True)
class Depot:
    settings: Settings
    database: Database
    keyring: Keyring
    ledger: Ledger
    router: Router
    security: Security
    sources: Sources
    memory: Budget  # for large messages, which are read only when a server is ready for them
