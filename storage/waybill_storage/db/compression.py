"""Zstandard, with the contexts kept: making one costs as much as compressing a message."""

import threading

import zstandard


class _Contexts(threading.local):
    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        self.decompressor = zstandard.ZstdDecompressor()


_contexts = _Contexts()


def compress(data: bytes) -> bytes:
    return _contexts.compressor.compress(data)


def decompressed_size(frame: bytes) -> int:
    return zstandard.frame_content_size(frame)


def decompress(frame: bytes) -> bytes:
    return _contexts.decompressor.decompress(frame)
