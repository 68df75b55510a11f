"""nginx in front of a node, with the server block that the manual gives."""

import shutil
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import trustme

from rig.node import scratch_directory
from rig.postfix import free_port
from rig.waiting import wait_for

PROGRAM = shutil.which("nginx", path=f"{sys.prefix}/nginx:/usr/sbin") or shutil.which("nginx")

_MANUAL = Path(__file__).parents[1] / "docs/operations.md"
_BUFFERS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


@contextmanager
def in_front_of(url: str, certificate: trustme.LeafCert) -> Iterator[str]:
    """Give the HTTPS URL that leads through it."""
    assert PROGRAM is not None
    port = free_port()
    server = _MANUAL.read_text("utf-8").partition("```nginx")[2].partition("```")[0]
    with scratch_directory() as directory:
        certificate.private_key_and_cert_chain_pem.write_to_path(directory / "tls.pem")
        for theirs, ours in {
            "443": f"127.0.0.1:{port}",
            "/etc/ssl/mail.example.com.pem": "tls.pem",
            "/etc/ssl/private/mail.example.com.key": "tls.pem",
            "http://127.0.0.1:8025": url,
        }.items():
            assert theirs in server
            server = server.replace(theirs, ours)
        buffers = "".join(f"{name}_temp_path {name};" for name in _BUFFERS)
        (directory / "nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; events {}\n"
            f"http {{ access_log off; {buffers} {server} }}"
        )

        def listening() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        command = [PROGRAM, "-p", f"{directory}/", "-c", "nginx.conf", "-e", "stderr"]
        with subprocess.Popen(command) as process:
            try:
                wait_for(listening, "nginx to listen")
                yield f"https://127.0.0.1:{port}"
            finally:
                process.kill()
