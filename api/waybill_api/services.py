"""The parts of a running node that HTTP routes and SMTP handlers may use."""

from dataclasses import dataclass, field

import trio

from waybill_api.clients.key_check import KeyCheck
from waybill_api.readiness import ConnectionProbe
from waybill_engine.accounts.cache import AccountCache
from waybill_engine.admin.erasure import Eraser
from waybill_engine.config.settings import Settings
from waybill_engine.deliverability.checker import DomainChecker
from waybill_engine.feedback.handler import FeedbackHandler
from waybill_engine.intake.accept import Intake
from waybill_engine.intake.rcpt_check import SuppressionCheck
from waybill_engine.lease import LeaseKeeper
from waybill_engine.net.resolver import Resolver
from waybill_engine.proof.checkpointer import Checkpointer
from waybill_engine.record.loader import WaybillLoader
from waybill_engine.record.tail import Tails
from waybill_storage.db.database import Database
from waybill_storage.db.keyring import Keyring
from waybill_storage.db.notifications import Notifications
from waybill_storage.ledger.writer import Ledger


@dataclass(slots=True)
class Services:
    settings: Settings  # a reload replaces it
    database: Database
    keyring: Keyring
    ledger: Ledger
    notifications: Notifications
    lease: LeaseKeeper
    resolver: Resolver
    domain_checker: DomainChecker
    account_cache: AccountCache
    key_check: KeyCheck
    intake: Intake
    loader: WaybillLoader
    checkpointer: Checkpointer
    eraser: Eraser
    feedback: FeedbackHandler
    suppression_check: SuppressionCheck
    tails: Tails
    connection_probe: ConnectionProbe
    draining: trio.Event = field(default_factory=trio.Event)
