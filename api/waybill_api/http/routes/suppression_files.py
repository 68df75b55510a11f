"""Importing and exporting suppression lists."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, ClassVar, Literal, Self

from msgspec import Meta, field
from msgspec.structs import asdict
from quart import Response

from waybill_api.http.calls import Call
from waybill_api.http.resource import Input, Resource
from waybill_engine.admin.suppression_transfer import (
    ImportReport,
    ImportRequest,
    exported,
    import_file,
)
from waybill_engine.errors import Refusal, invalid
from waybill_engine.suppression_files.dates import Order
from waybill_engine.suppression_files.errors import BadSuppressionFile
from waybill_storage.ledger.entries import SuppressionReason

resource = Resource("suppression_files")

MAX_ROWS = 250_000
MAX_JSON_VALUES = 2_000_000

Word = Annotated[str, Meta(max_length=200)]


class ImportQuery(Input):
    reason: SuppressionReason | None = None
    stream: Word = "*"
    map_stream: Annotated[list[Word], Meta(max_length=100)] = field(default_factory=list)
    date_order: Order | None = None
    timezone: Word = "UTC"
    encoding: Word = "utf-8"
    skip_invalid: bool = False
    dry_run: bool = False


class UploadedFile(Input):
    media: ClassVar = "*/*"
    data: bytes

    @classmethod
    def decode(cls, data: bytes) -> Self:
        return cls(data)


class ExportQuery(Input):
    format: Literal["csv", "json"] = "csv"


@resource.route("POST /v1/suppression-files", "suppressions:write")
async def import_suppressions(call: Call, query: ImportQuery, body: UploadedFile) -> ImportReport:
    """Import the CSV or JSON file that is the body. If there is an error, nothing is imported."""
    request, account = ImportRequest(**asdict(query)), call.caller.account
    try:
        return await import_file(
            call.services.database, account, body.data, request, MAX_ROWS, MAX_JSON_VALUES
        )
    except BadSuppressionFile as error:
        raise _refusal(error) from None


@resource.route("GET /v1/suppression-files", "suppressions:read", media="*/*")
async def export_suppressions(call: Call, query: ExportQuery) -> Response:
    """Export every suppression, in a file that an import reads without loss."""

    async def pieces() -> AsyncGenerator[bytes, None]:
        async for text in exported(call.services.database, call.account, as_json=is_json):
            yield text.encode()

    is_json = query.format == "json"
    media = "application/json" if is_json else "text/csv"
    return Response(await call.hold(aclosing(pieces())), mimetype=media)


def _refusal(error: BadSuppressionFile) -> Refusal:
    """Blame the parameter that would mend the first problem, or else the file."""
    parameter = re.sub("-(.)", lambda letter: letter[1].upper(), error.problems[0].option or "file")
    return invalid(parameter, "\n".join(problem.text for problem in error.problems))
