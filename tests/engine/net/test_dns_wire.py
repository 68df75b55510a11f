"""Our reading of DNS responses, judged by dnspython's."""

from itertools import pairwise

import dns.flags
import dns.message
import dns.rcode
import dns.rrset
import pytest
from hypothesis import given
from hypothesis import strategies as st

from waybill_engine.net.dns_wire import Malformed, Query

names = st.lists(st.text("abAB-_0", min_size=1, max_size=8), min_size=1, max_size=3).map(".".join)
ttls = st.integers(0, 100_000)
VALUES = {
    "A": st.ip_addresses(v=4).map(str),
    "AAAA": st.ip_addresses(v=6).map(str),
    "MX": st.builds("{} {}.".format, st.integers(0, 65535), names),
    "TXT": st.text("v=ST 1;", max_size=200).map('"{}"'.format),
    "TLSA": st.binary(min_size=32, max_size=32).map(lambda digest: f"3 1 1 {digest.hex()}"),
}


@st.composite
def exchanges(draw):
    """A query, and a response with aliases, records of other names, and perhaps no answer."""
    type = draw(st.sampled_from(sorted(VALUES)))
    chain = draw(st.lists(names, min_size=2, max_size=5, unique_by=str.lower))
    stranger = chain.pop()
    query = Query.new(chain[0], type)
    response = dns.message.make_response(dns.message.from_wire(query.wire))
    response.flags |= draw(st.sampled_from([0, dns.flags.AD]))

    def add(section, name, type, values):
        section.append(dns.rrset.from_text(f"{name}.", draw(ttls), "IN", type, *values))

    add(response.answer, stranger, type, [draw(VALUES[type])])
    for alias, target in pairwise(chain):
        add(response.answer, alias, "CNAME", [f"{target}."])
    if values := draw(st.lists(VALUES[type], max_size=4)):
        add(response.answer, chain[-1].swapcase(), type, values)
    else:
        add(response.authority, chain[-1], "SOA", [f"ns. admin. 1 2 3 4 {draw(ttls)}"])
    return query, response.to_wire(max_size=65535, want_shuffle=False)


@given(exchanges())
def test_a_response_is_read_as_dnspython_reads_it(exchange):
    query, wire = exchange
    theirs = dns.message.from_wire(wire)
    chain = theirs.resolve_chaining()

    ours = query.read(wire)

    assert set(ours.records) == set(chain.answer or ())
    assert (ours.ttl, ours.secure) == (chain.minimum_ttl, bool(theirs.flags & dns.flags.AD))


@given(exchanges(), st.data())
def test_damaged_bytes_are_read_ignored_or_called_malformed(exchange, data):
    query, wire = exchange
    at = data.draw(st.integers(0, len(wire) - 1))
    damaged = wire[:at] + data.draw(st.binary(max_size=4)) + wire[at + data.draw(ttls) % 300 :]
    try:
        response = query.read(damaged)
    except Malformed:
        return
    assert response is None or all(record.rdtype == query.type for record in response.records)


def respond(query):
    return dns.message.make_response(dns.message.from_wire(query.wire))


def test_a_response_to_another_question_is_ignored():
    query = Query.new("example.org", "MX")
    others = [
        query._replace(id=query.id ^ 1),
        Query.new("example.net", "MX")._replace(id=query.id),
        Query.new("example.org", "A")._replace(id=query.id),
    ]
    assert [query.read(respond(other).to_wire()) for other in others] == [None] * 3
    assert query.read(query.wire) is None


def test_a_name_that_points_at_itself_is_malformed():
    query = Query.new("example.org", "A")
    question = query.wire[12:-11]
    header = query.id.to_bytes(2) + bytes.fromhex("8180 0001 0001 0000 0000")
    with pytest.raises(Malformed):
        query.read(header + question + (0xC000 + 12 + len(question)).to_bytes(2) + bytes(14))
