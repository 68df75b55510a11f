import pytest
from hypothesis import given
from hypothesis import strategies as st

from waybill_engine.mail.addresses import normal_host, parse_address
from waybill_engine.mail.mailboxes import parse_mailbox, split_mailboxes


@pytest.mark.parametrize(
    ("text", "name", "address"),
    [
        ("  Ann@Example.COM. ", "", "Ann@example.com"),
        ("<a@example.com>", "", "a@example.com"),
        ("Example, Inc. <a@example.com>", "Example, Inc.", "a@example.com"),
        (r'"The \"Desk\" <1>" <a@example.com>', 'The "Desk" <1>', "a@example.com"),
        ('"a@b"@example.com', "", '"a@b"@example.com'),
        ("zoë@Bücher.example", "", "zoë@xn--bcher-kva.example"),
    ],
)
def test_a_mailbox_is_read_as_people_write_it(text, name, address):
    mailbox = parse_mailbox(text)
    assert (mailbox.name, str(mailbox.address)) == (name, address)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "example.com",
        "a@localhost",
        "a@127.0.0.1",
        "a@[127.0.0.1]",
        "a b@example.com",
        "..@example.com",
        "a@example..com",
        "a@-example.com",
        "a\r\nRCPT TO:<b@example.com",
        '"a\r\nb"@example.com',
        "a\u2028b@example.com",
        "Desk\r\nBcc: b@example.com <a@example.com>",
        "a@example.com, B <b@example.com>",
        "x" * 65 + "@example.com",
    ],
)
def test_what_is_not_one_address_is_refused(text):
    with pytest.raises(ValueError, match=r"\w"):
        parse_mailbox(text)


def test_spellings_of_one_address_share_a_key():
    spellings = ["zoë@bücher.example", '"ZOË"@BÜCHER.example.', "zoe\u0308@xn--bcher-kva.example"]
    assert {parse_address(text).key for text in spellings} == {"zoë@xn--bcher-kva.example"}


def test_a_list_splits_between_addresses_and_not_within_names():
    text = 'a@example.com; Example, Inc. <b@example.com>,, "x;y" <c@example.com>, '
    assert [parse_mailbox(piece).name for piece in split_mailboxes(text)] == [
        "",
        "Example, Inc.",
        "x;y",
    ]


def test_a_host_name_is_normalised_once():
    assert normal_host("MX.Bücher.Example.") == "mx.xn--bcher-kva.example"


@given(st.text(st.characters() | st.sampled_from('"\\<>@., \r\n'), max_size=12))
def test_any_accepted_address_is_safe_in_a_command_and_reads_back(local):
    try:
        address = parse_mailbox(f"{local}@example.com").address
    except ValueError:
        return
    assert str(address).isprintable()
    assert parse_address(str(address)) == address
    assert parse_address(address.key).key == address.key
