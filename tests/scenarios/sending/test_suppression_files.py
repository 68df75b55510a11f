"""Importing and exporting suppressions over HTTP."""

import pytest


def upload(sender, content, **options):
    return sender.request("POST", "/v1/suppression-files", content=content, params=options)


@pytest.mark.parametrize("format", ["csv", "json"])
def test_an_export_is_imported_without_loss(node, new_sender, format):
    first, second = (new_sender(node, test=True) for _ in range(2))
    text = "email;reason;date;detail\nb@example.org;bounce;2026-01-02;=é\na@example.org;spam;;\n"
    report = upload(first, text.encode("utf-16"), encoding="utf-16").json()
    assert (report["added"], report["reasons"]) == (2, {"complaint": 1, "hard_bounce": 1})

    def export(sender):
        return sender.request("GET", "/v1/suppression-files", params={"format": format}).content

    assert upload(second, export(first), dryRun=True).json()["added"] == 2
    assert b"example" not in export(second)
    upload(second, export(first)).raise_for_status()
    assert export(second) == export(first)


@pytest.mark.parametrize(
    ("content", "options", "field", "cause"),
    [
        (b"", {}, "file", "the file is empty"),
        (b"a@example.org", {}, "reason", "give a reason for such rows"),
        (b"email\nnobody", {"reason": "manual"}, "skipInvalid", "row 2: 'nobody' is not"),
        (b"email\n\xe9@example.org", {}, "encoding", "is not utf-8 text"),
        (b"email\n", {"encoding": "zlib"}, "encoding", "is not a text encoding"),
        (b"email\n", {"encoding": "punycode"}, "encoding", "is not a text encoding"),
        (b"email,date\na@example.org,--stream", {"reason": "manual"}, "file", "date '--stream'"),
        (
            b"[" + b'{"email":"a@b.org","type":"soft"},' * 250_000 + b'"a"]',
            {},
            "file",
            "250,000 rows",
        ),
        (b"email\n", {"timezone": "Mars"}, "timezone", "is not a zone"),
        (b"email\n", {"mapStream": "a=b"}, "mapStream", "has no stream 'b'"),
        (b"[" + b"[]," * 1_100_000, {}, "file", "more than 2,000,000 values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_the_parameter_that_helps(
    sandbox, content, options, field, cause
):
    response = upload(sandbox, content, **options)

    (problem,) = response.json()["error"]["fields"]
    assert (response.status_code, problem["path"]) == (400, field)
    assert cause in problem["message"] and "(--" not in problem["message"]
