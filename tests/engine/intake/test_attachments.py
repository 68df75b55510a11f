"""The limits on a send's files, each tried on both of its sides."""

from base64 import b64encode, encodebytes, urlsafe_b64encode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from waybill_engine.errors import Refusal
from waybill_engine.intake.attachments import check_attachments
from waybill_engine.intake.request import MAX_ATTACHMENT_BYTES, MAX_ATTACHMENTS, AttachmentRequest


def file(filename="a.txt", content="YQ==", **fields):
    return AttachmentRequest(filename, content, **fields)


def of_size(size):
    return file(content=b64encode(bytes(size)).decode())


def checked(request):
    (attachment,) = check_attachments([request])
    return attachment


def refusal(*requests):
    with pytest.raises(Refusal) as raised:
        check_attachments(list(requests))
    return raised.value.type, raised.value.field


def test_the_number_of_files_is_limited():
    most = [file()] * MAX_ATTACHMENTS

    assert len(check_attachments(most)) == MAX_ATTACHMENTS
    assert refusal(*most, file()) == ("attachments_too_many", "attachments")


def test_the_size_limit_is_on_the_decoded_bytes_of_all_files_together():
    large = of_size(MAX_ATTACHMENT_BYTES - 1)

    files = check_attachments([large, of_size(1)])

    assert sum(len(each.content) for each in files) == MAX_ATTACHMENT_BYTES
    assert refusal(large, of_size(2)) == ("attachments_too_large", "attachments")


def test_the_longest_name_and_cid_are_kept_whole():
    attachment = checked(file("n" * 255, cid="c" * 200))

    assert (attachment.filename, attachment.cid) == ("n" * 255, "c" * 200)


@pytest.mark.parametrize(
    ("bad", "field"),
    [
        (file(" "), "filename"),
        (file("n" * 256), "filename"),
        (file("a/b.txt"), "filename"),
        (file("a\\b.txt"), "filename"),
        (file("a\r\nb.txt"), "filename"),
        (file("a\u202etxt.pdf"), "filename"),
        (file(content_type="text"), "contentType"),
        (file(content_type="text/plain; charset"), "contentType"),
        (file(content_type='text/plain; a="b'), "contentType"),
        (file(content_type="text/plain; a=1; A=2"), "contentType"),
        (file(content_type="text/plain; é=1"), "contentType"),
        (file(content_type='text/plain; a*="b c"'), "contentType"),
        (file(content_type='text/plain; a="b\r\nBcc: c"'), "contentType"),
        (file(content_type="text/plain; a=" + "b" * 800), "contentType"),
        (file(cid="c" * 201), "cid"),
        (file(cid="a b"), "cid"),
        (file(content="Y"), "content"),
        (file(content="YQ==YQ=="), "content"),
        (file(content="Für"), "content"),
    ],
)
def test_a_refusal_names_the_file_and_its_field(bad, field):
    assert refusal(file(), bad) == ("attachment_invalid", f"attachments.1.{field}")


@pytest.mark.parametrize("name", ["a.exe", "A.EXE", "a.pdf.js", "a.exe. .", ".bat"])
def test_an_executable_is_refused_however_it_is_spelt(name):
    assert refusal(file(name)) == ("attachment_type_blocked", "attachments.0.filename")


@pytest.mark.parametrize("name", ["exe", "a.exe.txt", "a.json"])
def test_a_name_that_only_resembles_an_executable_is_accepted(name):
    assert checked(file(name)).filename == name


@given(st.binary(max_size=200), st.sampled_from([b64encode, encodebytes, urlsafe_b64encode]))
def test_every_common_form_of_base64_gives_the_same_bytes(content, encode):
    padded = encode(content).decode()

    assert checked(file(content=padded)).content == content
    assert checked(file(content=padded.replace("=", ""))).content == content


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a.ics", "text/calendar"),
        ("a.DOCX", "application/vnd.openxmlformats-officedocument.wordprocessingml.document"),
        ("a.xlsx", "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"),
        ("a.tar.gz", "application/gzip"),
        ("a.webp", "image/webp"),
        ("a.unheard-of", "application/octet-stream"),
        ("pdf", "application/octet-stream"),
    ],
)
def test_the_extension_gives_the_type_on_any_machine(name, expected, monkeypatch):
    monkeypatch.setattr("mimetypes.types_map", {})

    assert checked(file(name)).content_type == expected


@pytest.mark.parametrize(
    ("content_type", "content", "expected"),
    [
        ("text/csv", "é".encode(), {"charset": "utf-8"}),
        ("text/csv", b"\xe9", {}),
        (
            'Text/CSV; Charset="latin1"; header=present;',
            b"a",
            {"charset": "latin1", "header": "present"},
        ),
        ("text/calendar", b"A:1\nMETHOD:CANCEL\n", {"charset": "utf-8", "method": "CANCEL"}),
        ("application/pdf; name=a.exe; name*=utf-8''a.exe; filename*0=a.exe", b"a", {}),
    ],
)
def test_parameters_are_kept_and_completed_from_the_file(content_type, content, expected):
    request = file(content=b64encode(content).decode(), content_type=content_type)

    assert dict(checked(request).parameters) == expected
