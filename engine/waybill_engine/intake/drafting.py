"""From send requests to drafts, with the look-ups and the threads that `from_json` leaves out."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from waybill_engine.accounts.cache import Caller
from waybill_engine.concurrency.fair_share import Share
from waybill_engine.concurrency.workers import in_thread
from waybill_engine.errors import ErrorType, Refusal, invalid
from waybill_engine.intake import personalise
from waybill_engine.intake.accept import Intake
from waybill_engine.intake.draft import QUICK_BYTES, Draft, TemplateUse
from waybill_engine.intake.from_json import draft_from_json, is_quick
from waybill_engine.intake.personalise import (
    LINK_PLACEHOLDERS,
    CutText,
    PersonalContent,
    Substitution,
)
from waybill_engine.intake.request import SendRequest
from waybill_engine.mail.mime import Attachment
from waybill_engine.mail.verp import MessageRef
from waybill_engine.templates.compiled import QUICK_SECONDS, RENDER_SECONDS, UNSUBSCRIBE_URL
from waybill_engine.templates.sandbox import TooSlow
from waybill_storage.accounts import streams
from waybill_storage.ids import new_id

MAX_VARIABLES_BYTES = 1 << 20
QUICK_VARIABLES_BYTES = 16 << 10

Hold = Callable[[AbstractAsyncContextManager[None]], Awaitable[None]]


class Drafter:
    """Makes the drafts of one HTTP request, which has `count` sends.

    `hold` keeps a reservation until that request ends.
    """

    def __init__(
        self, intake: Intake, caller: Caller, share: Share, hold: Hold, count: int
    ) -> None:
        self._intake = intake
        self._caller = caller
        self._share = share
        self._hold = hold
        self._unreserved = count

    async def draft(
        self,
        request: SendRequest,
        size: int,
        *,
        to_may_be_bcc: bool = False,
        substitution: Substitution | None = None,
        attachments: list[Attachment] | None = None,
    ) -> Draft:
        """`size` is that of what must be checked. `draft_from_json` explains the rest."""
        more: dict[str, Any] = {}
        content = None
        if request.template is not None:
            content = await self._from_template(request, request.template, more)
        elif request.template_version is not None or request.variables:
            problem = "is required with templateVersion or variables"
            raise Refusal(ErrorType.UNKNOWN_TEMPLATE, problem, field="template")
        elif substitution or (_is_newsletter(request) and _has_placeholder(request)):
            given = substitution or await in_thread(self._share, partial(_cut_at_links, request))
            if _is_newsletter(request) and any(body.has_link for body in given[:2]):
                link = dict.fromkeys(LINK_PLACEHOLDERS, self._link(request, more))
                given = given._replace(values={**given.values, **link})
            content = personalise.by_substitution(given)
        check = partial(draft_from_json, request, to_may_be_bcc, content, attachments)
        is_small = size <= QUICK_BYTES and is_quick(request)
        draft = check() if is_small else await in_thread(self._share, check)
        if "ids" in more and len(draft.recipients) > 1:
            raise invalid("to", f"a message with {UNSUBSCRIBE_URL} can have only one recipient")
        return replace(draft, **more) if more else draft

    async def _from_template(
        self, request: SendRequest, name: str, more: dict[str, Any]
    ) -> PersonalContent:
        intake, values = self._intake, request.variables or {}
        loaded = await intake.templates.load(self._caller.account, name, request.template_version)
        if request.text is not None or request.html is not None:
            raise invalid("template", "cannot be combined with text or html")
        more["template"] = TemplateUse(loaded.template, loaded.version)
        given = variables_size(values)
        if loaded.compiled.needs_link:
            values = values | {UNSUBSCRIBE_URL: self._link(request, more)}
        if count := self._unreserved:
            self._unreserved = 0
            await self._hold(intake.personalising(self._share, count * QUICK_BYTES))
        fill = partial(personalise.from_template, loaded.compiled, values)
        if given <= QUICK_VARIABLES_BYTES and loaded.compiled.is_quick:
            with suppress(TooSlow):
                return fill(QUICK_SECONDS)
        return await in_thread(self._share, partial(fill, RENDER_SECONDS))

    def _link(self, request: SendRequest, more: dict[str, Any]) -> str:
        """The link names its message, so that gets its id now."""
        if not _is_newsletter(request):  # it would unsubscribe from password resets
            raise invalid("stream", f"{UNSUBSCRIBE_URL} needs another stream than the default")
        more["ids"] = _, id = new_id(), new_id()
        if not (link := self._intake.unsubscribe_link(MessageRef(self._caller.account.number, id))):
            raise invalid(None, f"{UNSUBSCRIBE_URL} needs the server's setting public_url")
        return link


def variables_size(values: dict[str, Any]) -> int:
    if (size := len(msgspec.json.encode(values))) > MAX_VARIABLES_BYTES:
        raise invalid("variables", f"must be at most {MAX_VARIABLES_BYTES >> 20} MiB of JSON")
    return size


def _is_newsletter(request: SendRequest) -> bool:
    return (request.stream or "").strip().lower() not in ("", streams.DEFAULT)


def _has_placeholder(request: SendRequest) -> bool:
    bodies = (body for body in (request.text, request.html) if body and UNSUBSCRIBE_URL in body)
    return any(each in body for body in bodies for each in LINK_PLACEHOLDERS)


def _cut_at_links(request: SendRequest) -> Substitution:
    return Substitution(CutText(request.text, ()), CutText(request.html, ()), None, {})
