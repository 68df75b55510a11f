"""Addresses as people paste them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from waybill_engine.mail.pasted import pasted_address

FORMS = [
    *"{0} <{0}> ({0}) [{0}] `{0}` '{0}' \"{0}\" “{0}” {0}; {0}, {0}. mailto:{0}".split(),
    "Ann <{0}>,",
    "To: Ann Lee <{0}>",
    "{0}<mailto:{0}>",
    "Ann [mailto:{0}]",
    "Ann <MAILTO:{0}>",
    "mailto:{0}?subject=Hi&cc=b@example.org",
    "\u200b{0}\xa0",
]


@given(st.from_regex(r"[a-z0-9]([a-z0-9'+_-]{0,8}[a-z0-9])?@[a-z]{1,8}\.org", fullmatch=True))
def test_every_form_gives_the_address(address):
    assert {pasted_address(form.format(address)).key for form in FORMS} == {address}


def test_a_link_is_decoded_and_a_plain_address_is_not():
    assert pasted_address("mailto:a%2Bb%40example.org").key == "a+b@example.org"
    assert pasted_address("a%2Bb@example.org").key == "a%2bb@example.org"


@pytest.mark.parametrize(
    "text", ["", "ann", "ann lee@example.org", "a@x.org, b@x.org", "a@x.org<mailto:b@x.org>"]
)
def test_what_is_not_one_address_is_refused(text):
    with pytest.raises(ValueError, match=r"@|more than one"):
        pasted_address(text)


@given(st.text("ab@.<>[]()\"':;, %?\u200b\0", max_size=30))
def test_any_text_gives_an_address_or_a_value_error(text):
    try:
        address = pasted_address(text)
    except ValueError:
        return
    assert pasted_address(address.key).key == address.key
