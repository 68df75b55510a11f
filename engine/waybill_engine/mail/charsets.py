"""Turning text in a labelled charset into a string, as a mail client would."""

import webencodings  # type: ignore[import-untyped]


def decode(data: bytes, label: str | None) -> str:
    """Decode by the WHATWG labels, which name the wider charsets that senders really use.

    A missing or unknown label means UTF-8. Bytes that do not decode become U+FFFD.
    """
    encoding = webencodings.lookup(label or "") or webencodings.UTF8
    text: str = encoding.codec_info.decode(data, "replace")[0]
    return text
