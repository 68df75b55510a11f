"""Verifying a receipt or an export with nothing but public keys, as docs/proof.md specifies."""

import json
import re
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Annotated, Any, NoReturn, TextIO, TypeVar

import msgspec
from msgspec import Meta, Struct, field

from waybill_engine.proof.signatures import FORMAT, Statement, is_signed, key_id
from waybill_storage.ledger import chain

MAX_VALUE_LENGTH = 64 << 20  # characters in a receipt, or in one line of an export
_CHUNK = 1 << 16
_BETWEEN_VALUES = re.compile(r"[\s,\[\]]*")  # `jq -s` makes an array of an export

Json = dict[str, Any]
Hash = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
Seq = Annotated[int, Meta(ge=0, le=2**53)]
T = TypeVar("T")


class NotAProofFile(Exception):
    """The file is not a receipt or an export, so it is neither intact nor broken."""


class _Invalid(Exception):
    pass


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


class _Heading(_Part):
    kind: str
    format: int
    account: str
    public_keys: dict[str, Hash]


class _Receipt(_Heading):
    message: str
    events: Annotated[list[_FileEvent], Meta(min_length=1)]
    links: list[_Link]
    statement: Statement


class _Export(_Heading):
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


def verify(file: TextIO, public_keys: Sequence[bytes] = ()) -> VerifyResult:
    """Verify a receipt or an export, or raise `NotAProofFile`.

    If no `public_keys` are given, the keys in the file are trusted.
    """
    values = _values(file)
    try:
        first = next(values, None)
    except _Invalid as error:
        raise NotAProofFile(str(error)) from None
    if not isinstance(first, dict) or first.get("kind") not in ("receipt", "export"):
        raise NotAProofFile(
            'it does not start with an object whose "kind" is "receipt" or "export"'
        )
    if first.get("format") != FORMAT:
        raise NotAProofFile(f'its "format" is not {FORMAT}, the only one that this version reads')

    report = VerifyResult(first["kind"], not public_keys, {key_id(k): k.hex() for k in public_keys})
    try:
        if report.kind == "receipt":
            _check_receipt(_read(first, _Receipt, "the receipt"), report)
        else:
            _check_export(_read(first, _Export, "the heading"), values, report)
        for _ in values:
            raise _Invalid(f"something follows the end of the {report.kind}")
    except _Invalid as error:
        report.problem = str(error)
    except UnicodeEncodeError:
        report.problem = "it holds text that is not UTF-8: was it saved in another encoding?"
    except RecursionError:
        report.problem = "a value is nested too deeply"
    else:
        report.intact = True
    return report


def _check_receipt(receipt: _Receipt, report: VerifyResult) -> None:
    _begin(receipt, report)
    report.message = receipt.message
    statement = receipt.statement
    _check_statement(statement, "the receipt's statement", report, type="receipt")
    if statement.get("message") != receipt.message:
        raise _Invalid("the statement is for another message")
    if statement.get("seqs") != [event.seq for event in receipt.events]:
        raise _Invalid("the events are not those that the statement lists, in its order")

    unlinked, digests = {}, {}
    for event in receipt.events:
        if event.message_id != receipt.message:
            raise _Invalid(f"event {event.seq} is of another message")
        unlinked[event.seq], digests[event.seq] = event, _checked_digest(event, receipt.account)
    blank = {event.seq for event in receipt.events if event.detail is None}
    _check_blanks(blank, statement)
    report.erased = len(blank)

    for link in receipt.links:
        if link.first not in unlinked:
            raise _Invalid(f"the link from {link.first} starts at no event that needs one")
        seq, hash = link.first - 1, bytes.fromhex(unlinked[link.first].prev_hash)
        for seq, digest in enumerate(map(bytes.fromhex, link.digests), link.first):
            hash = chain.link(hash, seq, digest)
            if own := unlinked.pop(seq, None):
                if (digests[seq], own.hash) != (digest, hash.hex()):
                    raise _Invalid(f"event {seq} is not the one in its link")
                report.events += 1
        _check_checkpoint(link.checkpoint, seq, hash.hex(), report)
    if unlinked:
        raise _Invalid(f"event {min(unlinked)} does not lead to a checkpoint")
    report.signed_at = statement.get("at")


