"""Work that is done in pieces gives what the same work would give in one step."""

import base64
import quopri
import re
from hashlib import sha256
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from waybill_engine.mail import charsets, dkim, mime, pieces, transfer_encodings
from waybill_engine.repair.lines import with_crlf
from waybill_engine.smtp.server_input import LineReader


def made_of(*atoms):
    return st.lists(st.sampled_from(atoms), max_size=60).map(b"".join)


def tiny_pieces():
    return patch.object(pieces, "PIECE_BYTES", 12)


@given(st.lists(made_of(b" ", b"\t", b"a").map(lambda line: line[:8] + b"\r\n")).map(b"".join))
def test_the_body_hash_does_not_depend_on_the_pieces(body):
    relaxed = re.sub(rb"[ \t]+", b" ", body).replace(b" \r\n", b"\r\n").rstrip(b"\r\n")
    with tiny_pieces():
        found = base64.b64decode(dkim.body_hash(body))
    assert found == sha256(relaxed and relaxed + b"\r\n").digest()


@given(made_of(b"a\n", b"a\r\n", b"a\n\r", b"a\r\r\n", b"a\r", b"bb"))
def test_line_endings_are_repaired_alike_in_any_pieces(raw):
    whole = with_crlf(raw)
    with tiny_pieces():
        assert with_crlf(raw) == whole


@given(made_of(b" ", b"\n", b"=", b".", b"\xe9", b"x" * 30), st.booleans())
def test_quoted_printable_survives_a_cut_inside_a_line(text, end_softly):
    with tiny_pieces():
        encoded = mime.quoted_printable(text, end_softly=end_softly)
        decoded = transfer_encodings.decode(encoded, "quoted-printable").data
    assert decoded == quopri.decodestring(encoded) == text.replace(b"\n", b"\r\n")
    assert max(map(len, encoded.split(b"\r\n"))) <= 76


def test_large_base64_is_written_and_read_whole():
    content = bytes(range(256)) * 1000 + b"x"
    encoded = mime.base64_lines(content)
    assert encoded == base64.encodebytes(content).replace(b"\n", b"\r\n")
    assert transfer_encodings.decode(encoded, "base64") == (content, None)


def test_a_character_is_not_lost_at_a_cut():
    text = "a日本語" * 30_000
    for label in ("utf-8", "shift_jis", "utf-16", "iso-2022-jp"):
        assert charsets.decode(text.encode(label), label) == text


@given(made_of(b"\r\n", b"\n", b"\r", b"..", b".a", b"a"), st.integers(1, 9))
def test_unstuffing_does_not_depend_on_how_the_input_arrives(text, size):
    expected = re.sub(rb"(?<=\r\n)\.|(?<=\n)\.(?=\.)", b"", b"\r\n" + text + b"\r\n")[2:]
    reader, message = LineReader(), None
    for piece in pieces.slices(text + b"\r\n.\r\n", size):
        reader.feed(piece)
        message = reader.next_message(1000)
    assert message == expected
