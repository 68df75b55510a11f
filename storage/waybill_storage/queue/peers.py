"""What schedulers tell each other, and ask about each other, to divide the lanes among them."""

from collections.abc import Mapping, Sequence
from uuid import UUID

from waybill_storage.db.connection import Statements
from waybill_storage.queue.claims import Lane
from waybill_storage.queue.destinations import EgressPath


async def living(database: Statements) -> list[UUID]:
    return [id for (id,) in await database.fetch("select id from nodes where not dead")]


async def announce(database: Statements, node: UUID, *, leaving: bool) -> None:
    notice = f"peers {'leaving' if leaving else 'joining'} {node}"
    await database.fetch("select pg_notify('waybill', $1)", notice)


async def offer_to_holders(database: Statements, lanes: Mapping[Lane, EgressPath]) -> None:
    """Ask the node that holds each lane's destination to take the lane up."""
    await database.fetch(
        """
        select pg_notify('waybill', format('offer %s %s', d.node, o.lane))
        from unnest($1::text[], $2::text[], $3::text[]) o (lane, name, source)
        join destinations d using (name, source) where d.node is not null
        """,
        list(map(str, lanes)),
        *zip(*lanes.values(), strict=True),
    )


async def offer_to_others(database: Statements, node: UUID, lane: Lane) -> None:
    await database.fetch("select pg_notify('waybill', $1)", f"offer !{node} {lane}")


async def waiting_lanes(
    database: Statements, lanes: Sequence[Lane]
) -> list[tuple[Lane, float, UUID | None]]:
    """Of these lanes, return those with unclaimed mail, their waits and who holds their
    destination.
    """
    rows = await database.fetch(
        """
        select l.place, w.seconds, (
            select n.id from placements p
            join destinations d on d.name = p.destination and d.source = l.source
            join nodes n on n.id = d.node and not n.dead
            where p.domain = l.domain
        )
        from unnest($1::text[], $2::text[], $3::text[])
                 with ordinality l (lane, domain, source, place),
             lane_wait(l.lane) w (seconds)
        where w.seconds is not null
        """,
        list(map(str, lanes)),
        [lane.domain for lane in lanes],
        [lane.source for lane in lanes],
    )
    return [(lanes[place - 1], seconds, holder) for place, seconds, holder in rows]
