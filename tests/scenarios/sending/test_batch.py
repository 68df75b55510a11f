"""Each item of a batch has its own outcome."""


def test_a_refused_item_does_not_take_the_others_with_it(live, mx, domain):
    response = live.request(
        "POST",
        "/v1/emails/batch",
        json={
            "messages": [
                live.draft(f"first@{domain}"),
                live.draft("not an address"),
                live.draft(f"a@{domain}", **{"from": "orders@unverified.example.net"}),
                live.draft(f"a@{domain}", subject=7),
                live.draft(f"a@{domain}", subject="NUL \0"),
                "not a message",
                live.draft([f"last@{domain}", f"least@{domain}"]),
            ]
        },
    )

    result = response.json()
    first, *refused, last = result["data"]
    assert (response.status_code, result["accepted"], result["rejected"]) == (202, 2, 5)
    assert [item["index"] for item in result["data"]] == list(range(7))
    assert (first["status"], last["status"]) == ("accepted", "accepted")
    assert [(item["status"], item["error"]["type"]) for item in refused] == [
        ("rejected", "invalid_address"),
        ("rejected", "domain_not_verified"),
        *[("rejected", "invalid_request")] * 3,
    ]
    for copy in [first, *last["emails"]]:
        live.settled(copy["id"])
    assert sorted(mail.recipient for mail in mx.mail) == [
        f"{name}@{domain}" for name in ("first", "last", "least")
    ]


def test_a_batch_with_nothing_accepted_is_a_422_that_still_explains_each_item(sandbox):
    drafts = [sandbox.draft("not an address")]

    response = sandbox.request("POST", "/v1/emails/batch", json={"messages": drafts})

    assert response.status_code == 422
    assert response.json()["data"][0]["error"]["type"] == "invalid_address"


def test_a_key_repeated_within_a_batch_or_by_its_retry_sends_once(sandbox, domain):
    draft = sandbox.draft(f"a@{domain}", idempotencyKey=domain)

    first = sandbox.sdk.emails.send_batch([draft, draft])["data"]
    retry = sandbox.sdk.emails.send_batch([draft, draft])["data"]

    assert [item["status"] for item in first + retry] == ["accepted", *["duplicate"] * 3]
    assert len({item["id"] for item in first + retry}) == 1


def test_a_full_batch_is_delivered_once_each(live, mx, domain):
    recipients = [f"r{n:03}@{domain}" for n in range(100)]

    messages = [live.settled(message_id) for message_id in live.send_many(recipients)]

    assert [message["to"] for message in messages] == recipients
    assert sorted(mail.recipient for mail in mx.mail) == recipients
