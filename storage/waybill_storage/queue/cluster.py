"""The nodes and the destinations that they serve, as an operator sees them."""

from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from waybill_storage.db.connection import Statements
from waybill_storage.queue.backlog import STATE_COLUMNS, DestinationState


class NodeState(NamedTuple):
    id: UUID
    name: str
    expires_at: datetime
    alive: bool
    claims: int
    destinations: int


class ServedDestination(NamedTuple):
    name: str
    source: str
    node: UUID | None
    updated_at: datetime
    state: DestinationState


async def nodes(database: Statements) -> list[NodeState]:
    rows = await database.fetch(
        """
        select id, name, expires_at, not dead and expires_at > now(),
               (select count(*) from queue where node = n.id), coalesce(served, 0)
        from nodes n
        left join (select node, count(*) as served from destinations group by 1) d on d.node = n.id
        order by name, id
        """
    )
    return [NodeState(*row) for row in rows]


async def destinations(
    database: Statements, limit: int, after: tuple[str, str], search: str, troubled: bool | None
) -> list[ServedDestination]:
    """Return destinations by name. A troubled one is narrowed or suspended."""
    rows = await database.fetch(
        f"""
        select name, source, node, updated_at, {STATE_COLUMNS} from destinations
        where (name, source) > ($2, $3) and ($5::boolean is null or (cause is not null) = $5)
          and (strpos(lower(name), $4) > 0
               or name = (select destination from placements where domain = $4))
        order by name, source limit $1
        """,
        limit,
        *after,
        search,
        troubled,
    )
    return [
        ServedDestination(name, source, node, updated_at, DestinationState(*state))
        for name, source, node, updated_at, *state in rows
    ]