def _check_export(heading: _Export, lines: Iterator[object], report: VerifyResult) -> None:
    _begin(heading, report)
    seq, hash = heading.after, heading.prev_hash
    start_is_known = (seq, hash) == (0, chain.GENESIS.hex())
    blank: set[int] = set()
    for value in lines:
        line: _ExportLine = _read(value, _ExportLine, f"the line after event {seq}")  # type: ignore[arg-type]
        if isinstance(line, _EndLine):
            break
        if isinstance(line, _CheckpointLine):
            _check_checkpoint(line.checkpoint, seq, hash, report)
            continue
        if line.seq != seq + 1:
            raise _Invalid(f"event {seq + 1} is missing: event {line.seq} stands in its place")
        if line.prev_hash != hash:
            raise _Invalid(f"event {line.seq} does not follow from the one before it")
        _checked_digest(line, heading.account)
        seq, hash = line.seq, line.hash
        if line.detail is None:
            blank.add(seq)
            report.erased += 1
        elif line.type == "recipient.erased":
            blank.difference_update(_read(line.detail.get("seqs"), list[int], f"event {seq}"))
        elif line.type in ("chain.pruned", "chain.restored"):
            statement = _read(
                line.detail.get("statement"), Statement, f"the statement of event {seq}"
            )
            _check_statement(statement, f"the statement of event {seq}", report, type=line.type)
            if line.type == "chain.restored":
                report.restores += 1
            elif (statement.get("seq"), statement.get("hash")) == (
                heading.after,
                heading.prev_hash,
            ):
                start_is_known, report.pruned = True, heading.after
        report.events += 1
    else:
        raise _Invalid(f"it stops after event {seq} of {heading.to}, with no closing statement")

    end = line.statement
    _check_statement(end, "the closing statement", report, type="export")
    if (end.get("seq"), end.get("hash")) != (seq, hash):
        raise _Invalid(f"the events up to {seq} are not those that the closing statement signs")
    if (end.get("after"), end.get("seq")) != (heading.after, heading.to):
        raise _Invalid("the heading and the closing statement name different events")
    if not start_is_known:
        raise _Invalid(f"what came before event {heading.after + 1} is gone with no signed record")
    _check_blanks(blank, end)
    report.signed_at = end.get("at")


def _begin(heading: _Heading, report: VerifyResult) -> None:
    report.account = heading.account
    for id, key in heading.public_keys.items():
        if key_id(bytes.fromhex(key)) != id:
            raise _Invalid(f"the public key listed as {id} has another id")
    if report.keys_from_file:
        report.trusted_keys = heading.public_keys


def _checked_digest(event: _FileEvent, account: str) -> bytes:
    detail = event.detail
    if detail is not None and sha256(chain.canonical(detail)).hexdigest() != event.detail_hash:
        raise _Invalid(f"event {event.seq} has a detail that does not match its hash")
    digest = chain.digest(
        account=account,
        at=event.at,
        detail_hash=event.detail_hash,
        id=event.id,
        message=event.message_id,
        type=event.type,
    )
    if chain.link(bytes.fromhex(event.prev_hash), event.seq, digest).hex() != event.hash:
        raise _Invalid(f"event {event.seq} does not match its hash")
    return digest


def _check_blanks(blank: set[int], statement: Statement) -> None:
    if unrecorded := blank.difference(_read(statement.get("erased"), list[int], "the statement")):
        raise _Invalid(f"the detail of event {min(unrecorded)} is blank, with no recorded erasure")


def _check_checkpoint(checkpoint: Statement, seq: int, hash: str, report: VerifyResult) -> None:
    _check_statement(checkpoint, f"the checkpoint at event {seq}", report, type=None)
    if (checkpoint.get("seq"), checkpoint.get("hash")) != (seq, hash):
        raise _Invalid(f"the events up to {seq} are not those that their checkpoint signs")
    report.checkpoints += 1


def _check_statement(
    statement: Statement, name: str, report: VerifyResult, type: str | None
) -> None:
    if (id := str(statement.get("keyId"))) not in report.trusted_keys:
        raise _Invalid(f"{name} names the key {id[:64]}, which is not trusted")
    if not is_signed(statement, report.trusted_keys):
        raise _Invalid(f"{name} does not match its signature")
    if [statement.get(k) for k in ("format", "account", "type")] != [FORMAT, report.account, type]:
        raise _Invalid(f"{name} was signed for another account or purpose")


def _read(value: object, shape: type[T], name: str) -> T:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise _Invalid(f"{name} is malformed: {error}") from None


def _values(file: TextIO) -> Iterator[object]:
    """Yield the JSON values of a file one at a time, however they are spread over lines."""
    decoder = json.JSONDecoder(
        object_pairs_hook=_unambiguous,
        parse_float=_refuse_non_integer,
        parse_constant=_refuse_non_integer,
    )
    text, at, line = "", 0, 1  # `line` is the one where `text` starts
    while True:
        if between := _BETWEEN_VALUES.match(text, at):
            at = between.end()
        try:
            value, at = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            buffered = len(text) - at
            # No token spans lines, so reading more can only fix an error in the last line read.
            incomplete = text.find("\n", error.pos) < 0
            if incomplete and buffered >= MAX_VALUE_LENGTH:
                raise _Invalid(f"a value is longer than {MAX_VALUE_LENGTH:,} characters") from None
            if incomplete and (
                more := file.read(max(_CHUNK, min(buffered, MAX_VALUE_LENGTH - buffered)))
            ):
                text, at, line = text[at:] + more, 0, line + text.count("\n", 0, at)
            elif buffered:
                where = line + error.lineno - 1
                raise _Invalid(f"line {where} is cut short, or is not JSON in UTF-8") from None
            else:
                return
        except (RecursionError, ValueError):
            raise _Invalid("a value is nested too deeply, or a number is too long") from None
        else:
            yield value


def _unambiguous(pairs: list[tuple[str, Any]]) -> Json:
    """Build an object, and refuse a repeated key.

    Otherwise a reader could be shown one value while the other is verified.
    """
    if len(members := dict(pairs)) < len(pairs):
        raise _Invalid("an object has the same key twice")
    return members


def _refuse_non_integer(number: str) -> NoReturn:
    raise _Invalid(f"the number {number[:32]} is not an integer")
