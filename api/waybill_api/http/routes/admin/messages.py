"""Searching the messages of every account."""

from typing import Annotated

from msgspec import Meta
from msgspec.structs import asdict

from waybill_api.http.calls import OperatorCall
from waybill_api.http.paging import Page, id_parameter
from waybill_api.http.resource import Input, Resource, View
from waybill_api.http.routes import message_views, suppressions
from waybill_api.http.routes.message_views import MessageSummary
from waybill_api.http.routes.suppressions import SuppressionView
from waybill_engine.admin import search
from waybill_engine.errors import invalid
from waybill_engine.mail.mailboxes import MAX_MAILBOX_LENGTH
from waybill_storage.accounts.accounts import Account
from waybill_storage.accounts.find import of_sending_domains
from waybill_storage.ids import show_id
from waybill_storage.messages.messages import Message
from waybill_storage.messages.search import Wanted

resource = Resource("admin_messages")

Sought = Annotated[str, Meta(max_length=MAX_MAILBOX_LENGTH)]


class SearchQuery(Input):
    search: (
        Annotated[Sought, Meta(description="A recipient, its domain, a Message-ID or an id")] | None
    ) = None
    to: Annotated[Sought, Meta(description="A recipient")] | None = None
    limit: Annotated[int, Meta(ge=1, le=100)] = 25
    before: str | None = None


class FoundMessage(MessageSummary, kw_only=True):
    account: str
    account_id: str
    header_id: str


class FoundSuppression(SuppressionView):
    account: str
    account_id: str


class FoundDomain(View):
    id: str
    name: str
    status: str
    account: str
    account_id: str


class SearchResult(View):
    data: list[FoundMessage]
    has_more: bool
    next_cursor: str | None
    suppressions: list[FoundSuppression]
    domains: Annotated[list[FoundDomain], Meta(description="Sending domains of that name")]


@resource.for_operators("GET /v1/admin/messages", "support")
async def search_messages(call: OperatorCall, query: SearchQuery) -> SearchResult:
    """Find messages in every account, newest first, and their recipients' suppressions."""
    before = id_parameter("before", "msg", query.before)
    database, wanted = call.services.database, _wanted(query)
    found = await search.find(database, wanted, query.limit + 1, before)
    page = Page.of(found.messages, query.limit, lambda row: _message(*row))
    # The record must hold no address, so it says whose mail was shown.
    call.action.detail = {"accounts": sorted({message.account_id for message in page.data})}
    entries = [
        FoundSuppression(
            **asdict(suppressions.view(entry)), account=account.name, account_id=account.ref.id
        )
        for account, entry in found.suppressions
    ]
    domains = []
    if wanted and (name := wanted.domain):
        domains = [
            FoundDomain(show_id("dom", id), name, status, account.name, account.ref.id)
            for account, id, status in await of_sending_domains(database, name)
        ]
    return SearchResult(page.data, page.has_more, page.next_cursor, entries, domains)


def _wanted(query: SearchQuery) -> Wanted | None:
    if query.to is None:
        return None if query.search is None else search.parse_wanted("search", query.search)
    if query.search is not None:
        raise invalid("to", "cannot be given with search")
    return Wanted(address=message_views.address_parameter("to", query.to))


def _message(account: Account, message: Message) -> FoundMessage:
    return FoundMessage(
        **asdict(message_views.summary(message)),
        account=account.name,
        account_id=account.ref.id,
        header_id=message.header_id,
    )
