"""A private instance of Debian's Exim, on loopback, as a receiver or as a client.

A receiver has no routers, so mail stays in its spool, in a temporary directory. Neither asks DNS.
Its packages conflict with Postfix's, so `scripts/setup --dev` unpacks the program into `.venv`.
"""

import os
import re
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rig import triggers
from rig.postfix import free_port
from rig.waiting import TIMEOUT, wait_for

PROGRAM = Path(__file__).parent.parent / ".venv" / "exim" / "exim4"
USER = "Debian-exim"

_MAIN = {
    "primary_hostname": "exim.example.net",
    "local_interfaces": "127.0.0.1",
    "disable_ipv6": "true",
    "keep_environment": "",
    "host_lookup": "",
    "queue_only": "true",
    "spool_wireformat": "false",
    "smtp_accept_max": "0",
    "smtp_accept_max_nonmail": "1000",  # RSET counts as one
    "smtputf8_advertise_hosts": "*",
    "tls_advertise_hosts": "",
    "log_selector": "+pipelining +received_recipients +smtp_protocol_error +smtp_syntax_error",
    "acl_smtp_mail": "mail",
    "acl_smtp_rcpt": "rcpt",
    "acl_smtp_predata": "data",
    "acl_smtp_data": "dot",
}

_VERBS = {"defer": "defer", "busy": "defer", "refuse": "deny", "drop": "drop"}

# For each access list: the address that it looks at, and the stages that it answers for.
# Exim skips the list `data` for BDAT, so `dot` answers for that stage too.
_LISTS = {
    "mail": ("$sender_address", "mail"),
    "rcpt": ("$local_part@", "rcpt"),
    "data": ("$recipients", "data"),
    "dot": ("$recipients", "(data|dot)"),
}

_SPOOLED_FIELD = re.compile(rb"(\d{3,})(.) ")  # its length, and a flag that is * if it was removed


@dataclass(frozen=True)
class Exim:
    """A running instance, listening on loopback."""

    port: int
    directory: Path
    host: str = "127.0.0.1"

    def log(self) -> str:
        files = (self.directory / name for name in ("stderr", "mainlog"))
        return "".join(file.read_text(errors="replace") for file in files if file.exists())

    def messages(self) -> list[bytes]:
        """What it has accepted, oldest first. Lines end in LF, and its Received field is on top."""
        files = sorted(self.directory.glob("input/*-H"), key=lambda file: file.stat().st_mtime_ns)
        return [_header(file) + b"\n" + _body(file) for file in files]


def _header(file: Path) -> bytes:
    spooled = file.read_bytes()
    position, fields = spooled.index(b"\n\n") + 2, []
    while field := _SPOOLED_FIELD.match(spooled, position):
        position = field.end() + int(field[1])
        if field[2] != b"*":
            fields.append(spooled[field.end() : position])
    return b"".join(fields)


def _body(header_file: Path) -> bytes:
    file = header_file.with_name(header_file.name.removesuffix("H") + "D")
    return file.read_bytes().partition(b"\n")[2]  # its first line is its own name


def why_unavailable() -> str | None:
    """The reason that Exim cannot be started here, or None if it can."""
    if not PROGRAM.exists():
        return "scripts/setup --dev has not unpacked Debian's Exim"
    if os.geteuid() != 0:
        return "only root can start Exim"
    return None


@contextmanager
def receiver(
    *,
    cert: Path | None = None,
    chunking: bool = True,
    port: int | None = None,
    overrides: Mapping[str, str] = {},
) -> Iterator[Exim]:
    """Keep all mail, except what `rig.triggers` describes.

    It offers STARTTLS if given a file with a certificate and its key.
    """
    with _scratch_directory() as directory:
        exim = Exim(port or free_port(), directory)
        settings = {
            "daemon_smtp_ports": str(exim.port),
            "chunking_advertise_hosts": "*" if chunking else "",
        }
        if cert:
            (directory / "tls.pem").write_bytes(cert.read_bytes())
            settings |= {"tls_advertise_hosts": "*", "tls_certificate": f"{directory}/tls.pem"}
        command = _configure(directory, {**settings, **overrides}, _access_lists())
        with (
            (directory / "stderr").open("wb") as stderr,
            subprocess.Popen([*command, "-bdf"], stdin=subprocess.DEVNULL, stderr=stderr) as daemon,
        ):
            try:
                wait_for(lambda: _greets(exim, daemon), "Exim to start")
                yield exim
            finally:
                daemon.terminate()


def send(message: bytes, sender: str, recipient: str, port: int, source: str) -> str:
    """Have Exim pass one message to `port` on loopback, from `source`. Return its log."""
    sections = f"""
        begin routers
        onward:
          driver = manualroute
          route_list = * 127.0.0.1
          self = send
          transport = onward
        begin transports
        onward:
          driver = smtp
          port = {port}
          interface = {source}
          hosts_try_fastopen =
    """
    with _scratch_directory() as directory:
        # Without this, Exim would start itself again from the path that its package uses.
        settings = {"queue_only": "false", "deliver_drop_privilege": "true"}
        command = [*_configure(directory, settings, sections), "-odi", "-oi", "-f", sender]
        subprocess.run([*command, recipient], input=message, check=True, timeout=TIMEOUT)
        return (directory / "mainlog").read_text()


@contextmanager
def _scratch_directory() -> Iterator[Path]:
    if reason := why_unavailable():
        raise RuntimeError(reason)
    # A session's process may outlive the daemon, and still write to the log.
    with tempfile.TemporaryDirectory(prefix="exim-", ignore_cleanup_errors=True) as name:
        shutil.chown(name, USER, USER)
        yield Path(name)


def _configure(directory: Path, settings: Mapping[str, str], sections: str) -> list[str]:
    """Write the configuration file, and return the command that runs Exim with it."""
    paths = {"spool_directory": directory, "log_file_path": directory / "%slog"}
    paths["pid_file_path"] = directory / "pid"
    main = "".join(f"{name} = {value}\n" for name, value in {**_MAIN, **paths, **settings}.items())
    file = directory / "exim.conf"
    file.write_text(main + sections)
    file.chmod(0o644)
    return [str(PROGRAM), "-C", str(file)]


def _access_lists() -> str:
    lines = ["begin acl"]
    for name, (address, stages) in _LISTS.items():
        lines.append(f"{name}:")
        for action, reply in triggers.REPLIES.items():
            conditions = [f"match{{{address}}}{{^{action}-{stages}[+@]}}"]
            if name == "mail":
                first_digit = str(triggers.MAIL_SIZES[action].start)[0]
                conditions.append(f"match{{$message_size}}{{\\N^{first_digit}....$\\N}}")
            for condition in conditions:
                lines += [f"{_VERBS[action]} condition = ${{if {condition}}}", f"message = {reply}"]
        if name == "mail":
            lines.append("warn control = dkim_disable_verify")  # which would ask DNS
        lines.append("accept")
    return "\n".join([*lines, ""])


def _greets(exim: Exim, daemon: subprocess.Popen[bytes]) -> bool:
    if daemon.poll() is not None:
        raise RuntimeError(f"Exim did not start: {exim.log()}")
    try:
        with socket.create_connection((exim.host, exim.port), TIMEOUT) as client:
            greeting = client.recv(512)
            client.sendall(b"QUIT\r\n")
    except OSError:
        return False
    return greeting.startswith(b"220")
