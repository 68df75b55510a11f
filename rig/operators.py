"""An operator of a node, who has only a key."""

from typing import Any

import httpx

from rig.node import Node
from rig.sender import Sender


class OperatorClient:
    def __init__(self, node: Node, role: str) -> None:
        self.node = node
        self.key = node.create_operator(role)

    def request(
        self, method: str, path: str, on: Sender | None = None, **options: Any
    ) -> httpx.Response:
        headers = {"Waybill-Account": on.account.id} if on else {}
        return self.node.request(method, path, self.key, headers=headers, **options)

    def get(self, path: str, on: Sender | None = None, **query: Any) -> Any:
        return self.request("GET", path, on, params=query).raise_for_status().json()

    def post(self, path: str, on: Sender | None = None, **body: Any) -> Any:
        return self.request("POST", path, on, json=body).raise_for_status().json()

    def change(self, tenant: Sender, **body: Any) -> Any:
        path = f"/v1/admin/accounts/{tenant.account.id}"
        return self.request("PATCH", path, json=body).raise_for_status().json()
