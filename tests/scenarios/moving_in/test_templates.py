"""Templates through the SDK, and newsletters that are made from them."""

import re

import pytest
from posthaste import errors, types

NAME = [{"name": "name"}]


def test_every_method_of_the_sdk(mover, arrived, domain):
    templates = mover.sdk.templates
    content = {"subject": "Hi {{ name }}", "html": "<p>{{ name }}</p>", "variables": NAME}

    made = templates.create(slug=domain, name="Welcome", **content)
    renamed = templates.update(made["id"], name="Hello")
    second = templates.update(made["id"], text="{{ name | upcase }}")
    preview = templates.preview(made["id"], version=1, variables={"name": "<A>"})

    assert made.keys() >= types.Template.__required_keys__
    assert [each["latestVersion"]["version"] for each in (made, renamed, second)] == [1, 1, 2]
    assert templates.get(made["id"]) == second and second in templates.list()["data"]
    assert templates.versions(made["id"])["data"] == [
        second["latestVersion"],
        made["latestVersion"],
    ]
    assert (preview["html"], preview["text"]) == ("<p>&lt;A&gt;</p>", None)
    assert preview.keys() == types.TemplatePreview.__required_keys__
    with pytest.raises(errors.ConflictError):
        templates.create(slug=domain.upper(), name="Again", text="x")
    send = {"from_": mover.address, "to": f"a@{domain}", "template": domain}
    for attempt in (lambda: templates.preview(made["id"]), lambda: mover.sdk.emails.send(**send)):
        with pytest.raises(errors.TemplateError, match="required: name"):
            attempt()
    templates.delete(made["id"])
    with pytest.raises(errors.TemplateError, match="no template"):
        mover.sdk.emails.send(**send, variables={"name": "A"})

    made = templates.create(slug=domain, name="Welcome", **content)
    templates.update(made["id"], subject="Later")
    sent = mover.sdk.emails.send(
        **send, template_version=1, variables={"name": "A\r\nBcc: b@c.org"}
    )
    assert [(mail["Subject"], mail["Bcc"]) for mail in arrived()] == [("Hi A Bcc: b@c.org", None)]
    assert mover.read(sent["id"])["template"] == {"id": made["id"], "slug": domain, "version": 1}
    with pytest.raises(errors.TemplateError, match="record needs it"):
        templates.delete(made["id"])


def test_a_batch_gives_each_reader_their_own_words_and_link(mover, arrived, domain):
    text = "{% for n in (1..rows) %}{{ book.title }}{% endfor %}\n{{ unsubscribe_url }}"
    declared = [{"name": "rows"}, {"name": "book"}]
    mover.sdk.templates.create(slug=domain, name="News", text=text, variables=declared)
    send = {"from": mover.address, "template": domain, "stream": "news"}
    batch = [
        send | {"to": f"a@{domain}", "variables": {"rows": 2, "book": {"title": "A"}}},
        send | {"to": f"b@{domain}", "variables": {"rows": 9000, "book": {"title": "Book " * 5}}},
        send | {"to": f"c@{domain}", "variables": {"rows": 10**9, "book": 1}},
        send | {"to": [f"d@{domain}", f"e@{domain}"], "variables": {"rows": 1, "book": 1}},
        mover.draft(f"f@{domain}", stream="news", text="Leave: {{ unsubscribe_url }}"),
    ]

    result = mover.request("POST", "/v1/emails/batch", json={"messages": batch}).json()

    refused = [item["error"]["type"] for item in result["data"] if "error" in item]
    assert refused == ["invalid_template", "invalid_request"]
    first, second, plain = arrived(3)
    assert first.get_content().startswith("AA") and second.get_content().count("Book") == 45_000
    for mail in (first, second, plain):
        assert f"<{mail.get_content().split()[-1]}>" == mail["List-Unsubscribe"].strip()


def test_the_page_names_the_sender_in_the_readers_language_and_explains_an_erasure(
    mover, arrived, domain
):
    mover.settled(mover.send(to := f"a@{domain}", stream="news")["id"])
    path = re.search(r"/u/\w+", arrived()[0]["List-Unsubscribe"])[0]

    def page(method, language):
        return mover.node.request(method, path, headers={"Accept-Language": language})

    asked = page("GET", "xx, de-CH;q=0.9, en;q=0.5").text
    assert 'lang="de"' in asked and "orders@example.com" in asked
    assert "You are unsubscribed" in page("POST", "xx").text
    mover.request("POST", "/v1/erasures", json={"address": to}).raise_for_status()
    assert page("POST", "en").status_code == 410 and "deleted" in page("GET", "en").text


def test_a_suppression_can_be_for_one_stream(mover, mx, domain):
    entry = {"address": (to := f"a@{domain}"), "stream": " News"}

    mover.request("POST", "/v1/suppressions", json=entry).raise_for_status()

    assert mover.attempt(to)["status"] == "delivered"
    with pytest.raises(errors.PosthasteError, match="suppressed"):
        mover.send(to, stream="news")
