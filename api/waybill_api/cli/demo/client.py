"""Calling the demo's node through its public API, with one key."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import httpx

MAX_BATCH = 100

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class DemoClient:
    """Every method raises `httpx.HTTPError` unless the node answers with success."""

    http: httpx.AsyncClient
    key: str

    async def call(self, method: str, path: str, body: Json | None = None) -> Json:
        headers = {"Authorization": f"Bearer {self.key}"}
        response = await self.http.request(method, path, json=body, headers=headers)
        response.raise_for_status()
        answer: Json = response.json() if response.content else {}
        return answer

    async def post(self, path: str, **body: Any) -> Json:
        return await self.call("POST", path, body)

    async def patch(self, path: str, **body: Any) -> Json:
        return await self.call("PATCH", path, body)

    async def send(self, messages: Sequence[Json]) -> None:
        for start in range(0, len(messages), MAX_BATCH):
            await self.post("/v1/emails/batch", messages=messages[start : start + MAX_BATCH])
