"""A counting receiver that, unlike `smtp-sink`, offers STARTTLS and can be slow.

    python -m bench.tls_sink HOST PORT DELAY

With a delay, it answers each envelope so many seconds late, and no final dot before SIGUSR1.
"""

import resource
import signal
import ssl
import sys

import trio
import trustme

_REPLIES = {b"DATA": b"354 Go on\r\n", b"QUIT": b"221 Bye\r\n", b"STAR": b"220 Ready\r\n"}


class _Sink:
    def __init__(self, delay: float) -> None:
        self.released = trio.Event()
        self._delay = delay
        self._messages = self._waiting = 0
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        trustme.CA().issue_cert("sink.example").configure_cert(self._context)

    async def serve(self, plain: trio.SocketStream) -> None:
        try:
            await plain.send_all(b"220 sink.example ESMTP\r\n")
            if await self._converse(plain, b"250-STARTTLS\r\n"):
                secure = trio.SSLStream(
                    plain, self._context, server_side=True, https_compatible=True
                )
                await self._converse(secure, b"")
        except trio.BrokenResourceError:
            pass

    async def _converse(self, stream: trio.abc.Stream, offer: bytes) -> bool:
        """True if the client asked for TLS. Only mail that comes under TLS is taken."""
        hello = b"250-sink.example\r\n" + offer + b"250-8BITMIME\r\n250 PIPELINING\r\n"
        rest = b""
        while True:
            while b"\r\n" not in rest:  # a command may have come behind a final dot
                if not (data := await stream.receive_some()):
                    return False
                rest += data
            *lines, rest = rest.split(b"\r\n")
            verbs = [line[:4].upper() for line in lines]
            replies = [
                hello if verb == b"EHLO" else _REPLIES.get(verb, b"250 Ok\r\n") for verb in verbs
            ]
            if b"MAIL" in verbs and offer:
                return False
            if b"MAIL" in verbs and self._delay:
                await trio.sleep(self._delay)
            await stream.send_all(b"".join(replies))
            if b"DATA" in verbs:
                rest = await self._take_message(stream)
            if b"STAR" in verbs or b"QUIT" in verbs:
                return b"STAR" in verbs

    async def _take_message(self, stream: trio.abc.Stream) -> bytes:
        tail = b""
        while b"\r\n.\r\n" not in tail:
            if not (data := await stream.receive_some()):
                raise trio.BrokenResourceError
            tail = tail[-4:] + data
        if self._delay:
            self._count(waiting=1)
            await self.released.wait()
        self._count(messages=1)
        await stream.send_all(b"250 Ok\r\n")
        return tail.partition(b"\r\n.\r\n")[2]

    def _count(self, waiting: int = 0, messages: int = 0) -> None:
        self._waiting += waiting
        self._messages += messages
        print(f"held={self._waiting} mesg={self._messages}", end="\r", flush=True)


async def _main(host: str, port: str, delay: str) -> None:
    sink = _Sink(float(delay))
    async with trio.open_nursery() as nursery:
        with trio.open_signal_receiver(signal.SIGUSR1) as signals:
            listeners = await trio.open_tcp_listeners(int(port), host=host)
            nursery.start_soon(trio.serve_listeners, sink.serve, listeners)
            async for _ in signals:
                sink.released.set()


if __name__ == "__main__":
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    trio.run(_main, *sys.argv[1:])
