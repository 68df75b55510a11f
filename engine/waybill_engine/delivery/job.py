"""A claimed message, and the services that sessions need to deliver it."""

from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple
from uuid import UUID

from waybill_engine.concurrency.shared_budget import SharedBudget
from waybill_engine.config.settings import Settings
from waybill_engine.failures.classify import Classifier
from waybill_engine.failures.shortcuts import AvoidedShortcuts
from waybill_engine.lease import NodeLease
from waybill_engine.net.tls_sessions import TlsSessions
from waybill_engine.routing.router import Router
from waybill_engine.routing.sources import Sources
from waybill_engine.steady_clock import SteadyClock
from waybill_engine.tls_policy.select import TlsPolicySelector
from waybill_storage.db.database import Database
from waybill_storage.db.keyring import Keyring
from waybill_storage.ids import now
from waybill_storage.ledger.writer import Ledger, Ticket
from waybill_storage.queue.claims import Claimed, Lane
from waybill_storage.queue.warm_ups import RampKey


class Opening(NamedTuple):
    """The `attempted` event of a job, as it was handed to the ledger."""

    change: UUID
    ticket: Ticket


@dataclass(slots=True, eq=False)
class Job:
    lane: Lane
    message: Claimed
    size: int
    first_due: float  # on Trio's clock
    lease: NodeLease
    prefetched: bool
    # It may be written before the job's turn. From then on the job needs an outcome, even if it is
    # given back.
    opening: Opening | None = None
    was_sent_ahead: bool = False  # its envelope has gone behind another message
    ramp_day: tuple[RampKey, date] | None = None  # the cap of a warm-up that it counts against
    was_deferred: bool = False  # by the receiver, and not because of its recipient
    reached_nobody: bool = False  # its domain is dead, which says nothing about the source

    @property
    def expired(self) -> bool:
        return self.message.expires_at is not None and self.message.expires_at <= now()


@dataclass(frozen=True, slots=True)
class DeliveryContext:
    settings: Settings  # as at the start; a reload changes `router`, `sources` and `classifier`
    database: Database
    keyring: Keyring
    ledger: Ledger
    router: Router
    security: TlsPolicySelector
    sources: Sources
    classifier: Classifier
    clock: SteadyClock
    avoided: AvoidedShortcuts = field(default_factory=AvoidedShortcuts)
    tls_sessions: TlsSessions = field(default_factory=TlsSessions)
    # For large messages, which are read only when a server is ready for them.
    memory: SharedBudget = field(default_factory=lambda: SharedBudget(128 << 20, reserve=16 << 20))
    readers: SharedBudget = field(default_factory=lambda: SharedBudget(3, reserve=1))
