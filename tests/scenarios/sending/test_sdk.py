"""Posthaste's own SDK and Django backend, unmodified, given only a base URL and a key."""

import json
import typing
from datetime import UTC, datetime, timedelta

import pytest
from django.conf import settings
from django.core.mail import EmailMultiAlternatives, get_connection
from posthaste import Posthaste, errors, types

from rig.sender import Sender

UNKNOWN = "A" * 22


def faults(value, kind, path="$"):
    """Where a value lacks a key that the SDK's type requires, or has one of another type."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if typing.is_typeddict(kind) and isinstance(value, dict):
        yield from (f"{path}.{key} is missing" for key in kind.__required_keys__ - set(value))
        for key, inner in typing.get_type_hints(kind).items():
            if key in value:
                yield from faults(value[key], inner, f"{path}.{key}")
    elif origin is typing.Union:
        found = [list(faults(value, choice, path)) for choice in arguments]
        yield from found[0] if all(found) else ()
    elif origin is typing.Literal:
        if value not in arguments:
            yield f"{path} is {value!r}"
    elif origin in (list, dict) and isinstance(value, origin):
        for key, item in enumerate(value) if origin is list else value.items():
            yield from faults(item, arguments[-1], f"{path}.{key}")
    elif kind is not typing.Any:
        expected = dict if typing.is_typeddict(kind) else origin or kind
        if not isinstance(value, (int, float) if kind is float else expected):
            yield f"{path} is {value!r}"


def typed(value, kind):
    assert list(faults(value, kind)) == []
    return value


def walked(resource, page_kind, row_kind, **filters):
    """Every row, once `list`, `auto_paginate` and `list_all` are seen to agree on them."""
    first = typed(resource.list(limit=1, **filters), page_kind)
    rows = typed(list(resource.auto_paginate(limit=1, **filters)), list[row_kind])
    ids = [row["id"] for row in rows]
    assert len(set(ids)) == len(ids) > 1 and first["nextCursor"]
    assert ids == [row["id"] for row in resource.list_all(**filters)]
    assert ids[:1] == [row["id"] for row in first["data"]]
    return rows


def refusal(kind, error_type, call, *arguments, **options):
    with pytest.raises(kind) as caught:
        call(*arguments, **options)
    assert caught.value.type == error_type
    return caught.value


def in_days(days):
    return (datetime.now(UTC) + timedelta(days)).isoformat()


@pytest.fixture(scope="module")
def shop(node, new_sender):
    """An account with two messages delivered and one bounced. Tests only read it."""
    sender = new_sender(node, test=True)
    for name in ("ann", "bob", "bounce"):
        sender.attempt(f"{name}@example.org", tags=[name, "receipt"], metadata={"user": name})
    return sender


def test_the_type_check_notices_missing_keys_and_wrong_types():
    assert set(faults({"data": [{"index": "0"}], "accepted": 1}, types.BatchResult)) == {
        "$.rejected is missing",
        "$.data.0.index is '0'",
    }


def test_account_me(shop):
    me = typed(shop.sdk.account.me(), types.Account)

    assert (me["id"], me["name"], me["environment"]) == (shop.account.id, shop.account.name, "test")
    assert "emails:send" in me["scopes"] and me["plan"] is me["subscription"] is None


def test_account_verify(shop):
    verdict = typed(shop.sdk.account.verify(), types.ChainVerification)

    assert verdict["intact"] and int(verdict["checked"]) >= 6


def test_account_usage(shop):
    usage = typed(shop.sdk.account.usage(), types.Usage)

    assert (usage["sent"], usage["delivered"], usage["bounced"]) == (3, 2, 1)
    assert sum(day["sent"] for day in usage["days"]) == 3


def test_api_keys_list(node, shop):
    node.run("keys", "create", "--account", shop.account.name, "--name", "billing")

    keys = walked(shop.sdk.api_keys, types.CursorPage, types.ApiKey)

    assert keys[0]["name"] == "billing" and shop.account.key not in json.dumps(keys)


def test_domains_create_and_verify(live, dns, domain):
    domains = live.sdk.domains
    created = typed(domains.create(domain), types.CreatedDomain)

    def verify():
        found = domains.verify(created["id"])
        assert found["checks"].pop()["record"] == "return_path"  # which the SDK does not know
        return typed(found, types.DomainVerification)

    before = verify()
    dns.set_txt(created["records"][0]["name"], created["records"][0]["value"])
    after = verify()

    assert (before["verified"], after["verified"]) == (False, True)
    refusal(errors.ConflictError, "conflict", domains.create, domain)
    refusal(errors.InvalidRequestError, "invalid_request", domains.create, "not a name")
    refusal(errors.NotFoundError, "not_found", domains.verify, f"dom_{UNKNOWN}")


def test_domains_list_and_delete(live, mx, domain):
    domains = live.sdk.domains
    spare = domains.create(domain)["id"]
    live.attempt(f"a@{domain}")
    ids = {row["name"]: row["id"] for row in walked(domains, types.CursorPage, types.Domain)}

    domains.delete(spare)

    assert ids[domain] == spare and spare not in [row["id"] for row in domains.list_all()]
    refusal(errors.NotFoundError, "not_found", domains.delete, spare)
    refusal(errors.ConflictError, "domain_in_use", domains.delete, ids["example.com"])


def test_emails_send(sandbox, domain):
    fields = {"cc": [f"b@{domain}"], "idempotency_key": domain}
    first = typed(sandbox.send(f"a@{domain}", **fields), types.SendEmailResult)
    again = typed(sandbox.send(f"a@{domain}", **fields), types.SendEmailResult)

    assert (first["duplicate"], again["duplicate"], again["id"]) == (False, True, first["id"])
    assert [copy["kind"] for copy in first["emails"]] == ["to", "cc"]
    refusal(errors.ConflictError, "conflict", sandbox.send, f"c@{domain}", **fields)


@pytest.mark.parametrize(
    ("kind", "error_type", "fields"),
    [
        (errors.InvalidRequestError, "invalid_request", {"tags": ["a"] * 11}),
        (errors.UnprocessableError, "invalid_address", {"cc": ["plain"]}),
        (errors.DomainNotVerifiedError, "domain_not_verified", {"from_": "a@unknown.example"}),
        (errors.StreamError, "unknown_stream", {"stream": "missing"}),
        (errors.TemplateError, "unknown_template", {"template": "welcome"}),
        (errors.ScheduleError, "schedule_too_far", {"scheduled_at": "2999-01-01"}),
        (
            errors.AttachmentError,
            "attachment_invalid",
            {"attachments": [{"filename": "a.txt", "content": "not base64!"}]},
        ),
        (
            errors.AttachmentError,
            "attachment_type_blocked",
            {"attachments": [{"filename": "a.exe", "content": b"MZ"}]},
        ),
        (
            errors.AttachmentError,
            "attachments_too_many",
            {"attachments": [{"filename": "a.txt", "content": b"a"}] * 11},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_emails_send_raises_the_typed_error(live, domain, kind, error_type, fields):
    refusal(kind, error_type, live.send, f"a@{domain}", **fields)


def test_emails_send_batch(sandbox, domain):
    send, good = sandbox.sdk.emails.send_batch, sandbox.draft(f"a@{domain}")

    result = typed(send([good, sandbox.draft("plain")]), types.BatchResult)

    assert [item["status"] for item in result["data"]] == ["accepted", "rejected"]
    refusal(errors.UnprocessableError, "batch_too_large", send, [good] * 101)


def test_emails_cancel_schedule(sandbox, domain):
    cancel = sandbox.sdk.emails.cancel_schedule
    later = typed(sandbox.send(f"a@{domain}", scheduled_at=in_days(1)), types.SendEmailResult)
    gone = sandbox.attempt(f"b@{domain}")

    assert later["status"] == "scheduled" and cancel(later["id"])["id"] == later["id"]
    assert sandbox.read(later["id"])["status"] == "rejected"
    refusal(errors.ScheduleError, "not_scheduled", cancel, gone["id"])
    refusal(errors.NotFoundError, "not_found", cancel, f"msg_{UNKNOWN}")


def test_messages_list(shop):
    rows = walked(shop.sdk.messages, types.Page, types.MessageSummary, tag="receipt")

    assert [row["metadata"]["user"] for row in rows] == ["bounce", "bob", "ann"]
    error = refusal(errors.InvalidRequestError, "invalid_request", shop.sdk.messages.list, limit=0)
    assert [field.path for field in error.fields] == ["limit"]


@pytest.mark.parametrize(
    ("filters", "users"),
    [
        ({"status": "bounced"}, ["bounce"]),
        ({"tag": ["receipt", "ann"]}, ["ann"]),
        ({"metadata": "user:bob"}, ["bob"]),
        ({"to": "ann@example.org"}, ["ann"]),
        ({"search": "bob@"}, ["bob"]),
        ({"stream": "transactional", "from_": "2020-01-01"}, ["bounce", "bob", "ann"]),
        ({"until": "2020-01-01"}, []),
    ],
    ids=str,
)
def test_messages_list_filters(shop, filters, users):
    assert [row["metadata"]["user"] for row in shop.sdk.messages.list_all(**filters)] == users


def test_messages_get_and_download_attachment(sandbox, neighbour, domain):
    messages, content = sandbox.sdk.messages, bytes(range(256))
    file = {"filename": "Grüße 1.pdf", "content": content, "content_type": "application/pdf"}
    id = sandbox.attempt(f"a@{domain}", attachments=[file])["id"]

    message = typed(messages.get(id), types.Message)
    (listed,) = message["content"]["attachments"]
    download = messages.download_attachment(id, listed["id"])

    assert set(message) >= set(types.Message.__annotations__) and message["recordIntact"]
    assert download == {
        "filename": "Grüße 1.pdf",
        "content": content,
        "contentType": "application/pdf",
    }
    refusal(errors.NotFoundError, "not_found", messages.download_attachment, id, "other")
    refusal(errors.NotFoundError, "not_found", neighbour.sdk.messages.get, id)


def test_messages_stats(shop):
    stats = typed(shop.sdk.messages.stats(days=7, tz="Asia/Kathmandu"), types.MessageStats)

    assert len(stats["data"]) == 7
    assert (stats["totals"]["total"], stats["totals"]["deliveryRate"]) == (3, 66.67)
    refusal(errors.InvalidRequestError, "invalid_request", shop.sdk.messages.stats, tz="Mars/Base")


def test_suppressions_create_and_delete(sandbox, domain):
    suppressions, address = sandbox.sdk.suppressions, f"a+b/c@{domain}"

    created = typed(suppressions.create(address), types.CreatedSuppression)
    error = refusal(errors.SuppressedError, "suppressed", sandbox.send, address)
    suppressions.delete(address)

    assert created["address"] == error.suppression.address == address
    assert error.suppression.reason == "manual"
    assert sandbox.attempt(address)["status"] == "delivered"
    refusal(errors.NotFoundError, "not_found", suppressions.delete, address)


def test_suppressions_list(sandbox, domain):
    suppressions = sandbox.sdk.suppressions
    sandbox.attempt(f"bounce@{domain}")
    suppressions.create(f"a@{domain}")

    rows = walked(suppressions, types.Page, types.Suppression, search=f"@{domain}")

    assert [row["reason"] for row in rows] == ["manual", "hard_bounce"]
    assert suppressions.list_all(search=f"@{domain}", reason="hard_bounce") == rows[1:]


def test_a_complaint_cannot_be_deleted(node, sandbox, domain, tmp_path):
    (dump := tmp_path / "list.csv").write_text(f"address,reason\na@{domain},complaint\n")
    node.run("suppressions", "import", "--account", sandbox.account.name, str(dump))

    delete = sandbox.sdk.suppressions.delete
    refusal(errors.UnprocessableError, "suppression_protected", delete, f"a@{domain}")


def test_streams_create_and_list(sandbox, domain):
    streams, slug = sandbox.sdk.streams, domain.replace(".", "-")

    created = typed(streams.create(slug=slug, name="News"), types.MessageStream)
    listed = typed(streams.list()["data"], list[types.MessageStream])

    assert created in listed
    assert [row["slug"] for row in listed if row["isDefault"]] == ["transactional"]
    assert sandbox.attempt(f"a@{domain}", stream=slug)["stream"] == slug
    refusal(errors.ConflictError, "slug_taken", streams.create, slug=slug, name="Again")


def test_an_unknown_key_and_a_missing_scope_have_their_typed_errors(node, sandbox):
    arguments = ("--account", sandbox.account.name, "--scope", "emails:send", "--json")
    narrow = json.loads(node.run("keys", "create", *arguments).stdout)["key"]

    for key, kind, error_type in [
        ("wb_test_unknown", errors.AuthenticationError, "unauthorized"),
        (narrow, errors.PermissionDeniedError, "forbidden"),
    ]:
        refusal(kind, error_type, Posthaste(key, base_url=node.url).messages.list)


def test_django_sends_a_message_with_an_attachment(node, live, mx, domain):
    if not settings.configured:
        settings.configure()
    backend = get_connection(
        "posthaste_django.EmailBackend", api_key=live.account.key, base_url=node.url
    )
    message = EmailMultiAlternatives(
        "Grüße", "Attached.", Sender.address, [f"a@{domain}"], connection=backend
    )
    message.attach_alternative("<p>Attached.</p>", "text/html")
    message.attach("invoice.pdf", bytes(range(256)), "application/pdf")

    assert message.send() == 1

    live.settled(live.sdk.messages.list(to=f"a@{domain}")["data"][0]["id"])
    received = mx.mail[0].parsed
    (attachment,) = received.iter_attachments()
    assert received["Subject"] == "Grüße"
    assert received.get_body(("html",)).get_content().strip() == "<p>Attached.</p>"
    assert attachment.get_filename() == "invoice.pdf"
    assert attachment.get_content() == bytes(range(256))
