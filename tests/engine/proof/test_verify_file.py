"""The offline verifier, on the manual's vectors and on chains signed with their key."""

import io
import json
from hashlib import sha256
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given, settings
from hypothesis import strategies as st

from waybill_engine.proof import read_json, verify_file
from waybill_engine.proof.signatures import key_id
from waybill_storage.ledger import chain

PAGE = (Path(__file__).parents[3] / "docs/proof.md").read_text("utf-8")
BLOCKS = PAGE.partition("## Test vectors")[2].split("```")[1::2]
STEPS, EXPORT, RECEIPT = (block.partition("\n")[2] for block in BLOCKS)
VECTOR = dict(line.split(maxsplit=1) for line in STEPS.splitlines())
PRIVATE = Ed25519PrivateKey.from_private_bytes(bytes.fromhex(VECTOR["seed"]))
PUBLIC = bytes.fromhex(VECTOR["publicKey"])
ACCOUNT = json.loads(RECEIPT)["account"]


def verify(text):
    return verify_file.verify(io.StringIO(text), [PUBLIC])


def problem(lines):
    return verify("\n".join(map(json.dumps, lines))).problem


def sign(**facts):
    facts = {"format": 1, "account": ACCOUNT, "keyId": VECTOR["keyId"], **facts}
    return facts | {"signature": PRIVATE.sign(chain.canonical(facts)).hex()}


def export(*events, after=0, start=chain.GENESIS, erased=()):
    hash, to = start, after + len(events)
    heading = {"after": after, "prevHash": start.hex(), "to": to}
    lines = [json.loads(EXPORT.splitlines()[0]) | heading]
    for seq, (type, detail) in enumerate(events, after + 1):
        detail_hash = sha256(chain.canonical(detail)).hexdigest()
        fields = {"at": "2026-08-26T09:14:02.418Z", "id": f"evt_{seq}", "type": type}
        digest = chain.digest(account=ACCOUNT, detail_hash=detail_hash, message=None, **fields)
        fields |= {"detail": detail, "detailHash": detail_hash, "prevHash": hash.hex()}
        hash = chain.link(hash, seq, digest)
        lines.append({"kind": "event", "seq": seq, "messageId": None, "hash": hash.hex(), **fields})
    end = sign(type="export", after=after, seq=to, hash=hash.hex(), erased=erased)
    return [*lines, {"kind": "end", "statement": end}]


def test_the_published_steps_lead_to_the_published_files():
    detail_hash, digest = (sha256(VECTOR[name].encode()) for name in ("detail", "fields"))
    hash = sha256(bytes(32) + (1).to_bytes(8) + digest.digest())

    assert PRIVATE.public_key().public_bytes_raw() == PUBLIC and key_id(PUBLIC) == VECTOR["keyId"]
    assert PRIVATE.sign(VECTOR["signed"].encode()).hex() == VECTOR["signature"]
    for name, value in {"detailHash": detail_hash, "digest": digest, "hash": hash}.items():
        assert value.hexdigest() == VECTOR[name] and VECTOR[name] in RECEIPT
    assert VECTOR["signature"] in RECEIPT and VECTOR["signature"] in EXPORT
    assert [(r.intact, r.events) for r in map(verify, (RECEIPT, EXPORT))] == [(True, 1), (True, 2)]


def test_an_export_cut_anywhere_after_its_heading_is_broken():
    for length in range(EXPORT.index("\n"), len(EXPORT.rstrip())):
        assert not verify(EXPORT[:length]).intact


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.text(), st.integers(0, 70_000), st.sampled_from([None, 2, "\t"]), st.booleans())
def test_neither_layout_nor_the_end_of_a_chunk_matters(text, padding, indent, escaped):
    lines = export(("a", {"pad": "x" * padding}), *[("b", {"text": text, "n": [12345, None]})] * 99)
    saved = [json.dumps(v, indent=indent, ensure_ascii=escaped, sort_keys=True) for v in lines]

    for whole in ("\r\n\r\n".join(saved), f"[{','.join(saved)}]"):
        report = verify(whole)
        assert (report.problem, report.events) == (None, 100)


def test_a_blank_detail_needs_a_later_erasure_or_the_closing_statement():
    blank, erasure = ("accepted", None), ("recipient.erased", {"seqs": [2]})

    assert problem(export(("a", {}), blank, erasure)) is None
    assert problem(export(("a", {}), blank, erased=[2])) is None
    assert "event 1 is blank" in problem(export(blank, blank, erasure))
    assert "event 2 is blank" in problem(export(erasure, blank))


def test_a_missing_start_needs_a_signed_pruning_at_that_very_place():
    start = sha256(b"event 7").digest()
    genuine = sign(type="chain.pruned", seq=7, hash=start.hex())

    def pruned(statement, after=7):
        return problem(export(("chain.pruned", {"statement": statement}), after=after, start=start))

    assert pruned(genuine) is None
    assert "no signed record" in pruned(genuine, after=8)
    assert "no signed record" in problem(export(("a", {}), after=7, start=start))
    assert "signature" in pruned(genuine | {"seq": 8}, after=8)
    assert "purpose" in pruned(sign(seq=7, hash=start.hex()))


def test_a_chain_rehashed_under_its_old_closing_statement_is_broken():
    genuine, rewritten = export(("bounced", {})), export(("delivered", {}))
    assert "closing statement signs" in problem([*rewritten[:-1], genuine[-1]])


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"to":"ada', '"to":"eve@example.org","to":"ada', "same key twice"),
        ('"messageId":null', '"messageId":NaN', "not an integer"),
        ('"seq":2,"id"', '"seq":2,"read":true,"id"', "unknown field"),
        ("é", "\udce9", "not UTF-8"),
        ('"news"', '{"a":' * 100_000, "nested too deeply"),
        ('{"kind":"end"', '{kind:"end"', "line 5"),
    ],
    ids=range(6),
)
def test_what_cannot_have_been_signed_is_a_break_with_its_cause(old, new, cause):
    assert cause in verify(EXPORT.replace(old, new)).problem


def test_a_value_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(read_json, "MAX_VALUE_LENGTH", 100_000)
    assert "longer than 100,000" in problem(export(("a", {"pad": "x" * 300_000})))


@pytest.mark.parametrize("text", ["", "Dear Ada", "{}", "7", '{"kind":"export","format":2}'])
def test_another_kind_of_file_is_neither_intact_nor_broken(text):
    with pytest.raises(verify_file.NotAProofFile):
        verify(text)


@pytest.mark.parametrize(
    ("signed_at", "is_cut"), [("09:10", True), ("09:14", False), ("09:16", False)]
)
def test_a_checkpoint_past_an_exports_end_shows_a_cut_only_if_it_came_first(signed_at, is_cut):
    *lines, end = export(("stream.created", {}))
    facts = {name: value for name, value in end["statement"].items() if name != "signature"}
    times = {"asOf": "2026-08-26T09:14:30.000Z", "at": "2026-08-26T09:20:00.000Z"}
    lines.append(end | {"statement": sign(**facts | times)})
    kept = sign(seq=2, hash="00" * 32, at=f"2026-08-26T{signed_at}:00.000Z")

    text, evidence = "\n".join(map(json.dumps, lines)), verify_file.Evidence(checkpoints=[kept])
    assert verify_file.verify(io.StringIO(text), [PUBLIC], evidence).intact != is_cut
