"""Aggregate reports arrive by SMTP at the address in the advised record, and are read back."""

import gzip
import smtplib

import pytest

from rig.dmarc_reports import MARCH_2_2026, mail_with, record, report


@pytest.fixture
def created(set_up):
    return set_up()


@pytest.fixture
def post(customer, created):
    address = created["records"][2]["value"].rpartition("mailto:")[2]

    def post(file, to=address):
        with smtplib.SMTP("127.0.0.1", customer.node.smtp_port("inbound"), "example.net") as client:
            client.sendmail("reports@example.net", to, mail_with(file))

    post.address = address
    return post


@pytest.fixture
def summary(customer, created):
    path = f"/v1/domains/{created['id']}/dmarc"
    return lambda: customer.request("GET", path, params={"until": "2026-03-03"}).json()


def test_reports_count_once_by_day_and_source(own, created, post, summary):
    ours = record("127.0.0.21", 90, own, selector=created["selector"])
    forwarded = record("192.0.2.7", 5, own, selector=created["selector"], spf=False)
    forged = record("198.51.100.9", 40, f"pay.{own}", spf=False, disposition="reject")
    first = report(own, ours, forwarded, forged, ours)

    post(first)
    post(gzip.compress(first), post.address.upper())
    post(report(own, ours, id="2"))
    post(report(own, ours, id="3", begin=MARCH_2_2026 + 86_400))

    found = summary()
    columns = "day", "ip", "sender", "messages", "aligned", "spfAligned", "rejected"
    assert [tuple(row[name] for name in columns) for row in found["sources"]] == [
        ("2026-03-03", "127.0.0.21", "us", 90, 90, 90, 0),
        ("2026-03-02", "127.0.0.21", "us", 270, 270, 270, 0),
        ("2026-03-02", "198.51.100.9", "other", 40, 0, 0, 40),
        ("2026-03-02", "192.0.2.7", "forwarded", 5, 5, 0, 0),
    ]
    assert (found["reports"], sum(day["messages"] for day in found["days"])) == (3, 405)


def test_a_malformed_or_foreign_report_changes_nothing_and_is_counted(customer, own, post, summary):
    good = record("192.0.2.7", 5, own)

    post(report(own, good, record("nowhere", 1, own)))
    post(report("other.example", good))

    found = summary()
    assert (found["sources"], found["reports"], found["malformed"]) == ([], 0, 2)
    assert found["lastProblem"] == "it is about other.example"
    metrics = customer.request("GET", "/metrics").text
    assert 'waybill_dmarc_reports_total{result="malformed"}' in metrics
    with pytest.raises(smtplib.SMTPRecipientsRefused):
        post(report(own, good), post.address.replace("dmarc-a", "dmarc-b"))


def test_a_parents_report_shows_only_this_domains_mail(own, post, summary):
    parent = own.partition(".")[2]

    post(report(parent, record("192.0.2.7", 5, own), record("192.0.2.8", 9, f"other.{parent}")))

    assert [row["ip"] for row in summary()["sources"]] == ["192.0.2.7"]
