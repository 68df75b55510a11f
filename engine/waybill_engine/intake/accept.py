"""Accepting drafts into the queue. A draft counts as accepted only once it is committed."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple, TypeVar
from uuid import UUID

import trio

from waybill_engine import metrics
from waybill_engine.accounts.cache import AccountCache, Caller
from waybill_engine.concurrency.fair_share import Share
from waybill_engine.concurrency.memory_budget import MemoryShares
from waybill_engine.concurrency.workers import in_thread, in_turns, share_of
from waybill_engine.config.settings import Settings
from waybill_engine.errors import ErrorType, Refusal, invalid, quoted
from waybill_engine.intake import expiry
from waybill_engine.intake.compose import AuthorizedDraft, encrypt, render
from waybill_engine.intake.draft import QUICK_BYTES, Draft, Recipient
from waybill_engine.intake.operator_headers import OperatorHeaders
from waybill_engine.intake.signing import SigningThreads
from waybill_engine.mail.verp import MessageRef
from waybill_engine.routing.sources import Pool, Sources
from waybill_engine.routing.unsigned_fields import UnsignedFields
from waybill_engine.templates.store import TemplateStore
from waybill_storage.accounts import send_limits, streams, suppressions
from waybill_storage.db.database import Database
from waybill_storage.db.errors import StorageError, Unavailable
from waybill_storage.db.keyring import Keyring
from waybill_storage.ids import now, show_time
from waybill_storage.ledger.entries import REPEATED, Entry
from waybill_storage.ledger.writer import Ledger, Refusals, Ticket
from waybill_storage.messages import messages

T = TypeVar("T")

COMMIT_SECONDS = 15
LEDGER_BACKLOG = 128 << 20
DRAFTING_BUDGET = 48 << 20  # counted as the requests arrived
PERSONALISING_BUDGET = 96 << 20
COMPOSING_BUDGET = 96 << 20
COMPOSING_COPIES = 3  # a body exists rendered, compressed and encrypted
PORTION_BYTES = 2 << 20
BULK_BYTES = 512 << 10  # a larger send is bulk work, whatever its stream


class Copy(NamedTuple):
    """One recipient's result: a message id, or the reason why the address is suppressed."""

    recipient: Recipient
    id: UUID | None
    suppression: str | None = None


class Accepted(NamedTuple):
    draft: Draft
    group_id: UUID
    copies: list[Copy]
    duplicate: bool = False

    @property
    def id(self) -> UUID:
        return next(copy.id for copy in self.copies if copy.id)


