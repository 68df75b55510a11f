"""The page that verifies a receipt in the browser. It is one file, and makes no request."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files

from quart import Response

from waybill_api.http.resource import Resource
from waybill_api.services import Services

resource = Resource("verify_page")

_SCRIPTS = ("json.js", "timestamp.js", "story.js", "receipt.js", "page.js")


@cache
def _page() -> str:
    """The policy is inside the page, so that it also holds for a copy on disk."""
    folder = files("waybill_api") / "verifier"
    script = "\n".join((folder / name).read_text("utf-8") for name in _SCRIPTS)
    digest = b64encode(sha256(script.encode()).digest()).decode()
    page = (folder / "page.html").read_text("utf-8")
    return page.replace("SCRIPT_DIGEST", digest).replace("SCRIPT_TEXT", script)


@resource.route("GET /verify", None, media="text/html")
async def show_verifier(services: Services) -> Response:
    """A page that verifies a receipt, and that also works when it is saved to disk."""
    headers = {"Content-Security-Policy": "frame-ancestors 'none'"}
    return Response(_page(), headers=headers, mimetype="text/html")
