"""Nodes' leases, on which their claims depend."""

from uuid import UUID

from waybill_storage.db.database import Database


async def register(database: Database, node: UUID, name: str, lease: float) -> None:
    await database.fetch(
        """
        insert into nodes (id, name, expires_at) values ($1, $2, now() + make_interval(secs => $3))
        """,
        node,
        name,
        lease,
    )


async def renew(database: Database, node: UUID, lease: float) -> bool:
    """Extend a lease. It is too late once another node has declared this one dead."""
    renewed = await database.fetch(
        """
        update nodes set expires_at = now() + make_interval(secs => $2)
        where id = $1 and not dead returning id
        """,
        node,
        lease,
        seconds=max(lease / 3, 1),
    )
    return bool(renewed)


async def resign(database: Database, node: UUID) -> None:
    await database.fetch("update nodes set dead = true where id = $1", node)


async def is_alive(database: Database, node: UUID) -> bool:
    return bool(await database.value("select not dead from nodes where id = $1", node))


async def declare_dead(database: Database) -> list[UUID]:
    """End every lease that has run out, and list all the dead."""
    rows = await database.fetch(
        """
        update nodes set dead = true
        where id in (select id from nodes where dead or expires_at < now() for update skip locked)
        returning id
        """
    )
    return [id for (id,) in rows]


async def forget(database: Database, node: UUID) -> None:
    """Delete a dead node once it has no claims. Also delete ledger writers that are long gone."""
    await database.fetch(
        """
        with stale as (delete from writers where written_at < now() - interval '30 days')
        delete from nodes where id = $1 and not exists (select from queue where node = $1)
        """,
        node,
    )
