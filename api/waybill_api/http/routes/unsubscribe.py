"""One-click unsubscribe (RFC 8058)."""

from quart import Response

from waybill_api.http.errors import not_found
from waybill_api.http.resource import Resource
from waybill_api.services import Services

resource = Resource("unsubscribe")

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'",
    "Referrer-Policy": "no-referrer",
    "X-Robots-Tag": "noindex",
    "Cache-Control": "no-store",
}
_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>Unsubscribe</title>
<body style="font: 1.1rem/1.5 system-ui; max-width: 30rem; margin: 4rem auto; padding: 0 1rem">
{}
"""
_QUESTION = """<h1>Unsubscribe?</h1>
<p>You will get no more mail of this kind from this sender.</p>
<form method="post">
<button name="List-Unsubscribe" value="One-Click" style="font: inherit">Unsubscribe</button>
</form>"""
_DONE = (
    "<h1>You are unsubscribed</h1>\n<p>You will get no more mail of this kind from this sender.</p>"
)


@resource.route("GET /u/<token>", None, media="text/html")
async def offer_unsubscribe(services: Services, token: str) -> Response:
    """Show an unsubscribe button. This changes nothing, because scanners follow links."""
    if not await services.feedback.subscription(token):
        raise not_found("link")
    return _page(_QUESTION)


@resource.route("POST /u/<token>", None, media="text/html")
async def unsubscribe(services: Services, token: str) -> Response:
    """Suppress the message's recipient within its stream."""
    if not (found := await services.feedback.subscription(token)):
        raise not_found("link")
    await services.feedback.unsubscribe(*found)
    return _page(_DONE)


def _page(content: str) -> Response:
    return Response(_PAGE.format(content), headers=_HEADERS, mimetype="text/html")
