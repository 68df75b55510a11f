"""Replaying bounces in bulk, each at most once."""

from collections import Counter
from dataclasses import dataclass, field
from uuid import UUID

from waybill_engine.accounts.cache import AccountCache, Caller
from waybill_engine.admin.queue_control import selectors
from waybill_engine.errors import ErrorType, Refusal
from waybill_engine.intake.accept import PORTION_BYTES, Accepted, Intake
from waybill_engine.intake.draft import Draft
from waybill_engine.intake.from_stored import draft_from_stored
from waybill_engine.record.loader import WaybillLoader
from waybill_engine.record.waybill import Waybill
from waybill_storage.accounts import accounts, api_keys
from waybill_storage.accounts.accounts import Account
from waybill_storage.db.database import Database
from waybill_storage.ids import show_id, show_optional_time
from waybill_storage.ledger import events
from waybill_storage.ledger.chain import NewEvent, new_event
from waybill_storage.messages import bounces
from waybill_storage.messages.bounces import Bounce

DRAFTS_AT_ONCE = 200

RESULTS = {
    "replayed": "replayed",
    "alreadyReplayed": "skipped as already replayed",
    "bouncedAgain": "skipped as replays that bounced too (see --again)",
    "suppressed": "skipped as suppressed",
    "expired": "skipped as past their expiry",
    "agedOut": "skipped as aged out",
    "keyRevoked": "skipped as sent with a key that is now revoked",
    "domainNotVerified": "skipped as from a domain that is no longer verified",
    "broken": "skipped as having a broken record",
    "refused": "refused by the intake",
}
_RESULT_OF_REFUSAL = {
    ErrorType.SUPPRESSED: "suppressed",
    ErrorType.DOMAIN_NOT_VERIFIED: "domainNotVerified",
}


@dataclass(slots=True)
class BulkReplay:
    """One bulk replay. `results` counts what has happened to the bounces so far."""

    database: Database
    loader: WaybillLoader
    account_cache: AccountCache
    intake: Intake
    wanted: bounces.BounceFilter
    again: bool = False
    dry_run: bool = False
    results: Counter[str] = field(default_factory=Counter)
    _audited: set[int] = field(default_factory=set)

    async def run(self) -> None:
        for account in await accounts.every(self.database):
            if self.wanted.selection.account in (None, account.number):
                await self._replay_account(account)

    @property
    def counts(self) -> dict[str, int]:
        return {result: self.results[result] for result in RESULTS}

    async def _replay_account(self, account: Account) -> None:
        callers: dict[UUID | None, Caller] = {
            key.id: Caller(account, account.ref, key)
            for _, key in await api_keys.page(self.database, account.number)
            if not key.revoked_at  # a revoked key may have leaked, so its mail is not replayed
        }
        callers[None] = Caller(account, account.ref, None)  # for what an operator sent
        pending: list[tuple[UUID | None, Draft]] = []
        size = 0
        async for bounce in bounces.each(self.database, account.number, self.wanted):
            draft = await self._prepare(bounce, callers.get(bounce.key_id))
            if isinstance(draft, str):
                self.results[draft] += 1
            elif self.dry_run:
                self.results["replayed"] += 1
            else:
                pending.append((bounce.key_id, draft))
                size += draft.size
                if len(pending) >= DRAFTS_AT_ONCE or size >= PORTION_BYTES:
                    await self._submit(callers, pending)
                    pending, size = [], 0
        await self._submit(callers, pending)

    async def _prepare(self, bounce: Bounce, caller: Caller | None) -> Draft | str:
        """Return a draft, or the key in `RESULTS` that says why the bounce is skipped."""
        if bounce.replayed:
            return "alreadyReplayed"
        if bounce.is_replay and not self.again:
            return "bouncedAgain"
        if bounce.suppressed:
            return "suppressed"
        if bounce.expired:
            return "expired"
        if caller is None:
            return "keyRevoked"
        draft = await self.loader.load(caller.account_ref, bounce.id, _draft_of) or "agedOut"
        if isinstance(draft, str):
            return draft
        verified = await self.account_cache.sending_domain(caller.account, draft.sender.domain)
        return draft if verified else "domainNotVerified"

    async def _submit(
        self, callers: dict[UUID | None, Caller], pending: list[tuple[UUID | None, Draft]]
    ) -> None:
        for key_id in dict(pending):
            caller = callers[key_id]
            if caller.account.number not in self._audited:
                self._audited.add(caller.account.number)
                await events.append(self.database, [self._event(caller.account)])
            drafts = [draft for id, draft in pending if id == key_id]
            self.results.update(map(_result_of, await self.intake.accept(caller, drafts)))

    def _event(self, account: Account) -> NewEvent:
        selection, categories, since, until = self.wanted
        detail = selectors(selection) | {
            "categories": list(categories),
            "since": show_optional_time(since),
            "until": show_optional_time(until),
        }
        return new_event(account.ref, "queue.replayed", detail)


def _draft_of(waybill: Waybill) -> Draft | str:
    if waybill.problem:
        return "broken"
    if waybill.raw is None:
        return "agedOut"
    # The idempotency key prevents a duplicate even if two replays run at the same time.
    return draft_from_stored(
        waybill, f"waybill-queue-replay:{show_id('msg', waybill.record.message.id)}"
    )


def _result_of(answer: Accepted | Refusal) -> str:
    if isinstance(answer, Refusal):
        return _RESULT_OF_REFUSAL.get(answer.type, "refused")
    return "alreadyReplayed" if answer.duplicate else "replayed"
