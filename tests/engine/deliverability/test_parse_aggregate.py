"""Aggregate reports read the same in every wrapping, and a bad one is refused by its cause."""

import gzip
import io
from base64 import encodebytes
from contextlib import suppress
from datetime import date
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZipFile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.dmarc_reports import mail_with, record, report
from waybill_engine.deliverability import parse_aggregate
from waybill_engine.deliverability.parse_aggregate import BadReport, ReportRow, reports_in

XML = report("shop.example", record("192.0.2.1", 7, "shop.example", selector="s1"))
ROW = ReportRow("192.0.2.1", "shop.example", 7, "none", True, True, (("shop.example", "s1"),))
BARE = XML.partition(b"?>")[2]


def zipped(*files, method=ZIP_DEFLATED):
    with ZipFile(data := io.BytesIO(), "w", method) as archive:
        for number, content in enumerate(files):
            archive.writestr(f"{number}.xml", content)
    return data.getvalue()


@pytest.mark.parametrize(
    "raw",
    [
        mail_with(XML, "text/xml"),
        mail_with(gzip.compress(XML), "application/octet-stream"),
        mail_with(gzip.compress(XML) + b"\r\n", "application/gzip"),
        mail_with(zipped(XML), "application/x-zip-compressed"),
        mail_with(zipped(XML), "application/gzip"),
        b"Content-Type: application/zip\r\nContent-Transfer-Encoding: base64\r\n\r\n"
        + encodebytes(zipped(XML)).replace(b"\n", b"\r\n"),
        b"Subject: Report\r\n\r\n" + XML,
        mail_with(b"\xef\xbb\xbf" + XML),
        mail_with(b"\r\n " + XML + b"\0\0"),
        mail_with(XML.decode().replace("UTF-8", "UTF-16").encode("utf-16")),
        mail_with(XML.replace(b"UTF-8", b"windows-1252").replace(b"<email>", b"<email>\xe9")),
        mail_with(XML.replace(b"<feedback", b'<feedback xmlns="urn:ietf:params:xml:ns:dmarc-2.0"')),
        mail_with(b'<xs:schema xmlns:xs="http://www.w3.org/2001/XMLSchema">' + BARE),
        mail_with(XML.replace(b">pass<", b">\n Pass <").replace(b"shop.", b"Shop.")),
        mail_with(XML.replace(b"192.0.2.1", b"::ffff:192.0.2.1")),
        mail_with(XML.replace(b"</feedback>", record("", 0, "").encode() + b"</feedback>")),
    ],
    ids=lambda _: "",
)
def test_every_wrapping_gives_the_same_report(raw):
    (read,) = reports_in(raw)

    assert (read.domain, read.day, read.rows) == ("shop.example", date(2026, 3, 2), [ROW])


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (b"%PDF-1.4", "no aggregate report"),
        (XML[:-30], "cut short"),
        (XML.replace(b"<email>", b"<email><"), "cannot be read"),
        (XML.replace(b"<email>", b"<email>\xe9"), "cannot be read"),
        (XML.replace(b"UTF-8", b"nonsense"), "cannot be read"),
        (XML.replace(b">7<", b">-7<"), "not a count"),
        (XML.replace(b"192.0.2.1", b"here"), "not a source address"),
        (XML.replace(b"<begin>", b"<begin>9e99"), "date_range"),
        (XML.replace(b"report_id", b"other"), "no report_id"),
        (b'<!DOCTYPE feedback [<!ENTITY a "b">]>' + BARE, "document type"),
        (b"<feedback>" + b"<a>" * 100, "nested too deeply"),
        (gzip.compress(b"<feedback a='" + b"a" * 1_000_000), "value of more than"),
        (gzip.compress(XML + b" " * 3_000_000), "expands to more than 2 MiB"),
        (gzip.compress(b"<feedback>" + b"<a/>" * 100_000), "few records"),
        (gzip.compress(XML)[:-6], "damaged"),
        (zipped(XML)[:-30], "damaged"),
        (zipped(XML, method=ZIP_BZIP2), "damaged"),
        (zipped(*[XML] * 21), "more than 20 files"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_report_is_refused_by_its_cause(file, cause, monkeypatch):
    monkeypatch.setattr(parse_aggregate, "MAX_XML_BYTES", 2 << 20)

    with pytest.raises(BadReport, match=cause):
        reports_in(mail_with(file))


@given(
    st.sampled_from([XML, zipped(XML), gzip.compress(XML)]), st.integers(0), st.binary(max_size=4)
)
def test_damage_anywhere_gives_a_report_or_a_refusal(file, place, patch):
    place %= len(file)
    with suppress(BadReport):
        (read,) = reports_in(mail_with(file[:place] + patch + file[place + 2 :]))
        assert file is XML or read.rows == [ROW]  # an archive has a checksum
