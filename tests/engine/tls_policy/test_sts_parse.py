"""The MTA-STS record and policy file."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from waybill_engine.tls_policy.sts_parse import (
    MAX_POLICY_SECONDS,
    BadPolicy,
    Policy,
    announced_id,
    matches_mx,
    parse,
)

labels = st.text("abc019", min_size=1, max_size=5)
hosts = st.lists(labels, min_size=2, max_size=4).map(".".join)
policies = st.builds(
    Policy,
    st.sampled_from(["enforce", "testing", "none"]),
    st.lists(hosts | hosts.map("*.{}".format), min_size=1, max_size=4),
    st.integers(0, MAX_POLICY_SECONDS),
)
GOOD = b"version: STSv1\nmode: enforce\nmx: mx.example.org\nmax_age: 600\n"


@given(policies, st.data())
def test_a_policy_reads_the_same_however_it_was_saved(policy, data):
    fields = [("version", "STSv1"), ("mode", policy.mode), ("max_age", policy.max_age)]
    fields += [("mx", mx + data.draw(st.sampled_from(["", "."]))) for mx in policy.mx]
    space = data.draw(st.sampled_from(["", " ", " \t"]))
    lines = [f"{name}:{space}{value}{space}" for name, value in fields] + ["", "new: a:b"]
    text = data.draw(st.sampled_from(["\n", "\r\n"])).join(data.draw(st.permutations(lines)))
    text = data.draw(st.sampled_from([text, text.upper(), "\ufeff" + text]))

    mode, mx, max_age = parse(text.encode())

    assert (mode, sorted(mx), max_age) == (policy.mode, sorted(policy.mx), policy.max_age)


@given(st.integers(0, len(GOOD)), st.binary(max_size=20))
def test_damage_gives_a_sound_policy_or_a_plain_refusal(at, noise):
    with suppress(BadPolicy):
        policy = parse(GOOD[:at] + noise + GOOD[at:])
        assert 0 <= policy.max_age <= MAX_POLICY_SECONDS
        assert policy.mx and all(mx.isascii() and mx.isprintable() for mx in policy.mx)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"STSv1", b"STSv2", "version"),
        (b"enforce", b"strict", "mode"),
        (b"600", b"-1", "max_age"),
        (b"600", b"9" * 5000, "max_age"),
        (b"mx: mx.example.org", b"", "no mx"),
        (b"mx.example", b"m*.example", "host name"),
    ],
    ids=range(6),
)
def test_a_refusal_names_the_field(old, new, cause):
    with pytest.raises(BadPolicy, match=cause):
        parse(GOOD.replace(old, new))


def test_the_first_of_a_repeated_field_counts_and_max_age_is_capped():
    policy = parse(b"max_age: 9999999999\n" + GOOD + b"mode: none")

    assert policy == ("enforce", ["mx.example.org"], MAX_POLICY_SECONDS)


@given(labels, hosts)
def test_a_wildcard_stands_for_exactly_one_label(label, host):
    assert matches_mx([f"*.{host}"], f"{label}.{host}")
    assert not matches_mx([f"*.{host}"], host)
    assert not matches_mx([f"*.{host}"], f"{label}.{label}.{host}")
    assert not matches_mx([host], f"{label}{host}")


@pytest.mark.parametrize(
    ("texts", "id"),
    [
        (["v=STSv1; id=20160831085700Z;"], "20160831085700Z"),
        (["v=spf1 -all", "v=STSv1;x=y ; id=a"], "a"),
        (["v=STSv1; id=a", "v=STSv1; id=b"], None),
        (["v=STSv1; id=" + "a" * 33], None),
        (["v=STSv10; id=a"], None),
        (["v=STSv1;"], None),
    ],
)
def test_exactly_one_sound_record_announces_a_policy(texts, id):
    assert announced_id(texts) == id
