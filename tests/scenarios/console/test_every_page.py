"""Every page, filled by the demo: for axe-core, for a keyboard, and at three widths."""

import sys
from pathlib import Path

import httpx
import pytest

from rig.browser import open_page, press
from rig.demo import demo
from rig.waiting import wait_for

AXE = Path(sys.prefix) / "node/node_modules/axe-core/axe.min.js"
DIALOGS = {"keys": "Create a key", "webhooks": "Add an endpoint", "suppressions": "Import"}

# A long list's rows are alike, so the slow checks take the first few.
_LATER_ROWS = "tbody tr:nth-child(n + 9)"
SERIOUS_FINDINGS = f"""async (rules) => {{
    const options = {{ iframes: false, resultTypes: ["violations"] }};
    if (rules) options.runOnly = rules;
    const {{ violations }} = await axe.run({{ exclude: "{_LATER_ROWS}" }}, options);
    return violations.filter(({{ impact }}) => ["serious", "critical"].includes(impact))
        .map(({{ id, nodes }}) => `${{id}}: ${{nodes[0].html}}`);
}}"""
LAYOUT_FAULTS = r"""() => {
    const faults = [document.documentElement, ...document.querySelectorAll(".table:not(.figures)")]
        .filter((box) => box.scrollWidth > box.clientWidth)
        .map((box) => `${box.ariaLabel} is wide`);
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    for (const range = new Range(); texts.nextNode(); ) {
        for (const word of texts.currentNode.data.matchAll(/(?<!\S)\w{2,20}(?!\S)/g)) {
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            const pieces = [...range.getClientRects()].filter((piece) => piece.width);
            if (new Set(pieces.map((piece) => piece.top)).size > 1) {
                faults.push(`${word[0]} is broken`);
            }
        }
    }
    return faults;
}"""
# Whatever a pointer can use, Tab reaches in the page's order, and shows that it has the focus.
KEYBOARD_FAULTS = f"""() => [...document.querySelectorAll(
        "a, button, input, select, textarea, summary, [role=slider]"
    )].filter((control) => control.checkVisibility() && !control.closest("{_LATER_ROWS}"))
    .filter((control) => {{
        control.focus();
        const isShown = getComputedStyle(control).outlineStyle !== "none";
        return control.tabIndex !== 0 || document.activeElement !== control || !isShown;
    }}).map((control) => control.outerHTML)"""
SPOILED = """() => {
    const [button, text] = ["button", "p"].map((tag) => document.createElement(tag));
    Object.assign(button, { tabIndex: -1, style: "width: 2000px; max-width: none" });
    Object.assign(text, { textContent: "Unbreakable", style: "width: 2em; color: #ccc" });
    document.querySelector("main").append(button, text);
}"""


def addresses_in(running):
    """Return, for each key, the pages that need an id or a search."""
    headers = {"Authorization": f"Bearer {running.live_key}"}
    with httpx.Client(base_url=running.url, headers=headers, trust_env=False) as api:

        def first(path, rows="data"):
            return wait_for(lambda: api.get(f"/v1/{path}").json()[rows], path)[-1]["id"]

        own = [
            f"messages/{first('messages?status=bounced')}",
            f"messages/{first('messages?tag=offer&status=delivered')}",
            f"domains/{first('domains')}",
            f"templates/{first('templates')}",
            f"webhooks/{first('outbox/messages?failed=true', 'items')}",
        ]
        account = api.get("/v1/me").json()["id"]
    operators = ["search?q=bookshop.example", "search?q=busymail.example", f"accounts/{account}"]
    return {running.live_key: own, running.operator_key: [*operators, f"as/{account}/streams"]}


def faults_of(page):
    page.keyboard.press("Shift")  # the browser shows the focus once a key has been used
    faults = page.evaluate(SERIOUS_FINDINGS)
    if not page.get_by_role("dialog").count():
        faults += page.evaluate(KEYBOARD_FAULTS)
    page.emulate_media(color_scheme="dark")
    faults += page.evaluate(SERIOUS_FINDINGS, ["color-contrast", "link-in-text-block"])
    page.emulate_media(color_scheme="light")
    for width in (375, 768, 1400):
        page.set_viewport_size({"width": width, "height": 800})
        faults += [f"at {width}: {fault}" for fault in page.evaluate(LAYOUT_FAULTS)]
    return faults


@pytest.fixture(scope="module")
def running():
    with demo() as running:
        yield running


@pytest.mark.skipif(not AXE.exists(), reason="axe-core is not installed")
def test_the_demo_fills_every_page_and_each_is_accessible_and_fits(running, open_console):
    faults, bare = {}, set()
    for key, details in addresses_in(running).items():
        page = open_console(running.url, key, viewport={"width": 1400, "height": 800})
        page.evaluate(AXE.read_text("utf-8"))
        listed = [link.get_attribute("href")[2:] for link in page.locator("nav a").all()]
        for address in [*listed, *details]:
            open_page(page, address)
            if address == "live":
                page.locator("tbody tr").first.wait_for()
            if page.locator("main .empty:visible, main [role=alert]").count():
                bare.add(address)
            faults[address] = faults_of(page)
            if address in DIALOGS:
                press(page, DIALOGS[address])
                page.locator("dialog form").wait_for()
                faults[DIALOGS[address]] = faults_of(page)
    press(page, "Sign out")
    page.get_by_label("API key").wait_for()
    faults["sign in"] = faults_of(page)

    page.evaluate(SPOILED)
    spoiled = " ".join(faults_of(page))

    assert {address: found for address, found in faults.items() if found} == {}
    assert len(faults) > 30 and bare == {"search", "search?q=bookshop.example"}
    for finding in ("button-name", "color-contrast", 'tabindex="-1"', "is wide", "is broken"):
        assert finding in spoiled


def test_the_demos_newcomer_can_send_a_first_message_and_its_help_desk_finds_it(running):
    with httpx.Client(base_url=running.url, trust_env=False) as api:
        api.headers["Authorization"] = f"Bearer {running.empty_key}"
        domain = api.post("/v1/domains", json={"name": "first.example"}).json()["id"]
        draft = {"from": "a@first.example", "to": "b@first.example", "subject": "Hi", "text": "Hi"}

        def send():
            api.post(f"/v1/domains/{domain}/verify")
            return api.post("/v1/emails", json=draft).json().get("id")

        id = wait_for(send, "the domain's records")
        api.headers["Authorization"] = f"Bearer {running.support_key}"
        (found,) = api.get("/v1/admin/messages", params={"search": id}).json()["data"]

    assert found["account"] == "newcomer"
