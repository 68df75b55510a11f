"""Structured fields in 7 bits, judged by the standard library's parser."""

import email
import email.policy
from email.header import decode_header, make_header
from email.utils import getaddresses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from waybill_engine.mail.encode_field import encode_field

NAMES = ["To", "List-Id", "List-Help", "References", "Date", "Content-Type", "Keywords", "X-Note"]

words = st.text(st.characters(categories=["L", "N"]), min_size=1, max_size=30)
names = st.lists(words | st.sampled_from(["a,", "b:", "c;", "(d)", "e."]), max_size=5).map(
    lambda rest: " ".join(["é", *rest])
)
marks = st.sampled_from([*'"\\()<>,;:@=* \t', "é", "a", "=?utf-8?q?=0D=0A?=", "x" * 600])


def value_of(name, value):
    field = encode_field(name, value)
    assert field.isascii()
    assert all(len(line) <= 76 for line in field.split("\r\n")[1:] if "=?" in line)
    return field.replace("\r\n", "").removeprefix(f"{name}: ")


def parsed(name, value):
    return email.message_from_string(encode_field(name, value), policy=email.policy.default)[name]


def decoded(text):
    return str(make_header(decode_header(text)))


@given(st.sampled_from(NAMES), st.lists(marks, max_size=20).map("".join))
def test_any_value_gives_one_field_in_lines_that_fit(name, value):
    field = encode_field(name, value)
    first, *rest = field.removesuffix("\r\n").split("\r\n")

    assert first.startswith(f"{name}:") and field.endswith("\r\n")
    assert all(line[0] in " \t" and line.strip() for line in rest)
    assert all(
        len(line.encode()) <= 998 and line.expandtabs().isprintable() for line in [first, *rest]
    )
    assert field.isascii() or name == "To"


@given(names, st.sampled_from(["{}", '"{}"']))
def test_a_lists_id_stays_readable_after_any_description(name, form):
    description, _, id = value_of("List-Id", f"{form.format(name)} <a.example>").rpartition(" ")

    assert (decoded(description), id) == (name, "<a.example>")


@given(st.lists(names, min_size=1, max_size=4))
def test_a_list_of_mailboxes_keeps_its_names_and_addresses(given_names):
    boxes = [(name, f"a{number}@example.com") for number, name in enumerate(given_names)]
    value = value_of("Cc", ", ".join(f'"{name}" <{address}>' for name, address in boxes))

    assert [(decoded(name), address) for name, address in getaddresses([value])] == boxes


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("Müller, Hans <h@example.com>, b@example.com", ["Müller, Hans", ""]),
        ("Équipe: Zoë <h@example.com>, b@example.com;", ["Zoë", ""]),
        ("h@example.com (a (é) b), Zoë <b@example.com>", ["", "Zoë"]),
    ],
)
def test_commas_groups_and_nested_comments_hide_no_address(value, expected):
    field = parsed("To", value)

    assert [each.addr_spec for each in field.addresses] == ["h@example.com", "b@example.com"]
    assert [each.display_name for each in field.addresses] == expected


@pytest.mark.parametrize(
    ("name", "value", "start"),
    [
        ("List-Id", "<news.café.example>", "<news.xn--caf-dma.example>"),
        ("Errors-To", "a@café.example", "a@xn--caf-dma.example"),
        ("List-Help", "<https://example.com/é> (Aidé)", "<https://example.com/%C3%A9> "),
        ("Archived-At", "https://example.com/é", "https://example.com/%C3%A9"),
        ("Date", "Mon, 1 Jan 2024 10:00:00 +0100 (Mitteleuropäisch)", "Mon, 1 Jan 2024 10:00:00 "),
        ("References", "<a@example.com> " * 99 + "(é)", "<a@example.com> " * 99),
    ],
)
def test_what_a_program_reads_is_never_an_encoded_word(name, value, start):
    assert value_of(name, value).startswith(start)


@pytest.mark.parametrize(
    "given_name", ['name="März.pdf"', 'name*0="M"; name*1="ärz.pdf"', "name*=utf-8''März.pdf"]
)
def test_parameters_keep_their_values(given_name):
    value = f'multipart/mixed; boundary="{"b" * 70}"; {given_name}'

    assert dict(parsed("Content-Type", value).params) == {"boundary": "b" * 70, "name": "März.pdf"}
    assert f'boundary="{"b" * 70}"' in value_of("Content-Type", value)
