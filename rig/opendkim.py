"""A private OpenDKIM milter that signs one domain's mail for a private Postfix."""

import base64
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from rig import postfix
from rig.dns_stub import DnsStub
from rig.waiting import wait_for

OPENDKIM = Path("/usr/sbin/opendkim")

_SELECTOR = "opendkim"


def why_unavailable() -> str | None:
    """The reason that Postfix with OpenDKIM cannot be started here, or None if it can."""
    if not OPENDKIM.exists():
        return "Debian's opendkim package is not installed"
    return postfix.why_unavailable()


def pid(socket: Path) -> int:
    """Of the signer that has this socket."""
    return int(wait_for(socket.with_name("pid").read_text, "OpenDKIM's process id"))


@contextmanager
def signer(domain: str, dns: DnsStub) -> Iterator[Path]:
    """Sign with a new RSA-2048 key, published in `dns`. Gives the milter's socket."""
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    public = key.public_key().public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    record = f"v=DKIM1; k=rsa; p={base64.b64encode(public).decode()}"
    dns.set_txt(f"{_SELECTOR}._domainkey.{domain}", record)

    with tempfile.TemporaryDirectory(prefix="opendkim-") as name:
        shutil.chown(name, "postfix")
        key_file, config, socket = (Path(name, file) for file in ("key", "config", "socket"))
        key_file.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        settings = {
            "Mode": "s",  # signing alone, which asks DNS nothing
            "Domain": domain,
            "Selector": _SELECTOR,
            "KeyFile": key_file,
            "RequireSafeKeys": "no",  # it distrusts anything under a world-writable /tmp
            "SignatureAlgorithm": "rsa-sha256",
            "Canonicalization": "relaxed/relaxed",
            "Socket": f"local:{socket}",
            "PidFile": socket.with_name("pid"),
            "UserID": "postfix",
            "Syslog": "no",
        }
        config.write_text("".join(f"{setting} {value}\n" for setting, value in settings.items()))
        with subprocess.Popen([OPENDKIM, "-f", "-x", config], stdin=subprocess.DEVNULL) as milter:
            try:
                wait_for(lambda: socket.exists() or milter.poll() is not None, "OpenDKIM to listen")
                if milter.returncode is not None:
                    raise RuntimeError(f"OpenDKIM exited with {milter.returncode}")
                yield socket
            finally:
                milter.kill()  # it keeps no state, and takes seconds to notice SIGTERM
