"""One-click unsubscribe (RFC 8058)."""

from html import escape

from quart import Response, request

from waybill_api.http.errors import not_found
from waybill_api.http.resource import Resource
from waybill_api.http.routes.unsubscribe_words import WORDS
from waybill_api.services import Services
from waybill_engine.mail.verp import UNSUBSCRIBE, read_token

resource = Resource("unsubscribe")

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'",
    "Referrer-Policy": "no-referrer",
    "X-Robots-Tag": "noindex",
    "Cache-Control": "no-store",
    "Vary": "Accept-Language",
}
_PAGE = """<!doctype html>
<html lang="{language}">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<title>{title}</title>
<body style="font: 1.1rem/1.5 system-ui; max-width: 30rem; margin: 4rem auto; padding: 0 1rem">
<h1>{title}</h1>
<p>{text}</p>
{form}
"""
_FORM = """<form method="post">
<button name="List-Unsubscribe" value="One-Click" style="font: inherit">{}</button>
</form>"""


@resource.route("GET /u/<token>", None, media="text/html")
async def offer_unsubscribe(services: Services, token: str) -> Response:
    """Show an unsubscribe button. This changes nothing, because scanners follow links."""
    return await _page(services, token, confirmed=False)


@resource.route("POST /u/<token>", None, media="text/html")
async def unsubscribe(services: Services, token: str) -> Response:
    """Suppress the message's recipient within its stream."""
    return await _page(services, token, confirmed=True)


async def _page(services: Services, token: str, *, confirmed: bool) -> Response:
    if not read_token(services.keyring, token, UNSUBSCRIBE):
        raise not_found("link")
    wanted = (tag[:2].lower() for tag, quality in request.accept_languages if quality)
    words = WORDS[language := next((each for each in wanted if each in WORDS), "en")]
    title, text, form, status = words.action, words.gone, "", 410
    if found := await services.feedback.subscription(token):
        text, status = words.effect.format(f"<b>{escape(found[1].sender)}</b>"), 200
        if confirmed:
            await services.feedback.unsubscribe(*found)
            title = words.done
        else:
            form = _FORM.format(words.action)
    page = _PAGE.format(language=language, title=title, text=text, form=form)
    return Response(page, status, _HEADERS, mimetype="text/html")
