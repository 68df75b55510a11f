"""What a receiver gets for the sends that applications really make."""

from email.utils import formataddr

import dkim
import pytest
from django.conf import settings
from django.core.mail import EmailMessage, get_connection

from rig.waiting import wait_for

INVITATION = (
    "BEGIN:VCALENDAR\r\nVERSION:2.0\r\nMETHOD:REQUEST\r\n"
    "BEGIN:VEVENT\r\nSUMMARY:Café\r\nEND:VEVENT\r\nEND:VCALENDAR\r\n"
)


@pytest.mark.parametrize("content_type", ["text/calendar; method=REQUEST", "text/calendar", None])
def test_an_invitation_is_an_alternative_and_a_file(live, mx, domain, content_type):
    file = {"filename": "März.ics", "content": INVITATION.encode()}
    file |= {"content_type": content_type} if content_type else {}
    live.attempt(f"a@{domain}", html="<p>Come.</p>", attachments=[file])

    versions, attached = mx.mail[0].parsed.iter_parts()
    *texts, calendar = versions.iter_parts()
    assert versions.get_content_type() == "multipart/alternative"
    assert [part.get_content_type() for part in texts] == ["text/plain", "text/html"]
    for part in (calendar, attached):
        assert (part.get_content_type(), part.get_param("method")) == ("text/calendar", "REQUEST")
        assert part.get_content() == INVITATION
    assert calendar["Content-Disposition"] is None
    assert attached.get_filename() == attached.get_param("name") == "März.ics"


def test_names_are_encoded_once_and_ids_not_at_all(live, mx, domain):
    live.attempt(
        formataddr(("Zoë, QA", f"a@{domain}")),
        from_=formataddr(("Café", live.address)),
        reply_to=formataddr(("Señor", "help@example.com"), "iso-8859-1"),
        headers={"List-Id": "Café <news.example.com>"},
    )

    [mail] = mx.mail
    names = [mail.parsed[name].addresses[0].display_name for name in ("From", "To", "Reply-To")]
    assert names == ["Café", "Zoë, QA", "Señor"]
    assert mail.parsed["List-Id"] == "Café <news.example.com>"
    assert mail.data.isascii() and b" <news.example.com>\r\n" in mail.data


@pytest.mark.parametrize("local", ["ann..lee", "ann.", ".ann"])
def test_an_address_with_a_stray_dot_is_quoted_on_the_wire(live, mx, domain, local):
    message = live.attempt(f"{local}@{domain}")

    [mail] = mx.mail
    assert (message["status"], mail.recipient) == ("delivered", f'"{local}"@{domain}')
    [address] = mail.parsed["To"].addresses
    assert (address.username, mail.parsed["To"].defects) == (local, ())
    for spelling in (f"{local}@{domain}", mail.recipient):
        assert [each["id"] for each in live.sdk.messages.list(to=spelling)["data"]] == [
            message["id"]
        ]


def our_link(mail, dns, *own):
    """Check that the signed fields hold one link of ours and then `own`. Return the link's path."""
    [field] = mail.parsed.get_all("List-Unsubscribe")
    link, *rest = (uri.strip(" <>") for uri in field.split(","))
    assert link.startswith("https://mail.example.com/u/") and rest == list(own)
    assert mail.parsed.get_all("List-Unsubscribe-Post") == ["List-Unsubscribe=One-Click"]
    assert dkim.verify(mail.data, dnsfunc=lambda name, timeout=5: dns.txt(name.decode()))
    return link.removeprefix("https://mail.example.com")


@pytest.mark.parametrize("own", [(), ("mailto:leave@example.com?subject=stop",)])
def test_our_link_joins_a_mailto_and_a_replay_renews_it(shop, mx, domain, dns, own):
    first = shop.attempt(to := f"a@{domain}", stream="news", list_unsubscribe="".join(own) or None)
    shop.settled(shop.request("POST", f"/v1/messages/{first['id']}/replay").json()["id"])

    old, new = (our_link(mail, dns, *own) for mail in mx.mail)
    assert old != new
    shop.node.request("POST", new, data={"List-Unsubscribe": "One-Click"}).raise_for_status()
    refusal = shop.request("POST", "/v1/emails", json=shop.draft(to, stream="news"))
    assert refusal.json()["error"]["type"] == "suppressed"


@pytest.mark.parametrize(
    "fields",
    [
        "list-unsubscribe:\r\n <mailto:leave@example.com> (by mail)",
        "List-Unsubscribe: mailto:leave@example.com\r\nList-Unsubscribe-Post: One-Click",
        "List-Unsubscribe: =?utf-8?q?=3Cmailto=3Aleave=40?=\r\n =?utf-8?q?example=2Ecom=3E?=",
    ],
)
def test_our_link_joins_a_mailto_that_came_over_smtp(shop, mx, domain, dns, fields):
    with shop.node.smtp("submission", source="127.200.0.7") as client:
        text = f"From: {shop.address}\r\nX-Waybill-Stream: news\r\n{fields}\r\n\r\nNews.\r\n"
        client.sendmail(shop.address, [f"a@{domain}"], text)

    [mail] = wait_for(lambda: mx.mail, "the message")
    assert our_link(mail, dns, "mailto:leave@example.com")


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ({"to": "a", "cc": "b"}, {"a": "a", "b": "a"}),
        ({"to": "ab", "cc": "c", "bcc": "d"}, dict.fromkeys("abcd", "ab")),
        ({"bcc": "abc"}, {"a": "a", "b": "b", "c": "c"}),
        ({"cc": "a", "bcc": "bc"}, {"a": "a", "b": "b", "c": "c"}),
    ],
)
def test_djangos_to_is_rewritten_only_beside_a_bcc(node, live, mx, domain, given, shown):
    if not settings.configured:
        settings.configure()
    backend = get_connection(
        "posthaste_django.EmailBackend", api_key=live.account.key, base_url=node.url
    )
    lists = {kind: [f"{local}@{domain}" for local in each] for kind, each in given.items()}
    EmailMessage("Hello", "Text.", live.address, connection=backend, **lists).send()

    wait_for(lambda: len(mx.mail) == len(shown), "every copy")
    assert shown == {
        mail.recipient[0]: "".join(each.username for each in mail.parsed["To"].addresses)
        for mail in mx.mail
    }
