"""The parts of a running node that the ways in may use."""

from dataclasses import dataclass, field

import trio

from waybill_engine.archive import Archive
from waybill_engine.directory import Directory
from waybill_engine.feedback.desk import Desk
from waybill_engine.intake.acceptance import Intake
from waybill_engine.intake.screening import Screen
from waybill_engine.lease import Lease
from waybill_engine.proof.notary import Notary
from waybill_engine.routing.resolver import Resolver
from waybill_engine.settings import Settings
from waybill_engine.tails import Tails
from waybill_storage.changes import Changes
from waybill_storage.database import Database
from waybill_storage.keyring import Keyring
from waybill_storage.ledger import Ledger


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
