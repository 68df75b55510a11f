"""Whatever From we accept, other parsers read the address that we checked."""

from email import message_from_bytes, message_from_string, policy
from email.utils import getaddresses

import pytest
from hypothesis import event, given, note, settings
from hypothesis import strategies as st

from waybill_engine.errors import Refusal
from waybill_engine.mail.addresses import parse_address


def message(value):
    return b"From: %b\r\nSubject: Hi\r\n\r\nHello\r\n" % value


@pytest.mark.parametrize(
    "value",
    [
        b"a@example.com",
        b"<A@Example.COM>",
        b'"Doe, \\"J\\" <j>" <a@example.com>',
        b"John Q. Public\r\n\t<a@example.com>",
        b"=?iso-8859-1?Q?J=F6rg?= (Sales) <a@example.com>",
        b"a@example.com (Cron Daemon)",
    ],
)
def test_a_well_formed_from_keeps_its_bytes(submit, value):
    draft, sent = submit(message(value))
    assert draft.sender.key == "a@example.com" and not draft.repairs
    assert sent.endswith(message(value))


@pytest.mark.parametrize(
    ("value", "name", "address", "repair"),
    [
        (b"a@example.com <a@example.com>", "a@example.com", "a@example.com", "from_rewritten"),
        (b"Doe, John <a@example.com>", "Doe, John", "a@example.com", "from_rewritten"),
        (b"Shop: orders <a@example.com>", "Shop: orders", "a@example.com", "from_rewritten"),
        (b"Team: a@example.com;", "", "a@example.com", "from_rewritten"),
        ("Jörg <a@bücher.example>".encode(), "Jörg", "a@xn--bcher-kva.example", "from_rewritten"),
        (b"J\xf6rg <a@example.com>", "Jörg", "a@example.com", "from_rewritten"),
        (b"(Cron Daemon) a@example.com", "Cron Daemon", "a@example.com", "from_rewritten"),
        (b'"J, @ A" via B <a@example.com>,', "J, @ A via B", "a@example.com", "from_rewritten"),
        (b"I <3 Shop <<mailto:a@example.com", "I <3 Shop", "a@example.com", "from_rewritten"),
        (b'"App <a@example.com>"', "App", "a@example.com", "from_rewritten"),
        (b"App <@relay.example:a@example.com>", "App", "a@example.com", "from_rewritten"),
        (b"=?utf-8?q?App_=3Ca=40example.com=3E?=", "App", "a@example.com", "from_rewritten"),
        ("社員 <a@example.com>".encode("iso-2022-jp"), "社員", "a@example.com", "from_rewritten"),
        (b"root (Cron Daemon)", "Cron Daemon", "app@example.com", "from_envelope"),
        (b"Scanner <scan@localhost>", "Scanner", "app@example.com", "from_envelope"),
        (b"Front Desk", "Front Desk", "app@example.com", "from_envelope"),
        (b"<>", "", "app@example.com", "from_envelope"),
    ],
)
def test_a_careless_from_is_written_again(submit, value, name, address, repair):
    draft, sent = submit(message(value))
    (read,) = message_from_bytes(sent, policy=policy.default)["From"].addresses
    assert (read.display_name, read.addr_spec, str(draft.sender)) == (name, address, address)
    assert draft.repairs == (repair,)


@pytest.mark.parametrize(
    "value",
    [
        b"ceo@a.example x.b.example",
        b"ceo@a.example(x).b.example",
        b"ceo@a.example, b@example.com",
        b"<ceo@a.example> <b@example.com>",
        b"ceo@a.example; B <b@example.com>",
        b'"ceo@a.example"@example.com',
        b"=?utf-8?q?ceo=40a.example=3E?=@example.com",
        b"ceo@a.example@example.com",
        b"ann smith@example.com",
        b"a@example.com\r\nFrom: ceo@a.example",
    ],
)
def test_a_from_that_could_name_two_authors_is_refused(submit, value):
    with pytest.raises(Refusal, match="From"):
        submit(message(value))


def test_with_no_author_anywhere_the_refusal_says_so(submit):
    with pytest.raises(Refusal, match="MAIL FROM"):
        submit(b"Subject: Hi\r\n\r\n", "")


PIECES = st.sampled_from(
    [
        *'"\\<>()[]@,;:. \t\0\x0b\x7f\x85\xa0\u2028＠ö',
        *[
            "\r\n ",
            "a",
            "x" * 999,
            "ceo@bank.example",
            "<ceo@bank.example>",
            '"ceo@bank.example"',
            "(c)",
        ],
        *["=?utf-8?q?", "?=", "=?utf-8?q?=3Cceo=40bank.example=3E?=", "=?utf-8?q?=0D=0A?=", '""'],
    ]
)
NOISE = st.lists(PIECES, max_size=5).map("".join)
LOCAL = st.sampled_from(["me", "me", "m..e", '"m e"', "m?=e", "m%e", "m'e"]) | NOISE
HOSTILE = st.one_of(
    st.builds("{}<{}@example.com>".format, NOISE, LOCAL),
    st.builds('"{}" <me@example.com>'.format, NOISE),
    st.builds("{}@example.com ({})".format, LOCAL, NOISE),
    st.builds("{}<me@example.com>{}".format, NOISE, NOISE),
    st.builds("{}me@example.com{}".format, NOISE, NOISE),
)


def key_of(address):
    """Parsers differ on whether they give a local part back with its quotes."""
    local, _, domain = address.rpartition("@")
    return parse_address(f'"{local.strip(chr(34))}"@{domain}').key


@settings(max_examples=1500)
@given(HOSTILE)
def test_python_and_mailauth_read_the_address_that_we_checked(submit, mailauth, value):
    try:
        draft, sent = submit(message(value.encode()))
    except Refusal:
        event("refused")
        return
    (field,) = message_from_string(sent.decode(), policy=policy.default).get_all("From")
    (legacy,) = message_from_string(sent.decode()).get_all("From")
    readings = [
        [f"{each.username}@{each.domain}" for each in field.addresses],
        [address for _, address in getaddresses([legacy.replace("\r\n", "")])],
        mailauth.judge(sent).authors,
    ]
    note(f"{sent!r} is read as {readings}")
    assert [[key_of(address) for address in each] for each in readings] == [[draft.sender.key]] * 3
    assert submit(sent)[1] == sent