class Intake:
    """Authorises, signs and stores drafts, from HTTP and SMTP alike.

    Request tasks call it concurrently, and share its memory and threads by account. It assumes
    that the caller is authenticated and that the ledger is running. Cancellation or `Unavailable`
    does not take back an entry that was already submitted to the ledger. Such a message may still
    be committed and sent, so a safe retry needs an idempotency key.
    """

    def __init__(
        self,
        database: Database,
        keyring: Keyring,
        ledger: Ledger,
        account_cache: AccountCache,
        settings: Settings,
    ) -> None:
        self._database = database
        self._keyring = keyring
        self._ledger = ledger
        self._account_cache = account_cache
        self._operator_headers = OperatorHeaders.of(settings)
        self._signing = SigningThreads()
        self._drafting = MemoryShares(DRAFTING_BUDGET)
        self._composing = MemoryShares(COMPOSING_BUDGET)
        self._personalising = MemoryShares(PERSONALISING_BUDGET)
        self.templates = TemplateStore(database, account_cache)
        self.reconfigure(settings)

    def reconfigure(self, settings: Settings) -> None:
        self._sources = Sources(settings)
        self._unsigned_fields = UnsignedFields(settings)

    def drafting(self, share: Share, size: int) -> AbstractAsyncContextManager[None]:
        """Wait for room to decode a request of `size` bytes. Hold it until `accept` returns."""
        return self._drafting.holding(share, size)

    def personalising(self, share: Share, size: int) -> AbstractAsyncContextManager[None]:
        """Wait for room to keep rendered templates. Take it after `drafting`, never before."""
        return self._personalising.holding(share, size)

    def unsubscribe_link(self, reference: MessageRef) -> str | None:
        return self._operator_headers.link(self._keyring, reference)

    async def accept_one(self, caller: Caller, draft: Draft) -> Accepted:
        [answer] = await self.accept(caller, [draft])
        if isinstance(answer, Refusal):
            raise answer
        return answer

    async def accept(
        self, caller: Caller, drafts: Sequence[Draft | Refusal]
    ) -> list[Accepted | Refusal]:
        """Return a result for each draft, in order. Refusing one does not affect the others."""
        self._require_open(caller)
        checked = [await self._authorize(caller, draft) for draft in drafts]
        return await self._store(caller, checked)

    async def check(self, caller: Caller, draft: Draft) -> AuthorizedDraft:
        """Raise the refusal that a draft would get, apart from limits and suppressions."""
        if isinstance(checked := await self._authorize(caller, draft), Refusal):
            raise checked
        return checked

    async def accept_whole(self, caller: Caller, drafts: Sequence[Draft]) -> list[Accepted]:
        """Accept every draft or none, for clients that expect no result for each recipient.

        So a suppressed recipient gets a message too, whose record says that it was rejected.
        """
        self._require_open(caller)
        checked = [await self.check(caller, draft) for draft in drafts]
        # A request that is repeated was charged when it first came, even if only a part was stored.
        if (prepaid := len(drafts) > 1) and not await self._is_same_again(caller, drafts[0]):
            counts: Counter[str] = Counter()
            for draft in drafts:
                counts[draft.stream] += len(draft.recipients)
            limit = await send_limits.spend(self._database, caller.account.number, counts)
            if refusal := _over_limit(limit or ""):
                raise refusal
        whole = [each._replace(prepaid=prepaid, keeps_suppressed=True) for each in checked]
        answers = await self._store(caller, [*whole])
        if refusal := next((each for each in answers if isinstance(each, Refusal)), None):
            raise refusal
        return [each for each in answers if isinstance(each, Accepted)]

    async def _is_same_again(self, caller: Caller, first: Draft) -> bool:
        """Refuse a used key before anything is stored. The fingerprint is the whole request's."""
        if not (given := first.idempotency):
            return False
        earlier = await messages.earlier_send(
            self._database, caller.account.number, given.stored_key
        )
        if earlier and earlier.fingerprint != given.fingerprint:
            raise _key_conflict()
        return earlier is not None

    def _require_open(self, caller: Caller) -> None:
        if caller.account.suspended:
            raise Refusal(ErrorType.FORBIDDEN, "This account is suspended, so it cannot send.")
        backlog = self._ledger.statistics()
        if backlog.stalled or backlog.waiting_bytes > LEDGER_BACKLOG:
            raise Unavailable("the ledger is not keeping up")

    async def forward(self, caller: Caller, draft: Draft) -> Accepted | Refusal:
        """Queue mail that somebody else wrote. It is not signed for its From domain."""
        pool = self._sources.pool_for(caller.account, draft.stream)
        return (await self._store(caller, [AuthorizedDraft(draft, None, pool)]))[0]

    async def _store(
        self, caller: Caller, checked: list[AuthorizedDraft | Refusal]
    ) -> list[Accepted | Refusal]:
        answers: list[Accepted | Refusal] = []
        authorized = [item for item in checked if isinstance(item, AuthorizedDraft)]
        share = share_of(caller.account.number, bulk=_is_bulk(authorized))
        for portion in _portions(authorized):
            size = sum(item.draft.size for item in portion)
            async with self._composing.holding(share, COMPOSING_COPIES * size):
                entries = await self._compose(caller, share, portion)
                answers += await self._commit(caller, [item.draft for item in portion], entries)
                del entries  # before their room is given back
        uses = (each.draft.template for each in answers if isinstance(each, Accepted))
        for template in {use.template for use in uses if use}:
            with suppress(StorageError):  # the mail is accepted, and its sender must hear so
                await self.templates.note_use(caller.account, template)
        remaining = iter(answers)
        return [item if isinstance(item, Refusal) else next(remaining) for item in checked]

    async def _compose(
        self, caller: Caller, share: Share, portion: list[AuthorizedDraft]
    ) -> list[Entry]:
        """Render, sign and encrypt the drafts.

        For small drafts only RSA runs in a thread, because Python code there would compete with the
        event loop for the interpreter lock.
        """
        keyring = self._keyring
        run = in_turns if all(item.draft.size <= QUICK_BYTES for item in portion) else _in_a_thread
        unsigned = await run(share, (render(keyring, caller, item) for item in portion))
        copies = [copy for message in unsigned for copy in message.copies]
        signatures = iter(await self._signing.sign(share, copies))
        signed = [(each, list(islice(signatures, len(each.copies)))) for each in unsigned]
        return await run(share, (encrypt(keyring, caller, *each) for each in signed))

    async def _authorize(self, caller: Caller, draft: Draft | Refusal) -> AuthorizedDraft | Refusal:
        if isinstance(draft, Refusal):
            return draft
        name, ties = draft.sender.domain, caller.ties
        if not ties.has_domain(name):
            problem = f"this key may send only from {', '.join(ties.domains or ())}"
            return Refusal(ErrorType.FORBIDDEN, problem, field="from")
        if not ties.has_stream(draft.stream):
            problem = f"this key may send only in {', '.join(ties.streams or ())}; name the stream"
            return Refusal(ErrorType.FORBIDDEN, problem, field="stream")
        domain = await self._account_cache.sending_domain(caller.account, name)
        if domain is None:
            problem = f"{name} is not a verified domain of this account, or is disabled"
            return Refusal(ErrorType.DOMAIN_NOT_VERIFIED, problem, field="from")
        if not (stream := await self._account_cache.stream(caller.account, draft.stream)):
            problem = f"this account has no stream {quoted(draft.stream)}"
            return Refusal(ErrorType.UNKNOWN_STREAM, problem, field="stream")
        if (
            draft.expires_at
            and draft.expires_at <= now()
            and not await self._is_repeat(caller, draft)
        ):
            return invalid("expiresAt", f"{show_time(draft.expires_at)} has already passed")
        if stream.max_age:
            latest = expiry.after(stream.max_age, draft.scheduled_at)
            draft = replace(draft, expires_at=min(latest, draft.expires_at or latest))
        if draft.submitter and not (
            ties.has_domain(draft.submitter.domain)
            and await self._account_cache.sending_domain(caller.account, draft.submitter.domain)
        ):
            draft = draft.without_sender_field()  # we would be signing another's name
        live = caller.account.environment == "live"
        pool = self._sources.pool_for(caller.account, draft.stream) if live else Pool()
        return AuthorizedDraft(draft, domain, pool, self._operator_headers, self._unsigned_fields)

    async def _is_repeat(self, caller: Caller, draft: Draft) -> bool:
        key = draft.idempotency and draft.idempotency.stored_key
        return bool(key and await messages.earlier_send(self._database, caller.account.number, key))

    async def _commit(
        self, caller: Caller, drafts: list[Draft], entries: list[Entry]
    ) -> list[Accepted | Refusal]:
        tickets = [self._ledger.submit(entry) for entry in entries]
        deadline = trio.current_time() + COMMIT_SECONDS
        while not tickets[-1].done:  # entries are committed in order
            if self._ledger.statistics().stalled or trio.current_time() > deadline:
                raise Unavailable("the commit is taking too long")
            with trio.move_on_after(0.5):
                await tickets[-1].wait()
        refusals = [await _refusals(ticket) for ticket in tickets]
        answers: list[Accepted | Refusal] = []
        for draft, entry, refused in zip(drafts, entries, refusals, strict=True):
            if refused is None:
                answers.append(
                    Refusal(ErrorType.INTERNAL, "The database refused to store this message.")
                )
            elif refused.get(entry.messages[0].id) == REPEATED:
                answers.append(await self._repeat(caller, draft))
            elif refusal := _over_limit(refused.get(entry.messages[0].id, "")):
                answers.append(refusal)
            else:
                answers.append(_result_of_new_send(draft, entry, refused))
        return answers

    async def _repeat(self, caller: Caller, draft: Draft) -> Accepted | Refusal:
        """Return the earlier result for a draft whose idempotency key was already used."""
        assert draft.idempotency is not None
        account = caller.account.number
        earlier = await messages.earlier_send(self._database, account, draft.idempotency.stored_key)
        if (
            not earlier
            or not earlier.stored
            or earlier.fingerprint != draft.idempotency.fingerprint
        ):
            return _key_conflict()
        copies = []
        for recipient, id in zip(draft.recipients, earlier.messages, strict=True):
            if id in earlier.stored:
                copies.append(Copy(recipient, id))
            else:
                key = recipient.address.key
                reason = await suppressions.reason_for(self._database, account, key, draft.stream)
                copies.append(Copy(recipient, None, reason or "manual"))
        return Accepted(draft, earlier.group_id, copies, duplicate=True)


