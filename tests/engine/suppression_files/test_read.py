"""Reading other providers' suppression lists, and our own."""

import json
import tracemalloc
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from waybill_engine.suppression_files import write
from waybill_engine.suppression_files.errors import BadSuppressionFile
from waybill_engine.suppression_files.read import ImportOptions, read_suppression_file
from waybill_storage.accounts.suppressions import SuppressionRow
from waybill_storage.ids import show_time

WHEN = datetime(2024, 3, 15, 10, 30, tzinfo=UTC)
ISO, RFC = "2024-03-15T05:30:00-05:00", "Fri, 15 Mar 2024 10:30:00 UTC"
ANN = "Ann@Example.org"


def read(text, **choices):
    return read_suppression_file(
        text, ImportOptions({"transactional", "news"}, **choices)
    ).suppression_rows


def dated(*dates, **choices):
    rows = "".join(f'a{n}@example.org,manual,"{date}"\n' for n, date in enumerate(dates))
    listings = sorted(read("email,reason,date\n" + rows, **choices))
    return [show_time(listing.created_at) for listing in listings]


def postmark(reason, origin):
    row = {"EmailAddress": ANN, "SuppressionReason": reason, "Origin": origin, "CreatedAt": ISO}
    return json.dumps({"Suppressions": [row]})


def ses(reason, time):
    row = {"EmailAddress": ANN, "Reason": reason, "LastUpdateTime": time}
    return json.dumps({"SuppressedDestinationSummaries": [row], "NextToken": "a"})


def sparkpost(source, **kind):
    row = {"recipient": ANN, "source": source, "created": ISO, "updated": "2024-06-01"} | kind
    return json.dumps({"results": [row], "links": [{"href": "/next"}], "total_count": 1})


@pytest.mark.parametrize(
    ("text", "reason", "stream"),
    [
        (f"email,created,reason,status\n{ANN},1710498600,No such user,5.1.1", "hard_bounce", ""),
        (f"email,created,ip\n{ANN},1710498600,192.0.2.1", "complaint", ""),
        (f"email,group_id,group_name,created_at\n{ANN},1,News,1710498600", "unsubscribe", "news"),
        (f'address,code,error,created_at\n{ANN},550,Gone,"{RFC}"', "hard_bounce", ""),
        (
            json.dumps({"items": [{"address": ANN, "tags": ["*"], "created_at": RFC}]}),
            "unsubscribe",
            "",
        ),
        (postmark("ManualSuppression", "Recipient"), "unsubscribe", ""),
        (postmark("ManualSuppression", "Customer"), "manual", ""),
        (postmark("SpamComplaint", "Recipient"), "complaint", ""),
        (ses("BOUNCE", 1710498600.0), "hard_bounce", ""),
        (ses("COMPLAINT", ISO), "complaint", ""),
        (sparkpost("List Unsubscribe", type="non_transactional"), "unsubscribe", "news"),
        (sparkpost("Bounce Rule", type="transactional"), "hard_bounce", ""),
        (
            sparkpost("FBL", transactional=True, non_transactional=False),
            "complaint",
            "transactional",
        ),
        (
            f"List\r\n E-Mail ;REASON;Date;\r\n;;;\r\n {ANN} ;Spam Trap;15.03.2024 10:30;",
            "spam_trap",
            "",
        ),
        (
            f"sep=\t\nreason\temail\tdate\nmanual\tAnn <{ANN}>\t{ISO}\nreason\temail\tdate",
            "manual",
            "",
        ),
    ],
)
def test_a_dump_keeps_its_reason_date_and_stream(text, reason, stream):
    (listing,) = read(text, renamed={"non_transactional": "news"})

    assert listing[:4] == ("ann@example.org", stream, reason, WHEN)


