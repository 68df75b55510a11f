from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

import pytest
import trio

from waybill_engine.accounts.cache import Caller, SendingDomain
from waybill_engine.intake.compose import AuthorizedDraft, encrypt, render
from waybill_engine.intake.from_json import draft_from_json
from waybill_engine.intake.request import SendRequest
from waybill_engine.mail import dkim
from waybill_engine.record.waybill import check_waybill
from waybill_storage.accounts import accounts, api_keys
from waybill_storage.db.database import Database, open_database
from waybill_storage.db.keyring import Keyring
from waybill_storage.db.migrate import migrate
from waybill_storage.ids import new_id
from waybill_storage.ledger.verify import Position, first_break, head_of
from waybill_storage.ledger.writer import Ledger
from waybill_storage.messages import messages
from waybill_storage.queue import claims, nodes

KEYRING = Keyring({1: b"k" * 32})
DOMAIN = SendingDomain(None, dkim.Signer("example.com", "s", dkim.new_key()))


@dataclass
class Books:
    """A migrated database with one account and a running ledger, and no node around them."""

    database: Database
    ledger: Ledger
    caller: Caller

    @property
    def account_ref(self):
        return self.caller.account_ref

    def entry(self, to="a@example.org", **fields):
        request = SendRequest(sender="s@example.com", to=to, text="text", **fields)
        unsigned = render(KEYRING, self.caller, AuthorizedDraft(draft_from_json(request), DOMAIN))
        return encrypt(KEYRING, self.caller, unsigned, [copy.sign() for copy in unsigned.copies])

    def spoiled_entry(self):
        entry = self.entry()
        return replace(entry, messages=[entry.messages[0]._replace(subject="\0")])

    async def accept(self, **fields):
        await self.ledger.write(entry := self.entry(**fields))
        return entry.messages[0].id

    async def claim(self, lease=60):
        """Claim everything for a new node."""
        await nodes.register(self.database, node := new_id(), "test", lease)
        wanted = dict.fromkeys(await claims.lanes(self.database), 100)
        await claims.claim(self.database, node, 0, wanted)
        return node

    async def waybill(self, id):
        record = await messages.record(self.database, self.account_ref.number, id)
        waybill = check_waybill(record, self.account_ref, KEYRING)
        assert waybill.problem is None
        return waybill

    async def verified_events(self):
        head = (await head_of(self.database, self.account_ref.number)).position
        assert await first_break(self.database, self.account_ref, Position(), head) is None
        return head.seq

    async def story(self, id):
        record = (await self.waybill(id)).record
        return record.message.status, [event.type for event in record.events]


@pytest.fixture
def open_books(database_url):
    @asynccontextmanager
    async def open_books():
        async with open_database(database_url) as database, trio.open_nursery() as nursery:
            await migrate(database)
            async with database.transaction() as transaction:
                account = await accounts.create(transaction, "books", "live")
                _, token = await api_keys.create(transaction, account, "key", api_keys.SCOPES)
            _, key = await api_keys.use(database, token)
            nursery.start_soon((ledger := Ledger(database)).run)
            yield Books(database, ledger, Caller(account, account.ref, key))
            nursery.cancel_scope.cancel()

    return open_books
