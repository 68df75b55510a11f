"""An RFC 3161 authority on loopback, whose work is all done by `openssl ts`."""

import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Literal, Self

from rig.waiting import TIMEOUT

_CONFIG = """
[tsa]
default_tsa = own
[own]
serial = serial
signer_cert = signer.pem
signer_key = signer.key
signer_digest = sha256
default_policy = 1.2.3.4.1
digests = sha256
ess_cert_id_alg = sha256
"""
_KEYS = {"ec": "ec -pkeyopt ec_paramgen_curve:P-256", "rsa": "rsa:2048"}


class TimestampAuthority:
    def __init__(self, directory: Path, key: str = "ec") -> None:
        self.manner: Literal["honest", "silent", "repeating", "garbled"] = "honest"
        self.answers: list[bytes] = []
        self.root = directory / "root.pem"
        self._directory = directory
        self._closing = threading.Event()
        (directory / "config").write_text(_CONFIG)
        new = f"req -x509 -nodes -days 2 -newkey {_KEYS[key]}"
        self.openssl(f"{new} -subj /CN=Root -keyout root.key -out root.pem")
        self.openssl(
            f"{new} -subj /CN=Clock -keyout signer.key -out signer.pem -CA root.pem -CAkey root.key"
            " -addext extendedKeyUsage=critical,timeStamping -addext basicConstraints=CA:FALSE"
        )
        authority = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                answer = authority._answer(self.rfile.read(int(self.headers["Content-Length"])))
                self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + answer)

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()

    def openssl(self, arguments: str, given: bytes = b"") -> bytes:
        command = ["openssl", *arguments.split()]
        return subprocess.run(
            command,
            input=given,
            cwd=self._directory,
            capture_output=True,
            check=True,
            timeout=TIMEOUT,
        ).stdout

    def _answer(self, query: bytes) -> bytes:
        match self.manner:
            case "silent":
                self._closing.wait(TIMEOUT)
                return b""
            case "garbled":
                return b"<html>Sign in to this network</html>"
            case "honest":
                reply = "ts -reply -config config -queryfile /dev/stdin"
                self.answers.append(self.openssl(reply, query))
        return self.answers[-1]