@pytest.mark.parametrize(
    "date",
    [
        *(ISO, RFC, "1710498600000", "45366.4375", "20240315T103000Z", "2024/03/15 10:30"),
        *("3/15/24 10:30 AM", "15-Mar-2024 11:30:00 +0100", "March 15th, 2024 at 6:30 am EDT"),
    ],
)
def test_every_spelling_of_a_time_is_the_same_time(date):
    assert dated(date) == [show_time(WHEN)]


def test_the_order_of_day_and_month_comes_from_any_row_or_the_operator():
    assert dated("01/02/2024", "13/02/2024")[0].startswith("2024-02-01")
    assert dated("01/02/2024", "02/13/2024")[0].startswith("2024-01-02")
    assert dated("01/02/2024", order="day-first")[0].startswith("2024-02-01")


def test_only_a_time_without_an_offset_is_in_the_given_zone():
    assert dated("2024-03-15 11:30", ISO, zone=ZoneInfo("Europe/Berlin")) == [show_time(WHEN)] * 2


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        ("a@example.org,manual,01/02/2024", "row 2: .*'01/02/2024'.*--date-order"),
        (
            "a@example.org,manual,13/02/2024\nb@example.org,manual,02/13/2024",
            "row 3: .*month-first",
        ),
        ("a@example.org,manual,1.71E+09", "row 2: the date"),
        ("a@example.org,manual,2999-01-01", "row 2: .*future"),
        ("\na@example.org,moved away,", "row 3: the reason 'moved away' is unknown.*--reason"),
        ("a@example.org,,", "row 2: it gives no reason"),
        ("nobody,manual,", "row 2: 'nobody' is not an address"),
        ("a@example.org,manual,,b@example.org", "row 2: it has more cells"),
        pytest.param('"\n",' * 300_000, "row 2: over 1,000,000 characters", id="a long row"),
        ('a@example.org,"manual,\nb@example.org,manual,', "row 2: not valid CSV"),
    ],
)
def test_a_doubtful_row_is_named_with_its_cause(rows, complaint):
    with pytest.raises(BadSuppressionFile, match=complaint):
        read("email,reason,date\n" + rows)


def test_memory_does_not_grow_with_columns_times_rows():
    def file(columns):
        header = ",".join(["email", "date", *(f"c{number}" for number in range(columns))])
        rows = "".join(f"a{number}@example.org,01/02/2024\n" for number in range(1000))
        return f"{header}\n{rows}b@example.org,13/02/2024"

    tracemalloc.start()
    try:
        rows = read(file(1900), reason="manual")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert (len(rows), {row.created_at.month for row in rows}) == (1001, {2})
    assert peak < 5_000_000
    with pytest.raises(BadSuppressionFile, match="more than 2,000 names"):
        read(file(2000), reason="manual")


def test_a_status_is_found_in_a_reply_pasted_from_a_web_page():
    (listing,) = read("email,reason\na@example.org,550\xa05.1.1\xa0Gone")

    assert (listing.reason, listing.smtp_status) == ("hard_bounce", "5.1.1")


def brevo(code):
    row = {"email": ANN, "reason": {"code": code, "message": "Why"}, "blockedAt": ISO}
    return json.dumps({"count": 1, "contacts": [row]})


MAILCHIMP = f"Email Address,Address,SOURCE,Date,{{}}\n{ANN},1 Main St @ Rear,Manual,2020-01-01,{{}}"
MANDRILL = f"email,reason,detail,created_at,expires_at,expires_at\n{ANN},{{}},,{ISO},a,b"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (MAILCHIMP.format("UNSUB_TIME,UNSUB_REASON,UNSUB_REASON", f"{ISO},,SPAM"), "unsubscribe"),
        (MAILCHIMP.format("CLEAN_TIME,Address", f"{ISO},2 Side St"), "hard_bounce"),
        (f"email_address,status,last_changed\n{ANN},cleaned,{ISO}", "hard_bounce"),
        (f"address,email,reason,date\n{ANN},yes,manual,{ISO}", "manual"),
        (f"email,reason,type,date\n{ANN},complaint,soft,{ISO}", "complaint"),
        (MANDRILL.format("hard-bounce"), "hard_bounce"),
        (MANDRILL.format("custom"), "manual"),
        (brevo("contactFlaggedAsSpam"), "complaint"),
        (brevo("unsubscribedViaMA"), "unsubscribe"),
        (brevo("adminBlocked"), "manual"),
    ],
)
def test_the_columns_that_matter_are_found_among_others(text, reason):
    assert [row[:4] for row in read(text)] == [("ann@example.org", "", reason, WHEN)]


