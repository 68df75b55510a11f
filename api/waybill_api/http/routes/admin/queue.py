"""The queue of every account: its shape, and the actions of `waybill queue`."""

from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import UNSET, Meta, UnsetType

from waybill_api.http.access import named_account
from waybill_api.http.calls import OperatorCall
from waybill_api.http.resource import Input, Resource, View
from waybill_engine.admin import queue_control, queue_shape, selectors
from waybill_engine.admin.bulk_replay import BulkReplay
from waybill_engine.admin.queue_shape import QueueHold, QueueShape
from waybill_engine.config.refusals import Category
from waybill_engine.config.units import parse_time_or_age
from waybill_engine.errors import invalid
from waybill_engine.mail.addresses import may_hold_an_address
from waybill_storage.accounts import accounts
from waybill_storage.messages.bounces import BounceFilter
from waybill_storage.operators import actions
from waybill_storage.queue import backlog, holds
from waybill_storage.queue.selection import EVERYTHING, Selection

resource = Resource("admin_queue")

Moment = Annotated[str, Meta(max_length=64, description="ISO 8601, or an age like `2h`")]
MessageId = Annotated[str, Meta(max_length=64)]


class QueueSelectors(Input, omit_defaults=True):
    destination: Annotated[str, Meta(description="A domain, provider or MX host")] | None = None
    account: Annotated[str, Meta(description="An id or a name")] | None = None
    stream: str | None = None
    key: Annotated[str, Meta(description="A key's id")] | None = None
    tag: str | None = None


class ShapeQuery(QueueSelectors):
    restored: bool = False
    limit: Annotated[int, Meta(ge=1, le=1000)] = 20


class QueueAction(QueueSelectors):
    """Mail must match every selector. With none, `all` must be true."""

    all: bool = False


class ResumeRequest(QueueAction):
    restored: bool = False
    exact: Annotated[bool, Meta(description="Leave narrower pauses in force")] = False


class CancelRequest(QueueAction):
    restored: bool = False
    ids: Annotated[list[MessageId], Meta(min_length=1, max_length=1000)] | UnsetType = UNSET
    dry_run: bool = False


class BulkReplayRequest(QueueAction):
    categories: Annotated[list[Category], Meta(min_length=1, max_length=50)] | UnsetType = UNSET
    since: Moment | None = None
    until: Moment | None = None
    again: bool = False
    dry_run: bool = False


class Paused(View):
    changed: bool
    messages: int


class Resumed(View):
    lifted: list[QueueHold]
    holds: list[QueueHold]


class Flushed(View):
    flushed: int


class CanceledMany(View):
    dry_run: bool
    canceled: int
    missed: int


@resource.for_operators("GET /v1/admin/queue", "viewer")
async def show_queue(call: OperatorCall, query: ShapeQuery) -> QueueShape:
    """Show queued mail by destination and age, the accounts and streams that fill it, and holds."""
    shape = await queue_shape.shape(
        call.services.database, await _selected(call, query), query.limit
    )
    if not call.operator.has("support"):
        for hold in shape.holds:
            hold.tag = "…" if may_hold_an_address(hold.tag or "") else hold.tag
    return shape


@resource.for_operators("POST /v1/admin/queue/pause", "admin")
async def pause(call: OperatorCall, body: QueueAction) -> Paused:
    """Pause delivery of matching mail, both queued and future."""
    return Paused(*await queue_control.pause(call.services.database, await _scope(call, body)))


@resource.for_operators("POST /v1/admin/queue/resume", "admin")
async def resume(call: OperatorCall, body: ResumeRequest) -> Resumed:
    """Lift every pause that the selection fully covers, or release the selected restored mail."""
    database = call.services.database
    lifted = await queue_control.resume(database, await _scope(call, body), exact=body.exact)
    left = await holds.in_force(database)
    return Resumed(*[await queue_shape.described(database, each) for each in (lifted, left)])


@resource.for_operators("POST /v1/admin/queue/flush", "admin")
async def flush(call: OperatorCall, body: QueueAction) -> Flushed:
    """Retry deferred mail now, and end its destinations' suspensions."""
    return Flushed(await queue_control.flush(call.services.database, await _scope(call, body)))


@resource.for_operators("POST /v1/admin/queue/cancel", "admin")
async def cancel(call: OperatorCall, body: CancelRequest) -> CanceledMany:
    """Cancel waiting mail permanently, by selection or by id. Its status becomes `rejected`."""
    database, ledger = call.services.database, call.services.ledger
    selection = await _scope(call, body, narrowed=body.ids is not UNSET)
    if body.ids is not UNSET:
        selection = await selectors.with_ids(database, selection, body.ids, "ids")
    if body.dry_run:
        return CanceledMany(True, sum((await backlog.by_account(database, selection)).values()), 0)
    return CanceledMany(False, *await queue_control.cancel(database, ledger, selection))


@resource.for_operators("POST /v1/admin/queue/replay", "admin")
async def replay(call: OperatorCall, body: BulkReplayRequest) -> dict[str, int | bool]:
    """Send bounced mail again, each message only once, and count what became of each bounce."""
    services, since, until = (
        call.services,
        _moment("since", body.since),
        _moment("until", body.until),
    )
    if since and until and since >= until:
        raise invalid("since", "must be earlier than until")
    categories = [] if body.categories is UNSET else [each.value for each in body.categories]
    selection = await _scope(call, body, narrowed=any([categories, since, until]))
    wanted = BounceFilter(selection, categories, since, until)
    run = BulkReplay(
        services.database,
        services.loader,
        services.account_cache,
        services.intake,
        wanted,
        body.again,
        body.dry_run,
    )
    await run.run()
    return {"dryRun": body.dry_run, **run.counts}


async def _selected(call: OperatorCall, given: QueueSelectors) -> Selection:
    """A Waybill-Account header selects too. Ignoring it would widen an action unnoticed."""
    database, in_header = call.services.database, named_account(call.asgi_scope)
    named: selectors.Selectors = {
        "destination": given.destination,
        "account": given.account if given.account is not None else in_header or None,
        "stream": given.stream,
        "key": given.key,
        "tag": given.tag,
        "restored": getattr(given, "restored", False),
    }
    selection = await selectors.selected(database, named)
    if in_header and given.account is not None:
        other = await selectors.selected(database, {"account": in_header})
        if other.account != selection.account:
            raise invalid("account", "is not the account that Waybill-Account names")
    return selection


async def _scope(call: OperatorCall, body: QueueAction, *, narrowed: bool = False) -> Selection:
    """Return what an action applies to, and put that on record before the work begins."""
    database, selection = call.services.database, await _selected(call, body)
    narrowed |= selection != EVERYTHING
    if body.all and narrowed:
        raise invalid("all", "cannot be combined with a selector, or with Waybill-Account")
    if not (body.all or narrowed):
        raise invalid("all", "must be true, unless a selector says which mail")
    if selection.account and (account := await accounts.by_number(database, selection.account)):
        call.action.concerns(account)
    call.action.detail = selectors.for_the_record(msgspec.to_builtins(body))
    await actions.save(database, call.action)
    return selection


def _moment(name: str, text: str | None) -> datetime | None:
    try:
        return None if text is None else parse_time_or_age(text)
    except ValueError as error:
        raise invalid(name, str(error)) from None
