"""Finding a template for a send, and keeping recent versions parsed."""

from collections import OrderedDict
from functools import partial
from typing import NamedTuple
from uuid import UUID

from waybill_engine.accounts.cache import AccountCache
from waybill_engine.concurrency.workers import in_thread, share_of
from waybill_engine.errors import ErrorType, Refusal, quoted
from waybill_engine.templates.compiled import CompiledTemplate
from waybill_storage.accounts import templates
from waybill_storage.accounts.accounts import Account
from waybill_storage.accounts.templates import Template, TemplateContent
from waybill_storage.db.database import Database

CACHED_SIZE = 64 << 20
TAG_SIZE = 1000  # roughly what one parsed tag takes


class LoadedTemplate(NamedTuple):
    template: Template
    version: int
    content: TemplateContent
    compiled: CompiledTemplate

    @property
    def size(self) -> int:
        tags = sum(part.count("{") for part in self.content[:3] if part)
        return 2 * self.compiled.size + TAG_SIZE * (tags + 1)


class TemplateStore:
    """Any task may call it. A version never changes, so a parsed one is never out of date."""

    def __init__(self, database: Database, account_cache: AccountCache) -> None:
        self._database = database
        self._account_cache = account_cache
        self._loaded: OrderedDict[tuple[UUID, int], LoadedTemplate] = OrderedDict()
        self._size = 0

    async def load(self, account: Account, name: str, version: int | None) -> LoadedTemplate:
        """`name` is a slug or an id. With no `version`, the latest is used."""
        if not (template := await self._account_cache.template(account, name)):
            problem = f"this account has no template {quoted(name)}"
            raise Refusal(ErrorType.UNKNOWN_TEMPLATE, problem, field="template")
        key = template.id, template.latest if version is None else version
        if key not in self._loaded:
            if not (found := await templates.version(self._database, account.number, *key)):
                problem = f"{template.slug} has the versions 1 to {template.latest}"
                raise Refusal(ErrorType.UNKNOWN_TEMPLATE, problem, field="templateVersion")
            share = share_of(account.number, bulk=False)
            compiled = await in_thread(share, partial(CompiledTemplate, found.content))
            self._keep(key, LoadedTemplate(template, key[1], found.content, compiled))
        self._loaded.move_to_end(key)
        return self._loaded[key]._replace(template=template)

    def _keep(self, key: tuple[UUID, int], loaded: LoadedTemplate) -> None:
        if key not in self._loaded:
            self._size += loaded.size
            while self._size > CACHED_SIZE and self._loaded:
                self._size -= self._loaded.popitem(last=False)[1].size
            self._loaded[key] = loaded

    async def note_use(self, account: Account, template: Template) -> None:
        """Mail was accepted from it, so it can no longer be deleted."""
        if not template.used:
            await templates.mark_used(self._database, account.number, template.id)
