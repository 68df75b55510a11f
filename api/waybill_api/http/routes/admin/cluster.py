"""Sources, destinations and nodes."""

from typing import Annotated, Literal

from msgspec import Meta

from waybill_api.http.calls import OperatorCall
from waybill_api.http.paging import Page
from waybill_api.http.resource import Input, Resource, View
from waybill_engine.admin import source_control
from waybill_engine.admin.source_control import SourceSwitch, SourceView
from waybill_storage.ids import show_id, show_optional_id, show_optional_time, show_time
from waybill_storage.queue import cluster
from waybill_storage.queue.cluster import ServedDestination

resource = Resource("admin_cluster")


class SourceList(View):
    data: list[SourceView]


class DestinationsQuery(Input):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    after: Annotated[str, Meta(description="The `nextCursor` of the previous page")] = ""
    search: Annotated[str, Meta(max_length=255, description="A domain, or part of a name")] = ""
    troubled: Annotated[bool, Meta(description="Narrowed or suspended")] | None = None


class DestinationView(View):
    id: str
    destination: str
    source: str
    node_id: str | None
    window: int | None
    max_window: int | None
    suspended_until: str | None
    cause: str | None
    last_error: str | None
    updated_at: str


class NodeView(View):
    id: str
    name: str
    alive: bool
    lease_expires_at: str
    claims: int
    destinations: int


class NodeList(View):
    data: list[NodeView]


@resource.for_operators("GET /v1/admin/sources", "viewer")
async def list_sources(call: OperatorCall) -> SourceList:
    """List the sources in this node's settings, and their state."""
    return SourceList(await source_control.listed(call.services.database, call.services.settings))


@resource.for_operators("POST /v1/admin/sources/<source>/disable", "admin")
async def disable_source(call: OperatorCall, source: str) -> SourceSwitch:
    """Stop sending from a source. Its mail moves to the rest of its pool."""
    return await _switch(call, source, "disabled")


@resource.for_operators("POST /v1/admin/sources/<source>/enable", "admin")
async def enable_source(call: OperatorCall, source: str) -> SourceSwitch:
    """Send from a source again."""
    return await _switch(call, source, "enabled")


@resource.for_operators("GET /v1/admin/destinations", "viewer")
async def list_destinations(call: OperatorCall, query: DestinationsQuery) -> Page[DestinationView]:
    """List the destinations of the last week by name, once for each source."""
    source, _, name = query.after.partition("/")
    rows = await cluster.destinations(
        call.services.database,
        query.limit + 1,
        (name, source),
        query.search.lower(),
        query.troubled,
    )
    return Page.of(rows, query.limit, _destination)


@resource.for_operators("GET /v1/admin/nodes", "viewer")
async def list_nodes(call: OperatorCall) -> NodeList:
    """List the nodes. Each worker is one, and is named by its host and process id."""
    return NodeList(
        [
            NodeView(show_id("nod", id), name, alive, show_time(expires_at), claims, served)
            for id, name, expires_at, alive, claims, served in await cluster.nodes(
                call.services.database
            )
        ]
    )


async def _switch(
    call: OperatorCall, source: str, state: Literal["enabled", "disabled"]
) -> SourceSwitch:
    done = await source_control.switch(
        call.services.database, call.services.settings, source, state
    )
    call.action.subject = done.name
    return done


def _destination(served: ServedDestination) -> DestinationView:
    return DestinationView(
        id=f"{served.source}/{served.name}",
        destination=served.name,
        source=served.source,
        node_id=show_optional_id("nod", served.node),
        window=served.state.width,
        max_window=served.state.max_width,
        suspended_until=show_optional_time(served.state.suspended_until),
        cause=served.state.cause,
        last_error=served.state.last_error,
        updated_at=show_time(served.updated_at),
    )
