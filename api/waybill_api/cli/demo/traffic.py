"""The light, steady mail that the tenants send for as long as the demo runs."""

import random
from collections.abc import Awaitable, Callable
from contextlib import suppress

import httpx
import trio

from waybill_api.cli.demo import messages
from waybill_api.cli.demo.client import DemoClient

MAX_BACKLOG = 400  # the throttling provider takes this many well within `delivery.max_age`


async def keep_sending(
    operator: DemoClient, demo: DemoClient, bookshop: DemoClient, newsletter: DemoClient
) -> None:
    async def send_digests() -> None:
        queue = await operator.call("GET", "/v1/admin/queue?account=newsletter")
        if queue["total"]["messages"] < MAX_BACKLOG:
            await newsletter.send([messages.digest() for _ in range(4)])

    async with trio.open_nursery() as nursery:
        nursery.start_soon(repeat, 1.2, lambda: demo.send([messages.simulated()]))
        nursery.start_soon(
            repeat, 1.2, lambda: bookshop.send([messages.from_bookshop(messages.recipient())])
        )
        nursery.start_soon(repeat, 3, send_digests)


async def repeat(mean_seconds: float, send: Callable[[], Awaitable[None]]) -> None:
    while True:
        await trio.sleep(mean_seconds * random.uniform(0.3, 1.7))
        # The node may be stopping, or the visitor may have revoked a key or suspended a tenant.
        with suppress(httpx.HTTPError):
            await send()
