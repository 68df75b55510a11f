"""The one intake. A draft is accepted when its entry is committed, and not before."""

from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID

import trio

from waybill_engine.directory import Caller, Directory
from waybill_engine.intake.draft import Draft, Recipient
from waybill_engine.intake.packing import Cleared, pack
from waybill_engine.refusal import Refusal, quoted
from waybill_storage import messages, suppressions
from waybill_storage.database import Database, StorageError, Unavailable
from waybill_storage.entries import REPEATED, Entry
from waybill_storage.keyring import Keyring
from waybill_storage.ledger import Ledger, Refusals, Ticket

COMMIT_SECONDS = 15
LEDGER_BACKLOG = 128 << 20
SIGNING_THREADS = 4


class Copy(NamedTuple):
    """A recipient has a message, or else a reason why the address is suppressed."""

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
    def __init__(
        self, database: Database, keyring: Keyring, ledger: Ledger, directory: Directory
    ) -> None:
        self._database = database
        self._keyring = keyring
        self._ledger = ledger
        self._directory = directory
        self._threads = trio.CapacityLimiter(SIGNING_THREADS)

    async def accept_one(self, caller: Caller, draft: Draft) -> Accepted:
        [answer] = await self.accept(caller, [draft])
        if isinstance(answer, Refusal):
            raise answer
        return answer

    async def accept(
        self, caller: Caller, drafts: Sequence[Draft | Refusal]
    ) -> list[Accepted | Refusal]:
        """Answer for each draft. One that is refused takes no other with it."""
        backlog = self._ledger.statistics()
        if backlog.stalled or backlog.waiting_bytes > LEDGER_BACKLOG:
            raise Unavailable("the ledger is not keeping up")
        checked = [await self._clear(caller, draft) for draft in drafts]
        cleared = [item for item in checked if isinstance(item, Cleared)]
        # Signing is the largest cost of a message, and it lets go of the interpreter lock.
        entries = await trio.to_thread.run_sync(
            lambda: [pack(self._keyring, caller, item) for item in cleared], limiter=self._threads
        )
        answers = iter(await self._commit(caller, [item.draft for item in cleared], entries))
        return [item if isinstance(item, Refusal) else next(answers) for item in checked]

    async def _clear(self, caller: Caller, draft: Draft | Refusal) -> Cleared | Refusal:
        if isinstance(draft, Refusal):
            return draft
        name = draft.sender.domain
        domain = await self._directory.sending_domain(caller.account, name)
        if domain is None:
            problem = f"{name} is not a verified domain of this account"
            return Refusal("domain_not_verified", problem, field="from")
        if not await self._directory.has_stream(caller.account, draft.stream):
            problem = f"this account has no stream {quoted(draft.stream)}"
            return Refusal("unknown_stream", problem, field="stream")
        return Cleared(draft, domain)

    async def _commit(
        self, caller: Caller, drafts: list[Draft], entries: list[Entry]
    ) -> list[Accepted | Refusal]:
        tickets = [self._ledger.submit(entry) for entry in entries]
        with trio.move_on_after(COMMIT_SECONDS) as patience:
            refusals = [await _refusals(ticket) for ticket in tickets]
        if patience.cancelled_caught:
            raise Unavailable("the commit is taking too long")
        answers: list[Accepted | Refusal] = []
        for draft, entry, refused in zip(drafts, entries, refusals, strict=True):
            if refused is None:
                answers.append(Refusal("internal", "The database refused to store this message."))
            elif refused.get(entry.messages[0].id) == REPEATED:
                answers.append(await self._repeat(caller, draft))
            else:
                answers.append(_first_time(draft, entry, refused))
        return answers

    async def _repeat(self, caller: Caller, draft: Draft) -> Accepted | Refusal:
        assert draft.idempotency is not None
        account = caller.account.number
        earlier = await messages.earlier_send(self._database, account, draft.idempotency.key)
        if (
            not earlier
            or not earlier.stored
            or earlier.fingerprint != draft.idempotency.fingerprint
        ):
            problem = "it was already used for a send with other content"
            return Refusal("conflict", problem, field="idempotencyKey")
        copies = []
        for recipient, id in zip(draft.recipients, earlier.messages, strict=True):
            if id in earlier.stored:
                copies.append(Copy(recipient, id))
            else:
                key = recipient.address.key
                reason = await suppressions.reason_for(self._database, account, key, draft.stream)
                copies.append(Copy(recipient, None, reason or "manual"))
        return Accepted(draft, earlier.group_id, copies, duplicate=True)


async def _refusals(ticket: Ticket) -> Refusals | None:
    try:
        return await ticket.committed()
    except StorageError:
        return None


def _first_time(draft: Draft, entry: Entry, refused: Refusals) -> Accepted | Refusal:
    copies = [
        Copy(recipient, None, refused[row.id]) if row.id in refused else Copy(recipient, row.id)
        for recipient, row in zip(draft.recipients, entry.messages, strict=True)
    ]
    if any(copy.id for copy in copies):
        return Accepted(draft, entry.groups[0].id, copies)
    address, reason = str(copies[0].recipient.address), copies[0].suppression
    return Refusal(
        "suppressed", f"{address} is suppressed ({reason}).", address=address, reason=reason
    )
