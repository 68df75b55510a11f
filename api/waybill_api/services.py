"""The parts of a running node that the ways in may use."""

from dataclasses import dataclass, field

import trio

from waybill_engine.accounts.cache import Directory
from waybill_engine.config.settings import Settings
from waybill_engine.feedback.handler import Desk
from waybill_engine.intake.accept import Intake
from waybill_engine.intake.rcpt_check import Screen
from waybill_engine.lease import Lease
from waybill_engine.net.resolver import Resolver
from waybill_engine.proof.checkpointer import Notary
from waybill_engine.record.loader import Archive
from waybill_engine.record.tail import Tails
from waybill_storage.db.database import Database
from waybill_storage.db.keyring import Keyring
from waybill_storage.db.notifications import Changes
from waybill_storage.ledger.writer import Ledger


@dataclass(frozen=True, slots=True)
class Services:
    settings: Settings
    database: Database
    keyring: Keyring
    ledger: Ledger
    changes: Changes
    lease: Lease
    resolver: Resolver
    directory: Directory
    intake: Intake
    archive: Archive
    notary: Notary
    desk: Desk
    screen: Screen
    tails: Tails
    draining: trio.Event = field(default_factory=trio.Event)
