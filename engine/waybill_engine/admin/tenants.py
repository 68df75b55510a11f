"""Opening, changing and deleting accounts, for the commands and the operator's API alike."""

import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from msgspec import Struct

from waybill_engine.config.settings import Settings
from waybill_engine.config.units import Duration, Rate
from waybill_engine.errors import ErrorType, Refusal, checked_name, invalid, quoted
from waybill_engine.proof import checkpoint_file
from waybill_engine.routing.sources import DEFAULT
from waybill_storage.accounts import accounts, api_keys, send_limits, status, streams
from waybill_storage.accounts.accounts import Account, Environment, Term
from waybill_storage.accounts.overview import AccountOverview
from waybill_storage.accounts.send_limits import SendLimitChanges, SendLimits
from waybill_storage.accounts.status import StatusName
from waybill_storage.db.connection import Connection
from waybill_storage.db.database import Database
from waybill_storage.ids import parse_id, show_time
from waybill_storage.ledger import erasure, events
from waybill_storage.ledger.chain import Detail, new_event
from waybill_storage.queue import holds

FOREVER = "forever"

_SHOWN_AS = {"pool": "pool", "retain_bodies": "retainBodies", "retain_records": "retainRecords"}


@dataclass(slots=True)
class AccountChange:
    """What is not named stays as it is."""

    limits: dict[str | None, SendLimitChanges] = field(default_factory=dict)  # None: the account's
    terms: dict[Term, str | float | None] = field(default_factory=dict)
    status: Literal["active", "suspended"] | None = None


class LimitsView(Struct):
    rate: str | None
    daily: int | None


class AccountLimitsView(LimitsView):
    streams: dict[str, LimitsView]


class RetentionView(Struct):
    bodies: str | None
    records: str | None


class TenantView(Struct, rename="camel"):
    id: str
    name: str
    environment: Environment
    status: StatusName
    held_streams: list[str]
    limits: AccountLimitsView
    pool: str | None
    retention: RetentionView
    created_at: str


def view(found: AccountOverview) -> TenantView:
    account, limits = found.account, found.limits
    by_stream = {slug: LimitsView(*shown_limits(own)) for slug, own in found.stream_limits.items()}
    return TenantView(
        id=account.ref.id,
        name=account.name,
        environment=account.environment,
        status=found.status,
        held_streams=found.held_streams,
        limits=AccountLimitsView(*shown_limits(limits), by_stream),
        pool=account.pool,
        retention=RetentionView(*map(show_retention, found.retention)),
        created_at=show_time(account.created_at),
    )


def shown_limits(limits: SendLimits) -> tuple[str | None, int | None]:
    return str(Rate(*limits.rate)) if limits.rate else None, limits.daily


async def open_account(
    transaction: Connection, name: str, environment: Environment
) -> tuple[Account, str]:
    """Create an account and its first key, which has every scope."""
    name = checked_name(name, "name")
    if name.lower() in (accounts.POSTMASTER, accounts.OPERATORS):
        raise invalid("name", f"{name} is kept for an account of Waybill's own")
    if parse_id("acc", name):
        raise invalid("name", "cannot have the form of an account's id")
    account = await accounts.create(transaction, name, environment)
    if account is None:
        problem = f"there is already an account named {quoted(name)}"
        raise Refusal(ErrorType.CONFLICT, problem, field="name")
    _, token = await api_keys.create(transaction, account, "default", api_keys.SCOPES)
    return account, token


async def operators_account(database: Database) -> Account:
    """Return the account that has the operators' webhook endpoints."""
    while (account := await accounts.find(database, accounts.OPERATORS)) is None:
        async with database.transaction() as transaction:
            await accounts.create(transaction, accounts.OPERATORS, "test")
    return account


async def change(database: Database, account: Account, wanted: AccountChange) -> bool:
    """Apply a change, and record each part that is new. Return whether any is."""
    slugs = {stream.slug for stream in await streams.every(database, account.number)}
    for slug in wanted.limits:
        if slug is not None and slug not in slugs:
            raise Refusal(ErrorType.UNKNOWN_STREAM, f"this account has no stream {quoted(slug)}")
    audit = []
    async with database.transaction() as transaction:
        terms: Detail = {}
        for term, value in wanted.terms.items():
            if await accounts.set_terms(transaction, account.number, term, value):
                terms[_SHOWN_AS[term]] = (
                    show_retention(value) if isinstance(value, float) else value
                )
        if terms:
            audit.append(new_event(account.ref, "account.updated", terms))
        for stream, limits in wanted.limits.items():
            if detail := await send_limits.change(transaction, account.ref, limits, stream):
                audit.append(new_event(account.ref, "account.limited", detail))
        await events.append(transaction, audit)
    if wanted.status == "suspended":
        return await status.suspend(database, account.ref) or bool(audit)
    if wanted.status == "active":  # a paid invoice must not also release a bouncing newsletter
        suspended = (await status.of(database, account.number)).status == "suspended"
        reason: holds.Reason = "suspended" if suspended else "guard"
        return bool(await status.resume(database, account.ref, [reason]) or audit)
    return bool(audit)


async def delete(database: Database, data_directory: Path, account: Account) -> None:
    await erasure.empty_account(database, account.number)
    checkpoint_file.file_of(data_directory, account.ref.id).unlink(missing_ok=True)
    await erasure.remove_account(database, account.number)  # last, so that a rerun can finish


# Each of these reads one value of a change. None, or "none", removes the account's own.


def parse_rate(field: str, text: str | None) -> tuple[int, float] | None:
    if text is None or _is_none(text):
        return None
    try:
        rate = Rate.parse(text)
    except ValueError as error:
        raise invalid(field, f'{error}; "none" removes the limit') from None
    return rate.count, float(rate.seconds)


def parse_retention(field: str, text: str | None) -> float | None:
    if text is None or _is_none(text):
        return None
    if re.search(r"\d\s*m(?![a-z])", text.lower()):  # the wrong guess would delete mail
        raise invalid(field, '"m" could be minutes or months; write "6min" or "180d"')
    try:
        seconds = math.inf if text.strip().lower() == FOREVER else float(Duration.parse(text))
    except ValueError as error:
        raise invalid(field, f'{error}; "{FOREVER}" and "none" also work') from None
    if seconds < 1:
        raise invalid(field, "must be at least 1s")
    return seconds


def parse_pool(field: str, text: str | None, settings: Settings) -> str | None:
    known = dict.fromkeys([*settings.pools, DEFAULT])
    if text is not None and (name := text.strip().lower()) in known:
        return name
    if text is None or _is_none(text):
        return None
    raise invalid(field, f"{quoted(text)} is not one of the pools: {', '.join(known)}")


def show_retention(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    return FOREVER if seconds == math.inf else re.sub("m$", "min", Duration(seconds).spelled())


def _is_none(text: str) -> bool:
    return text.strip().lower() == "none"
