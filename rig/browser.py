"""Headless Chromium."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager

from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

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


def sign_in(page: Page, key: str, address: str | None = None, *, remember: bool = False) -> None:
    """Sign in to the console of the page's base URL, and wait for the first page."""
    page.goto(f"./#/{address}" if address else "./")
    if remember:
        page.get_by_label("Remember").check()
    page.get_by_label("API key").fill(key)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Sign out").wait_for()
    wait_until_usable(page)


def open_page(page: Page, address: str) -> None:
    """Go to a page of the console, such as "messages?status=bounced", and wait for it."""
    script = """(hash) => {
        document.querySelector("main").ariaBusy = "true";
        if (location.hash === hash) dispatchEvent(new Event("hashchange"));
        else location.hash = hash;
    }"""
    page.evaluate(script, f"#/{address}")
    wait_until_usable(page)


def wait_until_usable(page: Page) -> None:
    """The console marks itself busy until all that a page first shows has been read and drawn."""
    script = """(ms) => new Promise((resolve, reject) => {
        const main = document.querySelector("main");
        const look = () => main.ariaBusy || resolve();
        new MutationObserver(look).observe(main, { attributeFilter: ["aria-busy"] });
        setTimeout(() => reject(new Error(`${location.hash} stayed busy`)), ms);
        look();
    })"""
    page.evaluate(script, TIMEOUT * 1000)


def press(within: Page | Locator, name: str) -> None:
    within.get_by_role("button", name=name, exact=True).click()


def carry_out(page: Page, action: str, confirm: str, fields: Mapping[str, str] = {}) -> None:
    """Press an action's button, fill in its dialog by label, confirm, and see the dialog go."""
    press(page, action)
    dialog = page.locator(f"[aria-labelledby={page.locator('dialog h2').get_attribute('id')}]")
    for label, text in fields.items():
        dialog.get_by_label(label, exact=True).fill(text)
    press(dialog, confirm)
    expect(dialog).to_have_count(0)


def judge_receipt(page: Page, text: str, key: str | None, roots: str | None = None) -> object:
    """The story that the verifier page finds in a file, or None if it finds the file broken."""
    script = """async ([text, key, roots]) =>
        (await verifyReceipt(new TextEncoder().encode(text), key, roots)).story ?? null"""
    return page.evaluate(script, [text, key, roots])
