"""The console's files."""

from functools import cache
from importlib.resources import files

from quart import Response

from waybill_api.http.errors import not_found
from waybill_api.http.resource import Resource
from waybill_api.services import Services

resource = Resource("console")

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "frame-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# The frame that shows a message's HTML: its own styles and embedded images, and nothing else.
_FRAME_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'self'"
)


@cache
def _files() -> dict[str, bytes]:
    every = (files("waybill_api") / "console").iterdir()
    return {file.name: file.read_bytes() for file in every if file.name.split(".")[-1] in _TYPES}


@resource.route("GET /", None, media="text/html")
async def console(services: Services) -> Response:
    """The web console."""
    return await console_file(services, "index.html")


@resource.route("GET /console/<file>", None, media="*/*")
async def console_file(services: Services, file: str) -> Response:
    """One of the console's files."""
    if file not in _files():
        raise not_found("file")
    headers = {
        "Content-Security-Policy": _FRAME_POLICY if file == "frame.html" else _POLICY,
        "X-Content-Type-Options": "nosniff",
        "X-DNS-Prefetch-Control": "off",
        "Referrer-Policy": "no-referrer",
        "Cache-Control": "no-cache",
    }
    return Response(_files()[file], headers=headers, mimetype=_TYPES[file.split(".")[-1]])
