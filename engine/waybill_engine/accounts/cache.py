"""A cache of keys, domains and streams, so that accepting a message needs no query for them."""

from collections.abc import Awaitable, Callable, Hashable
from functools import partial
from typing import Generic, NamedTuple, TypeVar
from uuid import UUID

import trio
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

from waybill_engine.accounts.key_filter import KeyFilter
from waybill_engine.mail import dkim
from waybill_engine.mail.dkim import Signer
from waybill_storage.accounts import api_keys, domains, streams, templates
from waybill_storage.accounts.accounts import Account
from waybill_storage.accounts.api_keys import AccessKeyId, Key
from waybill_storage.accounts.streams import Stream
from waybill_storage.accounts.templates import Template
from waybill_storage.db.database import Database
from waybill_storage.db.keyring import Keyring
from waybill_storage.db.notifications import Notifications
from waybill_storage.ledger.chain import AccountRef
from waybill_storage.messages.ties import UNTIED, Ties
from waybill_storage.operators import operators
from waybill_storage.operators.operators import Operator

T = TypeVar("T")

FRESH_SECONDS = 60  # also the precision of a key's last-used time
MAX_ENTRIES = 50_000


class Caller(NamedTuple):
    account: Account
    account_ref: AccountRef
    key: Key | None  # None if an operator acts for the account

    @property
    def ties(self) -> Ties:
        return self.key.ties if self.key else UNTIED


class SendingDomain(NamedTuple):
    id: UUID | None
    signer: Signer


class _Cached(NamedTuple, Generic[T]):
    value: T
    account: int | None
    changes: int  # the count when its look-up began
    fresh_until: float


class _Cache(Generic[T]):
    """A cache that keeps no misses, so a new key or stream works at once on every node.

    A change drops only its own account's entries, so that no tenant can empty it for the others.
    """

    def __init__(self, notifications: Notifications) -> None:
        self._notifications = notifications
        self._entries: dict[Hashable, _Cached[T]] = {}
        self._changes = 0
        self._last_change: dict[int | None, int] = {}
        notifications.subscribe("directory", lambda text: self.forget(int(text) if text else None))

    def forget(self, account: int | None) -> None:
        """Drop one account's entries, or with None all."""
        self._changes += 1
        if account is None:
            self._entries, self._last_change = {}, {}
        else:
            self._last_change[account] = self._changes

    async def get(
        self,
        name: Hashable,
        load: Callable[[], Awaitable[T | None]],
        account_of: Callable[[T], int | None],
    ) -> T | None:
        entries, changes, now = self._entries, self._changes, trio.current_time()
        entry = entries.get(name)
        if (
            entry
            and entry.fresh_until > now
            and entry.changes >= self._last_change.get(entry.account, 0)
        ):
            return entry.value
        value = await load()
        # If all was dropped meanwhile, this goes into a table that nobody reads.
        if value is not None and self._notifications.connected:
            if len(entries) >= MAX_ENTRIES:
                entries.clear()
            entries[name] = _Cached(value, account_of(value), changes, now + FRESH_SECONDS)
        return value


def _account_of(owner: Caller | Operator) -> int | None:
    return owner.account.number if isinstance(owner, Caller) else None


class AccountCache:
    """Looks up what a request may do, from memory where possible.

    Any task may call it. There is no lock, so tasks that miss together each make the query, and a
    cancelled look-up stores nothing. A notification of a change drops what it affects. Nothing is
    stored while the notification connection is down, because a change could be missed.
    """

    def __init__(self, database: Database, keyring: Keyring, notifications: Notifications) -> None:
        self._database = database.reserve(2)
        self._key_filter = KeyFilter(self._database)
        self._keyring = keyring
        self._callers = _Cache[Caller | Operator](notifications)
        self._domains = _Cache[SendingDomain](notifications)
        self._streams = _Cache[Stream](notifications)
        self._templates = _Cache[Template](notifications)
        self._test_key: RSAPrivateKey | None = None
        self._making_test_key = trio.Lock()

    def forget(self, account: int | None) -> None:
        """Make a change that this node made count at once, ahead of its notification."""
        for cache in (self._callers, self._domains, self._streams, self._templates):
            cache.forget(account)

    async def authenticate(self, token: str) -> Caller | Operator | None:
        async def load() -> Caller | Operator | None:
            if not await self._key_filter.exists(token):
                return None
            if token.startswith(operators.PREFIX):
                return await operators.use(self._database, token)
            found = await api_keys.use(self._database, token)
            return Caller(found[0], found[0].ref, found[1]) if found else None

        # An access key id is public, so as a plain string it must open nothing.
        is_ours = token.startswith("wb_") or isinstance(token, AccessKeyId)
        owner = await self._callers.get(token, load, _account_of) if is_ours else None
        return None if isinstance(owner, Caller) and owner.key and owner.key.expired else owner

    async def stream(self, account: Account, slug: str) -> Stream | None:
        load = partial(streams.find, self._database, account.number, slug)
        return await self._streams.get((account.number, slug), load, lambda _: account.number)

    async def template(self, account: Account, name: str) -> Template | None:
        load = partial(templates.find, self._database, account.number, name)
        return await self._templates.get((account.number, name), load, lambda _: account.number)

    async def sending_domain(self, account: Account, name: str) -> SendingDomain | None:
        """Return the domain and its signer, or None if this account may not send from it."""

        async def load() -> SendingDomain | None:
            domain = await domains.by_name(self._database, account.number, name)
            if domain and domain.status == "disabled":
                return None
            if domain and (domain.status == "verified" or account.environment == "test"):
                key = dkim.load_key(self._keyring.open(b"dkim", domain.id, domain.key.sealed_key))
                return SendingDomain(domain.id, Signer(name, domain.key.selector, key))
            if account.environment == "test":  # test mail is signed too, to cost the same work
                return SendingDomain(
                    None, Signer(name, "waybill-test", await self._key_for_tests())
                )
            return None

        return await self._domains.get((account.number, name), load, lambda _: account.number)

    async def _key_for_tests(self) -> RSAPrivateKey:
        """Made on first use, because that takes a tenth of a second and many nodes need none."""
        async with self._making_test_key:
            if self._test_key is None:
                self._test_key = await trio.to_thread.run_sync(dkim.new_key)
            return self._test_key
