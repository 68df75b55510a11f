"""The console, in headless Chromium."""

import pytest

from rig.browser import PROGRAM, chromium, sign_in


@pytest.fixture(scope="module")
def browser():
    if not PROGRAM:
        pytest.skip("Chromium is not installed")
    with chromium() as browser:
        yield browser


@pytest.fixture
def open_console(browser):
    """Sign in, in a new profile. A test fails if a page throws, or puts a key into a URL."""
    faults, contexts = [], []

    def open(url, key, address=None, **options):
        contexts.append(context := browser.new_context(base_url=url, **options))
        context.on("weberror", lambda error: faults.append(error.error))
        context.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        context.on("request", lambda request: "wb_" in request.url and faults.append(request.url))
        page = context.new_page()
        if key:
            sign_in(page, key, address)
        return page

    yield open
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture
def console_of(open_console):
    """Open a page with an account's own key."""
    return lambda sender, address=None, **options: open_console(
        sender.node.url, sender.account.key, address, **options
    )


@pytest.fixture
def trial(office, new_sender):
    """A new test account, whose mail goes to the simulator."""
    return new_sender(office, test=True)
