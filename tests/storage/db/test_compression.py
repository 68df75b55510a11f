from hypothesis import given, settings
from hypothesis import strategies as st

from waybill_storage.db.compression import compress, decompress


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.binary(), st.integers(0, 5000))
def test_a_body_comes_back_whole(piece, times):
    assert decompress(compress(piece * times)) == piece * times


def test_markup_shrinks():
    body = b"".join(b"<tr><td>Item %d</td></tr>\r\n" % number for number in range(400))
    assert len(compress(body)) < len(body) / 4
