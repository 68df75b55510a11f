"""Headless Chromium."""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager

from playwright.sync_api import Browser, Page, expect, sync_playwright

from rig.waiting import TIMEOUT

PROGRAM = shutil.which("chromium")

_QUIET = "disable-gpu disable-quic disable-background-networking disable-component-update"


@contextmanager
def chromium() -> Iterator[Browser]:
    expect.set_options(timeout=TIMEOUT * 1000)
    flags = [f"--{flag}" for flag in _QUIET.split()]
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=PROGRAM, args=flags)) as browser,
    ):
        yield browser


def judge_receipt(page: Page, text: str, key: str | None, roots: str | None = None) -> object:
    """The story that the verifier page finds in a file, or None if it finds the file broken."""
    script = """async ([text, key, roots]) =>
        (await verifyReceipt(new TextEncoder().encode(text), key, roots)).story ?? null"""
    return page.evaluate(script, [text, key, roots])
