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
# The frame that shows a message's HTML may use only inline styles and embedded images.
_FRAME_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'self'"
)


@cache
def _files() -> dict[str, bytes]:
    """Every file that may be served, by its path. A request's path never reaches the disk."""
    root = files("waybill_api") / "console"
    found = {entry.name: entry for entry in root.iterdir() if entry.is_file()}
    for folder in root.iterdir():
        if folder.is_dir():
            found |= {f"{folder.name}/{entry.name}": entry for entry in folder.iterdir()}
    return {path: file.read_bytes() for path, file in found.items() if _extension(path) in _TYPES}


def _extension(path: str) -> str:
    return path.rpartition(".")[2]


@resource.route("GET /", None, media="text/html")
async def console(services: Services) -> Response:
    """The web console."""
    return _serve("index.html")


@resource.route("GET /console/<file>", None, media="*/*")
async def console_file(services: Services, file: str) -> Response:
    """One of the console's files."""
    return _serve(file)


@resource.route("GET /console/<folder>/<file>", None, media="*/*")
async def console_folder_file(services: Services, folder: str, file: str) -> Response:
    """A file in one of the console's folders."""
    return _serve(f"{folder}/{file}")


def _serve(path: str) -> Response:
    if path not in _files():
        raise not_found("file")
    headers = {
        "Content-Security-Policy": _FRAME_POLICY if path == "frame.html" else _POLICY,
        "X-Content-Type-Options": "nosniff",
        "X-DNS-Prefetch-Control": "off",
        "Referrer-Policy": "no-referrer",
        "Cache-Control": "no-cache",
    }
    return Response(_files()[path], headers=headers, mimetype=_TYPES[_extension(path)])
