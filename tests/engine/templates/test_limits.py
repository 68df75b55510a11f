"""No template or value can take much time or memory, or leave its place in the message."""

from html import unescape

import pytest
from hypothesis import given
from hypothesis import strategies as st

from waybill_engine.errors import Refusal
from waybill_engine.intake.personalise import CutText
from waybill_engine.templates.compiled import CompiledTemplate
from waybill_storage.accounts.templates import TemplateContent, TemplateVariable

DOUBLING = "{{% assign x = x %}}{{% for n in (1..99) %}}{{% assign x = x | {0}: x %}}{{% endfor %}}"
LOOP = "{% for a in (1..9999) %}"


def compiled(html, subject=None):
    return CompiledTemplate(TemplateContent(subject, html, None, [TemplateVariable("x", False)]))


@pytest.mark.parametrize(
    ("source", "value", "cause"),
    [
        (LOOP * 3 + "{% endfor %}" * 3, None, "too long"),
        (LOOP + "{% if true %}{% endif %}" * 4000 + "{% endfor %}", None, "too long"),
        (LOOP + "{{ x }}{% endfor %}", "a" * 10_000, "output stream limit"),
        ("{% for a in (1..x) reversed %}{% endfor %}", 10**12, "range"),
        ("{% if (1..99999999999) contains 'a' %}{% endif %}", None, "range"),
        (DOUBLING.format("append"), "ab", "too large"),
        (DOUBLING.format("times"), 7, "too large"),
        (DOUBLING.format("concat"), ["a"], "too large"),
        ("{{ x | replace: '', x }}", "a" * 100_000, "too large"),
        ("{{ (1..9999) | join: x }}", "a" * 100_000, "too large"),
        ("{{ 'now' | date: x }}", "%999999999Y", "too large"),
        ("{{ 5 | round: x }}", -(10**9), "too large"),
        ("{{ 1 | divided_by: x }}", 0, "divide"),
        ("{{ " * 100_000, None, "line 1: {{ is not closed"),
        ("{% if x %}" * 100 + "{% endif %}" * 100, None, "nesting"),
        ("a\n{% include 'other' %}", None, "line 2"),
        ("{{ x | shout }}", None, "no filter 'shout'"),
        ("{% if x contains 1 %}{% endif %}" * 501, None, "contains more than"),
        ("{{ nmae }}", None, "uses 'nmae'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_harmful_or_wrong_template_is_refused_by_its_cause(source, value, cause):
    with pytest.raises(Refusal) as refusal:
        compiled(source).fill({"x": value}, 0.3)

    assert refusal.value.type == "invalid_template" and cause in str(refusal.value)


def test_a_raw_block_may_hold_open_markup():
    assert compiled("{% raw %}{{ open{% endraw %}").fill({}).html == "{{ open"


def test_no_attribute_of_python_is_reachable():
    assert compiled("{{ x.__class__ }}{{ x.upper }}").fill({"x": "a"}).html == ""


@given(st.text().filter(lambda text: "\r" not in text))
def test_a_value_is_text_in_html_and_one_line_in_the_subject(value):
    subject, html, _ = compiled("{{ x }}", "{{ x }}").fill({"x": value})

    assert unescape(html) == value and not {*"<>\"'"} & {*html}
    assert len((subject or "-").splitlines()) == 1


@given(st.text("ab-", max_size=20), st.text("ab-", min_size=1, max_size=3), st.text("ab-"))
def test_one_substitution_is_a_replacement_and_its_size_is_never_understated(text, key, value):
    cut = CutText(text, [key])

    assert cut.filled({key: value}) == text.replace(key, value) and cut.filled({}) == text
    assert cut.size({key: value}) >= len(cut.filled({key: value}))