@pytest.mark.parametrize(
    ("columns", "cells", "count", "with_reason"),
    [
        ("reason,detail", "soft-bounce,smtp;552 5.2.2 Full", "soft", 0),
        ("Type,Details", "SoftBounce,550 5.2.2 Full", "soft", 0),
        ("Type,Details", "Blocked,554 5.7.1 Listed", "soft", 0),
        ("Type,TypeCode,Inactive", "Unknown,2048,false", "soft", 0),
        ("reason,bounceType", "Bounce,Transient", "soft", 0),
        ("Status,Bounce Detail", "soft-bounced,550 Full", "soft", 0),
        ("event,reason", "softBounces,550 Full", "soft", 0),
        ("reason,detail", "blocked,554 Listed", "soft", 1),
        ("status,reason", "4.2.2,Full", "soft", 1),
        ("status", "subscribed", "active", 1),
        ("emailBlacklisted", "false", "active", 1),
    ],
)
def test_a_row_that_is_no_reason_to_suppress_is_counted(columns, cells, count, with_reason):
    text = f"email,{columns}\n{ANN},{cells}"

    assert read_suppression_file(text, ImportOptions(())) == ([], {"rows": 1, count: 1})
    assert len(read(text, reason="hard_bounce")) == with_reason


def test_two_address_columns_of_one_name_must_agree():
    with pytest.raises(BadSuppressionFile, match="row 2: two columns are named email"):
        read("email,Email\na@example.org,b@example.org", reason="manual")


def test_text_before_json_is_named_as_the_cause():
    with pytest.raises(BadSuppressionFile, match="before the JSON"):
        read("// saved today\n" + ses("BOUNCE", ISO))


def test_a_bare_list_takes_the_operators_reason_and_stream():
    listings = read(
        "a@example.org\nx\nb@example.org", reason="manual", stream="news", skip_invalid=True
    )

    assert [listing[:3] for listing in listings] == [
        (f"{x}@example.org", "news", "manual") for x in "ab"
    ]


def test_of_two_rows_for_one_address_the_complaint_is_kept():
    (listing,) = read(ses("BOUNCE", ISO) + ses("COMPLAINT", ISO) + ses("BOUNCE", ISO))

    assert listing.reason == "complaint"


listings = st.builds(
    SuppressionRow,
    address=st.text("a'=+-/%é", min_size=1, max_size=4).map("{}@example.org".format),
    stream=st.sampled_from(["", "news"]),
    reason=st.sampled_from(["complaint", "unsubscribe", "manual"]),
    created_at=st.integers(0, 1_700_000_000).map(lambda n: datetime.fromtimestamp(n, UTC)),
    detail=st.text("a'=+-@\",;\r\n\t é", max_size=8).map(lambda text: text.strip() or None),
    smtp_status=st.sampled_from([None, "5.1.1"]),
)


@given(st.lists(listings, max_size=4, unique_by=lambda listing: listing[:2]))
def test_an_export_reads_back_unchanged(rows):
    assert read(write.CSV_HEADER + write.as_csv(rows)) == rows
    assert read(f"[{','.join(map(write.as_json, rows))}]") == rows


PIECES = [*'[]{}",;:\n\r\0/ 1', "email", "reason", "date", "manual", ANN, '"email":', "null"]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_text_is_read_or_refused_in_words(text):
    try:
        found = read(text, reason="manual")
    except BadSuppressionFile:
        return
    assert all("@" in listing.address for listing in found)
