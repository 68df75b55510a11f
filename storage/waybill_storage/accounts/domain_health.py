"""Storing the results of domains' DNS checks, and taking turns to make them."""

from typing import NamedTuple

import msgspec

from waybill_storage.accounts import domains
from waybill_storage.accounts.domains import Domain
from waybill_storage.accounts.health_document import DomainHealth
from waybill_storage.db.connection import Statements
from waybill_storage.ledger import events
from waybill_storage.ledger.chain import AccountRef, Detail

# A domain that has failed is still watched, so that it recovers by itself.
_MONITORED = "(status = 'verified' or status = 'failed' and degraded)"
CLOSER_WATCH = 12  # a domain in its grace period is checked this many times as often


class DomainVerdict(NamedTuple):
    verified: bool | None  # None leaves it as it is
    envelope_domain: str | None
    health: DomainHealth
    events: dict[str, Detail]


async def store(
    database: Statements, account_ref: AccountRef, domain: Domain, verdict: DomainVerdict
) -> None:
    """Store a check, unless the domain has changed, or been checked, since it was read."""
    audit = [
        event
        for type, detail in verdict.events.items()
        for event in domains.event(account_ref, type, domain, detail)
    ]
    await events.record(
        database,
        audit,
        """
        update domains
        set status = case when status = 'disabled' or $5::boolean is null then status
                          when $5 then 'verified' else 'failed' end,
            verified_at = case when $5 then coalesce(verified_at, now())
                               when $5 is null then verified_at end,
            checked_at = case when $5 is null then checked_at else now() end,
            monitored_at = now(), envelope_domain = $6, health = $7, degraded = $8
        where account = $1 and id = $2 and selector = $3 and return_path = $9
          and health is not distinct from $4
        """,
        domain.account,
        domain.id,
        domain.key.selector,
        domain.stored_health,
        verdict.verified,
        verdict.envelope_domain,
        msgspec.json.encode(verdict.health).decode(),
        bool(verdict.health.lost),
        domain.return_path,
    )


async def store_first(database: Statements, domain: Domain, health: DomainHealth) -> None:
    sql = "update domains set health = $3 where account = $1 and id = $2 and health is null"
    await database.fetch(sql, domain.account, domain.id, msgspec.json.encode(health).decode())


async def claim_due(database: Statements, check_every: float) -> Domain | None:
    """Return the domain that has waited longest for its check, and start its wait again."""
    rows = await database.fetch(
        f"""
        update domains set monitored_at = now() where (account, id) = (
            select account, id from (
                (select account, id, monitored_at from domains
                 where {_MONITORED} and monitored_at < now() - make_interval(secs => $1)
                 order by monitored_at limit 1)
                union all
                (select account, id, monitored_at from domains
                 where status = 'verified' and degraded
                   and monitored_at < now() - make_interval(secs => $1 / {CLOSER_WATCH})
                 order by monitored_at limit 1)
                union all  -- what a jump of the clock has left in the future
                (select account, id, monitored_at from domains
                 where {_MONITORED} and monitored_at > now() + interval '1 minute' limit 1)
            ) due order by monitored_at limit 1
        ) and monitored_at not between now() - make_interval(secs => $1 / {CLOSER_WATCH})
                                   and now() + interval '1 minute'  -- another node was first
        returning {domains.COLUMNS}
        """,
        check_every,
    )
    return domains.from_row(rows[0]) if rows else None


async def count_monitored(database: Statements) -> int:
    """Count the checks that one round needs."""
    count: int = await database.value(
        f"""
        select count(*) + {CLOSER_WATCH} * count(*) filter (where status = 'verified' and degraded)
        from domains where {_MONITORED}
        """
    )
    return count


async def count_degraded(database: Statements) -> int:
    count: int = await database.value(
        "select count(*) from domains where status = 'verified' and degraded"
    )
    return count
