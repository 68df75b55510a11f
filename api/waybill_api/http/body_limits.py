"""Read request bodies before Quart does, with a size limit for each and a memory budget for all."""

import io
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import trio
from hypercorn.typing import ASGIFramework, ASGIReceiveCallable, ASGISendCallable

from waybill_api.http.calls import bearer_token
from waybill_api.http.errors import unavailable
from waybill_engine.accounts.cache import AccountCache, Caller
from waybill_engine.concurrency.fair_share import FairShare, Share
from waybill_engine.concurrency.workers import OPERATORS, STRANGERS, share_of
from waybill_engine.errors import ErrorType, Refusal
from waybill_engine.intake.accept import BULK_BYTES
from waybill_storage.db.errors import Unavailable

MAX_BODY_BYTES = 25 << 20
SMALL_BODY = 64 << 10  # a body up to this size needs no key, and does not use the budget
MEMORY_BUDGET = 64 << 20  # one account may use all of it
# Half of this takes the largest body of another account, and the rest takes modest ones.
RESERVE = 2 * MAX_BODY_BYTES
MAX_URGENT_BYTES = 4 << 20  # of one account at once, so that it cannot use up the reserve
READ_SECONDS = 60
DISCARD_SECONDS = 5

_TOO_LARGE = f"The request's body is larger than {MAX_BODY_BYTES >> 20} MiB."


class _Upload:
    """The incoming side of one request. Only one task reads from it at a time."""

    def __init__(self, receive: ASGIReceiveCallable) -> None:
        self._receive = receive
        self.finished = False
        self.abandoned = False
        self.reserved = 0  # bytes taken from the memory budget
        self.share = STRANGERS  # until its key has been checked

    async def next_chunk(self) -> bytes:
        event: Any = await self._receive()
        self.abandoned = event["type"] == "http.disconnect"
        self.finished = not event.get("more_body")
        return bytes(event.get("body", b""))

    async def discard(self, seconds: float) -> None:
        """Read and drop the rest. A client that is still sending would otherwise get a reset."""
        with trio.move_on_after(seconds):
            while not self.finished:
                await self.next_chunk()

    async def watch_for_disconnect(self) -> Any:
        """Quart's `receive`. The body is already read, so it reports only a disconnect."""
        while not self.abandoned:
            await self.next_chunk()
        return {"type": "http.disconnect"}


async def _send(send: ASGISendCallable, event: Any) -> None:
    # Shield the last send. Hypercorn reports a disconnect when it ends a response, and Quart then
    # cancels this call before it has started the connection's idle timer.
    with trio.CancelScope(shield=not event.get("more_body")):
        await send(event)


class BodyLimits:
    """ASGI middleware, which every request passes through, direct or not.

    It puts the body in the scope as `waybill.body`, or the reason for refusing it as
    `waybill.refusal`. `HttpRoute.answer` raises the refusal after it has checked the key.
    `waybill.held` holds the resources that `Call.hold` keeps open until the response ends.
    A server that already has all of the body may offer it as `waybill.whole_body`, to save a timer.

    A request never waits for memory: if its account may take no more, it gets a 503. What it took
    is returned however the request ends, including by cancellation.
    """

    def __init__(self, app: ASGIFramework, account_cache: AccountCache) -> None:
        self._app = app
        self._account_cache = account_cache
        self._memory = FairShare(MEMORY_BUDGET + RESERVE, RESERVE)

    async def __call__(
        self, scope: Any, receive: ASGIReceiveCallable, send: ASGISendCallable
    ) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        upload = _Upload(receive)
        try:
            try:
                body = scope.pop("waybill.whole_body", None)
                if body is None or len(body) > SMALL_BODY:
                    body = await self._read(upload, dict(scope["headers"]))
                scope["waybill.body"] = body
            except Refusal as refusal:
                scope["waybill.refusal"] = refusal.with_traceback(None)
                self._release(upload)
                our_fault = refusal.type is ErrorType.UNAVAILABLE
                await upload.discard(READ_SECONDS if our_fault else DISCARD_SECONDS)
            if not upload.abandoned:
                async with AsyncExitStack() as scope["waybill.held"]:
                    await self._app(scope, upload.watch_for_disconnect, partial(_send, send))
        finally:
            scope.pop("waybill.body", None)
            self._release(upload)

    def _release(self, upload: _Upload) -> None:
        self._memory.give_back(upload.share, upload.reserved)
        upload.reserved = 0

    async def _read(self, upload: _Upload, headers: dict[bytes, bytes]) -> bytes:
        # Reserve all of Content-Length at once. Otherwise many uploads could each get a part of
        # the budget, and all of them would fail.
        await self._reserve(int(headers.get(b"content-length", 0)), headers, upload)
        body = io.BytesIO()  # it grows in place, and gives its bytes up without a copy
        with trio.move_on_after(READ_SECONDS):
            while not upload.finished:
                body.write(await upload.next_chunk())
                await self._reserve(body.tell(), headers, upload)
            return body.getvalue()
        raise Refusal(
            ErrorType.REQUEST_TIMEOUT, f"The body did not arrive within {READ_SECONDS} seconds."
        )

    async def _reserve(self, size: int, headers: dict[bytes, bytes], upload: _Upload) -> None:
        if size > MAX_BODY_BYTES:
            raise Refusal(ErrorType.PAYLOAD_TOO_LARGE, _TOO_LARGE)
        if size <= max(SMALL_BODY, upload.reserved):
            return
        account = upload.share.account if upload.reserved else await self._account(headers)
        self._release(upload)  # a body of unknown length can grow into the other share
        is_modest = self._memory.held_by(Share(account)) + size <= MAX_URGENT_BYTES
        upload.share = share_of(account, bulk=size > BULK_BYTES or not is_modest)
        if not self._memory.may_take(upload.share, size):
            raise unavailable("This node is reading too many large requests.")
        self._memory.take(upload.share, size)
        upload.reserved = size

    async def _account(self, headers: dict[bytes, bytes]) -> int:
        """Only a client with a valid key may use the memory budget."""
        token = bearer_token(headers.get(b"authorization", b"").decode("latin-1"))
        try:
            caller = await self._account_cache.authenticate(token)
        except Unavailable:
            raise unavailable("The database is unavailable or overloaded.") from None
        if caller is None:
            raise Refusal(ErrorType.PAYLOAD_TOO_LARGE, "A body this large needs a key.")
        return caller.account.number if isinstance(caller, Caller) else OPERATORS.account
