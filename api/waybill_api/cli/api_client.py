"""What the commands that talk to a node over HTTP have in common."""

import functools
import os
from collections.abc import Callable
from typing import Any

import click
import httpx

from waybill_api.cli.output import plain


class ApiClient:
    def __init__(self, url: str, key: str) -> None:
        self.url = url
        self.client = httpx.Client(
            base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=60
        )

    def call(self, method: str, path: str, **options: Any) -> Any:
        return raise_for_error(self.client.request(method, path, **options)).json()


def raise_for_error(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    response.read()
    try:
        error = response.json()["error"]
        problem = f"{error['message']} ({response.status_code} {error['type']})"
    except (ValueError, LookupError, TypeError):
        problem = f"the answer was {response.status_code}, and not from Waybill"
    raise click.ClickException(plain(problem))


def with_api_client(command: Callable[..., None]) -> Callable[..., None]:
    """Pass an `ApiClient` to the command as its first argument.

    The key comes only from the environment, because `ps` would show an option's value.
    """

    @click.option(
        "--url",
        envvar="WAYBILL_URL",
        default="http://127.0.0.1:8025",
        show_envvar=True,
        help="The URL of a Waybill node.",
    )
    @functools.wraps(command)
    def wrapper(url: str, **options: Any) -> None:
        key = os.environ.get("WAYBILL_API_KEY", "").strip()
        if not (key.startswith("wb_") and key.isascii() and key.isprintable()):
            raise click.ClickException("set WAYBILL_API_KEY to a key, which starts with wb_")
        url = url.strip() if "://" in url else f"http://{url.strip()}"
        try:
            api = ApiClient(url, key)
            with api.client:
                command(api, **options)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise click.ClickException(f"cannot reach Waybill at {url}: {error}") from None

    return wrapper
