from contextlib import asynccontextmanager
from fnmatch import fnmatchcase
from hashlib import sha256

import pytest
import trio
import trio.testing

from waybill_engine.config.settings import Timeouts
from waybill_engine.config.units import HostPort
from waybill_engine.smtp.client import Envelope, SessionFailed
from waybill_engine.smtp.client_connection import ClientConnection, Peer
from waybill_engine.smtp.transcript import Transcript

RAW = b"Subject: s\r\n\r\nbody\r\n"


class Cargo:
    @asynccontextmanager
    async def content(self):
        yield RAW, sha256(RAW).hexdigest()

    def block_sent(self):
        pass

    async def clear_for_dot(self):
        pass


class Dialogue:
    """Plays the server's lines of a script to a real `Connection`, and checks the client's."""

    def __init__(self, bytewise):
        self._bytewise = bytewise

    async def __call__(self, script, **envelope):
        ours, theirs = trio.testing.memory_stream_pair()
        self.transcript = Transcript()
        peer = Peer("mx.example.org", HostPort("192.0.2.1", 25))
        self.connection = ClientConnection(ours, peer, Timeouts(), self.transcript)
        envelope = Envelope("r@example.com", "a@example.org", len(RAW), **envelope)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._serve, theirs, script)
            try:
                await self.connection.greet("mta.example.com", None)
                return await self.connection.send(envelope, Cargo(), self.transcript)
            except SessionFailed as broken:
                return broken.result
            finally:
                await ours.send_eof()

    async def _serve(self, stream, script):
        heard = b""
        for step in map(str.strip, script.strip().splitlines()):
            verb, _, text = step.partition(": ")
            if verb == "S":
                data = text.encode("latin-1") + b"\r\n"
                for piece in [bytes([b]) for b in data] if self._bytewise else [data]:
                    await stream.send_all(piece)
            elif verb == "wait":
                await trio.sleep(float(text))
            elif verb == "hang up":
                await stream.aclose()
                return
            else:
                end = b"\r\n" if verb == "C" else b"\r\n.\r\n"
                while end not in heard:
                    heard += (data := await stream.receive_some())
                    assert data, f"the client left before {step!r}"
                line, _, heard = heard.partition(end)
                assert fnmatchcase(line.decode(), text or "*")
        assert heard + await stream.receive_some() == b""


@pytest.fixture(params=["whole lines", "a byte at a time"])
def dialogue(request):
    return Dialogue(bytewise=request.param == "a byte at a time")
