"""Verifying a receipt or an export with nothing but public keys, as docs/proof.md specifies."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Annotated, Any, TextIO, TypeVar

import msgspec
from cryptography.x509 import Certificate
from msgspec import Meta, Struct, field

from waybill_engine.proof.comparisons import is_the_message
from waybill_engine.proof.read_json import InvalidProof, values_of
from waybill_engine.proof.signatures import FORMAT, Statement, is_signed, key_id
from waybill_engine.proof.story import tell
from waybill_engine.proof.timestamps import check_timestamp
from waybill_storage.ledger import chain

Json = dict[str, Any]
Hash = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Seq = Annotated[int, Meta(ge=0, le=2**53)]
T = TypeVar("T")

CLOCK_SKEW = timedelta(minutes=1)  # between two nodes that sign


class NotAProofFile(Exception):
    """The file is not a receipt or an export, so it is neither intact nor broken."""


class VerifyResult(Struct, rename="camel"):
    """What was found. The counts of a broken file stop at its first fault."""

    kind: str
    keys_from_file: bool
    trusted_keys: dict[str, str] = field(default_factory=dict)
    intact: bool = False
    problem: str | None = None
    account: str | None = None
    message: str | None = None
    signed_at: str | None = None
    events: int = 0
    checkpoints: int = 0
    erased: int = 0
    pruned: int = 0
    restores: int = 0
    story: list[str] = field(default_factory=list)  # only of an intact file


@dataclass(slots=True)
class Evidence:
    """What the reader has from elsewhere. Each adds a check."""

    timestamp_roots: Sequence[Certificate] = ()
    checkpoints: Sequence[Statement] = ()
    message: bytes | None = None


@dataclass(slots=True)
class _Collected:
    """What is collected on the way through a file, to be judged at its end."""

    listed_keys: dict[str, str] = dataclasses.field(default_factory=dict)
    keys_used: set[str] = dataclasses.field(default_factory=set)
    hashes: dict[int, str | None] = dataclasses.field(default_factory=dict)  # of wanted `seq`s
    statement: Statement = dataclasses.field(default_factory=dict)


class _Part(Struct, rename="camel", forbid_unknown_fields=True):
    """A part of a file. Unknown fields are refused, because no signature covers them."""


class _FileEvent(_Part):
    seq: Seq
    id: str
    message_id: str | None
    type: str
    at: str
    detail: Json | None
    detail_hash: Hash
    hash: Hash
    prev_hash: Hash


class _Link(_Part):
    first: Seq = field(name="from")
    digests: list[Hash]
    checkpoint: Statement


class _Heading(_Part, kw_only=True):
    kind: str
    format: int
    account: str
    public_keys: dict[str, Hash]
    key_rotations: list[Statement] = field(default_factory=list)


class _Receipt(_Heading, kw_only=True):
    message: str
    events: Annotated[list[_FileEvent], Meta(min_length=1)]
    links: list[_Link]
    statement: Statement


class _Export(_Heading, kw_only=True):
    after: Seq
    prev_hash: Hash
    to: Seq


class _EventLine(_FileEvent, tag_field="kind", tag="event"):
    pass


class _CheckpointLine(_Part, tag_field="kind", tag="checkpoint"):
    checkpoint: Statement


class _EndLine(_Part, tag_field="kind", tag="end"):
    statement: Statement


_ExportLine = _EventLine | _CheckpointLine | _EndLine


def verify(
    file: TextIO, public_keys: Sequence[bytes] = (), evidence: Evidence | None = None
) -> VerifyResult:
    """Verify a receipt or an export, or raise `NotAProofFile`.

    If no `public_keys` are given, the keys in the file are trusted.
    """
    values = values_of(file)
    try:
        first = next(values, None)
    except InvalidProof as error:
        raise NotAProofFile(str(error)) from None
    if not isinstance(first, dict) or first.get("kind") not in ("receipt", "export"):
        raise NotAProofFile(
            'it does not start with an object whose "kind" is "receipt" or "export"'
        )
    if first.get("format") != FORMAT:
        raise NotAProofFile(f'its "format" is not {FORMAT}, the only one that this version reads')

    report = VerifyResult(first["kind"], not public_keys, {key_id(k): k.hex() for k in public_keys})
    evidence, found = evidence or Evidence(), _Collected()
    try:
        if report.kind == "receipt":
            receipt = _read(first, _Receipt, "the receipt")
            _check_receipt(receipt, report, found)
            story = tell(receipt.events, receipt.statement)
            story += _check_times(report, found, evidence, receipt.links[-1].checkpoint["seq"])
            story += _check_message(receipt, evidence)
        else:
            heading = _read(first, _Export, "the heading")
            found.hashes = dict.fromkeys(
                c["seq"] for c in evidence.checkpoints if type(c["seq"]) is int
            )
            _check_export(heading, values, report, found)
            since = f" after the first {report.pruned:,}" if report.pruned else ""
            as_of = found.statement.get("asOf", "when the export began")
            story = [f"These were all of the account's events{since}, as of {as_of}."]
            story += _check_times(report, found, evidence, heading.to)
        story += _check_kept(report, found, evidence)
        for _ in values:
            raise InvalidProof(f"something follows the end of the {report.kind}")
    except InvalidProof as error:
        report.problem = str(error)
    except UnicodeEncodeError:
        report.problem = "it holds text that is not UTF-8: was it saved in another encoding?"
    except RecursionError:
        report.problem = "a value is nested too deeply"
    except (LookupError, TypeError, ValueError):  # signed, but not by Waybill
        report.problem = "its statement is malformed"
    else:
        report.intact, report.story = True, story
    return report


def _check_times(
    report: VerifyResult, found: _Collected, evidence: Evidence, last: int
) -> list[str]:
    if not (stamps := found.statement.get("timestamps")):
        return ["No time-stamp vouches for these times. They are the sender's word."]
    if not evidence.timestamp_roots:
        return [
            "It carries a time-stamp, which was not checked, because no root certificate was given."
        ]
    lines = []
    for stamp in stamps:
        seq = stamp["checkpoint"]["seq"]
        if found.hashes.get(seq) != stamp["checkpoint"]["hash"]:
            raise InvalidProof("a time-stamp is for another checkpoint")
        try:
            authority, at = check_timestamp(stamp, evidence.timestamp_roots)
        except ValueError as error:
            raise InvalidProof(f"a time-stamp cannot be verified: {error}") from None
        which = "all of these events" if seq == last else f"the events up to number {seq}"
        lines.append(f"{authority} vouches that {which} were on record by {at}.")
    return lines


def _check_message(receipt: _Receipt, evidence: Evidence) -> list[str]:
    if evidence.message is None:
        return []
    if not (content_hash := (receipt.events[0].detail or {}).get("contentSha256")):
        raise InvalidProof("the message cannot be compared, because its details have been erased")
    if not is_the_message(evidence.message, content_hash):
        raise InvalidProof(
            "the given message is another one, or was changed by more than added fields"
        )
    return [
        "The given message is the one that was sent, apart from header fields added on its way."
    ]


def _check_kept(report: VerifyResult, found: _Collected, evidence: Evidence) -> list[str]:
    """Two signed hashes for one `seq` show that history was rewritten."""
    compared = 0
    for kept in evidence.checkpoints:
        if kept.get("account") != report.account or not is_signed(kept, found.listed_keys):
            raise InvalidProof(
                "a kept checkpoint is not of this account, or not under this file's keys"
            )
        seq, at, statement = kept["seq"], kept["at"], found.statement
        was_cut = (
            "asOf" in statement and seq > statement["seq"] and _is_before(at, statement["asOf"])
        )
        if was_cut or found.hashes.get(seq) not in (None, kept["hash"]):
            cause = ", perhaps by the restore that it records" if report.restores else ""
            raise InvalidProof(
                f"its history was rewritten{cause}: event {seq} is not as signed at {at}"
            )
        compared += found.hashes.get(seq) is not None
    if not evidence.checkpoints:
        return []
    others = len(evidence.checkpoints) - compared
    outside = (
        f" Those that lie outside it, and prove nothing about it: {others:,}." if others else ""
    )
    return [f"Kept checkpoints that it agrees with: {compared:,}.{outside}"]


def _is_before(one: str, other: str) -> bool:
    return datetime.fromisoformat(one) + CLOCK_SKEW < datetime.fromisoformat(other)


def _check_receipt(receipt: _Receipt, report: VerifyResult, found: _Collected) -> None:
    _begin(receipt, report, found)
    report.message = receipt.message
    statement = receipt.statement
    _check_statement(statement, "the receipt's statement", report, found, type="receipt")
    if statement.get("message") != receipt.message:
        raise InvalidProof("the statement is for another message")
    if statement.get("seqs") != [event.seq for event in receipt.events]:
        raise InvalidProof("the events are not those that the statement lists, in its order")
    if statement.get("hashes") not in (None, [event.hash for event in receipt.events]):
        raise InvalidProof("the events are not those that the statement signs")

    unlinked, digests = {}, {}
    for event in receipt.events:
        if event.message_id != receipt.message:
            raise InvalidProof(f"event {event.seq} is of another message")
        unlinked[event.seq], digests[event.seq] = event, _checked_digest(event, receipt.account)
    blank = {event.seq for event in receipt.events if event.detail is None}
    _check_blanks(blank, statement)
    report.erased = len(blank)

    for link in receipt.links:
        if link.first not in unlinked:
            raise InvalidProof(f"the link from {link.first} starts at no event that needs one")
        seq, hash = link.first - 1, bytes.fromhex(unlinked[link.first].prev_hash)
        for seq, digest in enumerate(map(bytes.fromhex, link.digests), link.first):
            hash = chain.link(hash, seq, digest)
            found.hashes[seq] = hash.hex()
            if own := unlinked.pop(seq, None):
                if (digests[seq], own.hash) != (digest, hash.hex()):
                    raise InvalidProof(f"event {seq} is not the one in its link")
                report.events += 1
        _check_checkpoint(link.checkpoint, seq, hash.hex(), report, found)
    if unlinked:
        raise InvalidProof(f"event {min(unlinked)} does not lead to a checkpoint")
    report.restores = len(statement.get("restores") or ())
    _end(statement, report, found)


def _check_export(
    heading: _Export, lines: Iterator[object], report: VerifyResult, found: _Collected
) -> None:
    _begin(heading, report, found)
    seq, hash = heading.after, heading.prev_hash
    start_is_known = (seq, hash) == (0, chain.GENESIS.hex())
    blank: set[int] = set()
    for value in lines:
        line: _ExportLine = _read(value, _ExportLine, f"the line after event {seq}")  # type: ignore[arg-type]
        if isinstance(line, _EndLine):
            break
        if isinstance(line, _CheckpointLine):
            _check_checkpoint(line.checkpoint, seq, hash, report, found)
            found.hashes[seq] = hash
            continue
        if line.seq != seq + 1:
            raise InvalidProof(f"event {seq + 1} is missing: event {line.seq} stands in its place")
        if line.prev_hash != hash:
            raise InvalidProof(f"event {line.seq} does not follow from the one before it")
        _checked_digest(line, heading.account)
        seq, hash = line.seq, line.hash
        if seq in found.hashes:
            found.hashes[seq] = hash
        if line.detail is None:
            blank.add(seq)
            report.erased += 1
        elif line.type == "recipient.erased":
            blank.difference_update(_read(line.detail.get("seqs"), list[int], f"event {seq}"))
        elif line.type in ("chain.pruned", "chain.restored"):
            statement = _read(
                line.detail.get("statement"), Statement, f"the statement of event {seq}"
            )
            _check_statement(
                statement, f"the statement of event {seq}", report, found, type=line.type
            )
            if line.type == "chain.restored":
                report.restores += 1
            elif (statement.get("seq"), statement.get("hash")) == (
                heading.after,
                heading.prev_hash,
            ):
                start_is_known, report.pruned = True, heading.after
        report.events += 1
    else:
        raise InvalidProof(f"it stops after event {seq} of {heading.to}, with no closing statement")

    end = line.statement
    _check_statement(end, "the closing statement", report, found, type="export")
    if (end.get("seq"), end.get("hash")) != (seq, hash):
        raise InvalidProof(f"the events up to {seq} are not those that the closing statement signs")
    if (end.get("after"), end.get("seq")) != (heading.after, heading.to):
        raise InvalidProof("the heading and the closing statement name different events")
    if not start_is_known:
        raise InvalidProof(
            f"what came before event {heading.after + 1} is gone with no signed record"
        )
    _check_blanks(blank, end)
    _end(end, report, found)


def _end(statement: Statement, report: VerifyResult, found: _Collected) -> None:
    """The closing statement covers every event, so it can vouch for the keys before its own."""
    if unknown := found.keys_used - {*report.trusted_keys, *statement.get("earlierKeys", ())}:
        raise InvalidProof(f"a checkpoint names the key {min(unknown)}, which is not trusted")
    report.signed_at, found.statement = statement.get("at"), statement


def _begin(heading: _Heading, report: VerifyResult, found: _Collected) -> None:
    report.account = heading.account
    for id, key in heading.public_keys.items():
        if key_id(bytes.fromhex(key)) != id:
            raise InvalidProof(f"the public key listed as {id} has another id")
    if report.keys_from_file:
        report.trusted_keys = dict(heading.public_keys)
    for voucher in heading.key_rotations:
        purpose = [voucher.get(name) for name in ("format", "account", "type")]
        if not is_signed(voucher, heading.public_keys) or purpose != [FORMAT, None, "key.rotated"]:
            raise InvalidProof("a key rotation does not match its signature")
        if voucher["keyId"] in report.trusted_keys:
            key = _read(voucher.get("publicKey"), Hash, "a key rotation")
            report.trusted_keys[key_id(bytes.fromhex(key))] = key
    found.listed_keys = heading.public_keys | report.trusted_keys


def _checked_digest(event: _FileEvent, account: str) -> bytes:
    detail = event.detail
    if detail is not None and sha256(chain.canonical(detail)).hexdigest() != event.detail_hash:
        raise InvalidProof(f"event {event.seq} has a detail that does not match its hash")
    digest = chain.digest(
        account=account,
        at=event.at,
        detail_hash=event.detail_hash,
        id=event.id,
        message=event.message_id,
        type=event.type,
    )
    if chain.link(bytes.fromhex(event.prev_hash), event.seq, digest).hex() != event.hash:
        raise InvalidProof(f"event {event.seq} does not match its hash")
    return digest


def _check_blanks(blank: set[int], statement: Statement) -> None:
    if unrecorded := blank.difference(_read(statement.get("erased"), list[int], "the statement")):
        raise InvalidProof(
            f"the detail of event {min(unrecorded)} is blank, with no recorded erasure"
        )


def _check_checkpoint(
    checkpoint: Statement, seq: int, hash: str, report: VerifyResult, found: _Collected
) -> None:
    _check_statement(checkpoint, f"the checkpoint at event {seq}", report, found, type=None)
    if (checkpoint.get("seq"), checkpoint.get("hash")) != (seq, hash):
        raise InvalidProof(f"the events up to {seq} are not those that their checkpoint signs")
    report.checkpoints += 1


def _check_statement(
    statement: Statement, name: str, report: VerifyResult, found: _Collected, type: str | None
) -> None:
    keys = report.trusted_keys if type in ("receipt", "export") else found.listed_keys
    if (id := str(statement.get("keyId"))) not in keys:
        raise InvalidProof(f"{name} names the key {id[:64]}, which is not trusted")
    found.keys_used.add(id)
    if not is_signed(statement, keys):
        raise InvalidProof(f"{name} does not match its signature")
    if [statement.get(k) for k in ("format", "account", "type")] != [FORMAT, report.account, type]:
        raise InvalidProof(f"{name} was signed for another account or purpose")


def _read(value: object, shape: type[T], name: str) -> T:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise InvalidProof(f"{name} is malformed: {error}") from None
