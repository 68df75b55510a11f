"""The OpenAPI document follows the routes' types, and the reference page follows the document."""

import re
import subprocess
import sys
from pathlib import Path
from typing import Annotated
from uuid import UUID

from msgspec import Meta, field
from quart import Response

from waybill_api.http.resource import Call, Input, Resource
from waybill_api.http.routes import emails
from waybill_api.http.routes.openapi import describe

ROOT = Path(__file__).parents[2]


def test_the_reference_page_is_current_and_its_links_lead_somewhere(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/reference", tmp_path / "page"], check=True)
    page = (tmp_path / "page").read_text("utf-8")

    assert (ROOT / "docs/reference.md").read_text("utf-8") == page, "run scripts/reference"
    anchors = {title.lower().replace(" ", "-") for title in re.findall(r"^### (.*)", page, re.M)}
    assert set(re.findall(r"\]\(#(.*?)\)", page)) <= anchors


def test_a_new_route_is_described_by_its_types_alone():
    resource = Resource("parcels")

    class Query(Input):
        page_size: Annotated[int, Meta(le=9)] = 5
        since: str | None = None
        tag: list[str] = field(default_factory=list)

    @resource.route("GET /parcels/<message>/<path:name>", "parcels:read", media="text/csv")
    async def parcels(call: Call, message: UUID, name: str, query: Query) -> Response:
        """List parcels."""

    operation = describe(resource.routes)["paths"]["/parcels/{message}/{name}"]["get"]

    schemas = {each["name"]: each["schema"] for each in operation["parameters"]}
    assert re.fullmatch(schemas.pop("message")["pattern"], "msg_" + "A" * 22)
    assert schemas == {
        "name": {"type": "string"},
        "pageSize": {"type": "integer", "maximum": 9, "default": 5},
        "since": {"type": "string"},
        "tag": {"type": "array", "items": {"type": "string"}},
    }
    assert operation["summary"] == "List parcels."
    assert operation["security"] == [{"key": ["parcels:read"]}, {"operator": ["support"]}]
    assert list(operation["responses"]["200"]["content"]) == ["text/csv"]


def test_the_items_of_a_batch_are_described_as_sends():
    batch = describe(emails.resource.routes)["components"]["schemas"]["Batch"]

    assert batch["properties"]["messages"]["items"] == {"$ref": "#/components/schemas/SendRequest"}