def _key_conflict() -> Refusal:
    problem = "it was already used for a send with other content"
    return Refusal(ErrorType.CONFLICT, problem, field="idempotencyKey")


def _is_bulk(authorized: list[AuthorizedDraft]) -> bool:
    """Only one modest transactional send is urgent. It passes its own account's batches."""
    return len(authorized) > 1 or any(
        draft.stream != streams.DEFAULT or draft.size > BULK_BYTES for draft, *_ in authorized
    )


async def _in_a_thread(share: Share, work: Iterable[T]) -> list[T]:
    return await in_thread(share, lambda: list(work))


def _portions(authorized: list[AuthorizedDraft]) -> Iterator[list[AuthorizedDraft]]:
    start = size = 0
    for end, item in enumerate(authorized, 1):
        size += item.draft.size
        if size >= PORTION_BYTES or end == len(authorized):
            yield authorized[start:end]
            start, size = end, 0


async def _refusals(ticket: Ticket) -> Refusals | None:
    try:
        return await ticket.committed()
    except StorageError:
        return None


def _over_limit(reason: str) -> Refusal | None:
    type, _, rest = reason.partition(" ")
    limit = {"rate_limited": "rate limit", "daily_limit_reached": "daily limit"}.get(type)
    if limit is None:
        return None
    seconds, whose = rest.split()
    wait = f"{seconds} s" if int(seconds) < 7200 else f"{math.ceil(int(seconds) / 3600)} hours"
    problem = f"This would pass the {whose}'s {limit}. Try again in {wait}."
    return Refusal(ErrorType(type), problem, retryAfterSeconds=int(seconds))


def _result_of_new_send(draft: Draft, entry: Entry, refused: Refusals) -> Accepted | Refusal:
    copies = [
        Copy(recipient, None, refused[row.id]) if row.id in refused else Copy(recipient, row.id)
        for recipient, row in zip(draft.recipients, entry.messages, strict=True)
    ]
    if stored := sum(copy.id is not None for copy in copies):
        metrics.ACCEPTED.inc(stored)
        return Accepted(draft, entry.groups[0].id, copies)
    address, reason = str(copies[0].recipient.address), copies[0].suppression
    return Refusal(
        ErrorType.SUPPRESSED, f"{address} is suppressed ({reason}).", address=address, reason=reason
    )
