"""The MTA-STS policies that any node has fetched."""

from datetime import datetime
from typing import NamedTuple

from waybill_storage.db.connection import Statements


class CachedPolicy(NamedTuple):
    id: str
    mode: str
    mx: list[str]
    fetched_at: datetime
    expires_at: datetime


async def load(database: Statements, domains: list[str]) -> list[CachedPolicy | None]:
    rows = await database.fetch(
        """
        select domain, id, mode, mx, fetched_at, expires_at from sts_policies
        where domain = any ($1)
        """,
        domains,
    )
    found = {domain: CachedPolicy(*rest) for domain, *rest in rows}
    return [found.get(domain) for domain in domains]


async def save(database: Statements, domain: str, policy: CachedPolicy) -> None:
    """Each save also clears out a few expired policies, which keeps the table small."""
    await database.fetch(
        """
        with cleared as (
            delete from sts_policies where domain = any (array(
                select domain from sts_policies where expires_at < now() and domain <> $1
                limit 10 for update skip locked
            ))
        )
        insert into sts_policies as p (domain, id, mode, mx, fetched_at, expires_at)
        values ($1, $2, $3, $4, $5, $6)
        on conflict (domain) do update
        set id = $2, mode = $3, mx = $4, fetched_at = $5, expires_at = $6
        where p.fetched_at <= $5
        """,
        domain,
        *policy,
    )
