"""Which node serves each destination, and the health that it reports."""

from collections.abc import Collection, Mapping
from typing import NamedTuple
from uuid import UUID

from waybill_storage.db.connection import Statements


class EgressPath(NamedTuple):
    """A destination as it is served from one source."""

    destination: str
    source: str


class DestinationHealth(NamedTuple):
    width: int
    max_width: int
    cause: str | None
    suspended_until: float | None  # Unix time
    last_error: str | None


async def take(
    database: Statements,
    node: UUID,
    paths: Collection[EgressPath],
    placements: Mapping[str, tuple[str, str, str]],
) -> set[EgressPath]:
    """Lease the paths that no living node holds, and record each domain's destination."""
    rows = await database.fetch(
        """
        with placed as (
            insert into placements
            select * from unnest($4::text[], $5::text[], $6::text[], $7::text[]) order by 1
            on conflict (domain) do update
            set destination = excluded.destination, limits = excluded.limits,
                hosts = excluded.hosts, updated_at = now()
        )
        insert into destinations as d (name, source, node)
        select p.name, p.source, n.id
        from unnest($2::text[], $3::text[]) as p (name, source), nodes n
        where n.id = $1 and not n.dead
        order by 1, 2
        on conflict (name, source) do update set node = $1, updated_at = now()
        where d.node is null or d.node = $1 or (select dead from nodes where id = d.node)
        returning name, source
        """,
        node,
        *_columns(paths, 2),
        list(placements),
        *_columns(placements.values(), 3),
    )
    return {EgressPath(*row) for row in rows}


async def leave(database: Statements, node: UUID, paths: Collection[EgressPath]) -> None:
    await database.fetch(
        """
        update destinations set node = null, cause = null, suspended_until = null
        where node = $1 and (name, source) in (select * from unnest($2::text[], $3::text[]))
        """,
        node,
        *_columns(paths, 2),
    )


async def report(
    database: Statements, node: UUID, reports: Mapping[EgressPath, DestinationHealth]
) -> None:
    await database.fetch(
        """
        update destinations d
        set width = r.width, most_width = r.most, cause = r.cause, updated_at = now(),
            suspended_until = to_timestamp(r.until),
            last_error = coalesce(regexp_replace(r.error, '[^ <]+@', '…@', 'g'), d.last_error)
        from unnest(
            $2::text[], $3::text[],
            $4::integer[], $5::integer[], $6::text[], $7::float8[], $8::text[]
        ) as r (name, source, width, most, cause, until, error)
        where d.name = r.name and d.source = r.source and d.node = $1
        """,
        node,
        *_columns(reports, 2),
        *_columns(reports.values(), len(DestinationHealth._fields)),
    )


async def is_known(database: Statements, name: str) -> bool:
    """Whether a destination has this name, in lower case, or a hold still refers to it."""
    sql = """
        select exists (select from placements where lower(destination) = $1)
            or exists (select from destinations where lower(name) = $1)
            or exists (select from holds where destination = $1)
    """
    return bool(await database.value(sql, name))


async def forget_unused(database: Statements) -> None:
    await database.fetch(
        """
        with unused as (
            delete from destinations where node is null and updated_at < now() - interval '7 days'
        )
        delete from placements p where updated_at < now() - interval '7 days'
        and not exists (select from destinations where name = p.destination)
        """
    )


def _columns(rows: Collection[tuple[object, ...]], count: int) -> list[list[object]]:
    return [[row[number] for row in rows] for number in range(count)]
