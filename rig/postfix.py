"""A private instance of Debian's Postfix, on loopback, as a receiver or as a relay.

It keeps everything in a temporary directory, asks DNS nothing unless it is given a name server,
and leaves the machine's own Postfix configuration and service alone.
"""

import os
import pwd
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rig import triggers

MASTER = Path("/usr/lib/postfix/sbin/master")

SASLPASSWD = Path("/usr/sbin/saslpasswd2")

_NO_LOG = "it logged nothing, which usually means a bad value in main.cf"
_START_SECONDS = 20
_LIFETIME_SECONDS = 3600  # so that an instance whose owner was killed still ends

_QUEUES = (
    *("active", "bounce", "corrupt", "defer", "deferred", "flush", "hold", "incoming"),
    *("maildrop", "private", "public", "saved", "trace"),
)

_SERVICES = """\
{host}:{port} inet n - n - - smtpd
cleanup  unix       n - n -     0 cleanup
qmgr     unix       n - n 300   1 qmgr
tlsproxy unix       - - n -     0 tlsproxy
tlsmgr   unix       - - n 1000? 1 tlsmgr
rewrite  unix       - - n -     - trivial-rewrite
bounce   unix       - - n -     0 bounce
defer    unix       - - n -     0 bounce
trace    unix       - - n -     0 bounce
flush    unix       n - n 1000? 0 flush
proxymap unix       - - n -     - proxymap
smtp     unix       - - n -     - smtp
relay    unix       - - n -     - smtp
error    unix       - - n -     - error
retry    unix       - - n -     - error
virtual  unix       - n n -     - virtual
anvil    unix       - - n -     1 anvil
scache   unix       - - n -     1 scache
postlog  unix-dgram n - n -     1 postlogd
"""

_MAIN = {
    "compatibility_level": "3.6",
    "myhostname": "postfix.example.net",
    "mydestination": "",
    "mynetworks": "127.0.0.0/8",
    "inet_interfaces": "127.0.0.1",
    "inet_protocols": "ipv4",
    "alias_maps": "",
    "alias_database": "",
    "local_recipient_maps": "",
    "local_header_rewrite_clients": "",
    "smtpd_peername_lookup": "no",
    "smtp_dns_support_level": "disabled",
    "in_flow_delay": "0",
    "default_transport": "error:this Postfix sends nothing onward",
}


@dataclass(frozen=True)
class Postfix:
    """A running instance, listening on loopback."""

    port: int
    directory: Path
    host: str = "127.0.0.1"

    @property
    def maildir(self) -> Path:
        return self.directory / "mail" / "inbox"

    @property
    def pid(self) -> int:
        """Of the master, whose children are all the other processes."""
        return int((self.directory / "queue" / "pid" / "master.pid").read_text())

    def log(self) -> str:
        return (self.directory / "maillog").read_text(errors="replace")

    def messages(self) -> list[bytes]:
        """What a receiver has delivered, oldest first.

        As in any Maildir, lines end in LF, and Postfix has put its own headers on top.
        """
        files = sorted(self.maildir.glob("new/*"), key=lambda file: file.stat().st_mtime_ns)
        return [file.read_bytes() for file in files]


def why_unavailable() -> str | None:
    """The reason that Postfix cannot be started here, or None if it can."""
    if not MASTER.exists():
        return "Debian's postfix package is not installed"
    if os.geteuid() != 0:
        return "only root can start Postfix"
    return None


@contextmanager
def receiver(
    domains: Iterable[str],
    *,
    cert: Path | None = None,
    key: Path | None = None,
    port: int | None = None,
    overrides: Mapping[str, str] = {},
) -> Iterator[Postfix]:
    """Deliver all mail for `domains` to one Maildir, offering STARTTLS if given a certificate."""
    nobody = pwd.getpwnam("nobody")
    settings = {
        "virtual_mailbox_domains": " ".join(domains),
        "virtual_mailbox_base": "$config_directory/mail",
        "virtual_mailbox_maps": "static:inbox/",
        "virtual_uid_maps": f"static:{nobody.pw_uid}",
        "virtual_gid_maps": f"static:{nobody.pw_gid}",
        "message_size_limit": "50000000",
        "smtpd_relay_restrictions": "reject_unauth_destination",
    }
    if cert:
        settings |= {
            "smtpd_tls_security_level": "may",
            "smtpd_tls_cert_file": str(cert.absolute()),
            "smtpd_tls_key_file": str((key or cert).absolute()),
            "smtpd_tls_loglevel": "1",
            "smtpd_tls_received_header": "yes",
        }
    with _instance({**settings, **overrides}, port) as postfix:
        yield postfix


@contextmanager
def strict_receiver(
    domains: Iterable[str],
    *,
    cert: Path | None = None,
    chunking: bool = True,
    port: int | None = None,
    overrides: Mapping[str, str] = {},
) -> Iterator[Postfix]:
    """A receiver that refuses what `rig.triggers` describes, and a client that pipelines badly."""

    def table(rules: Iterable[str]) -> str:
        return "regexp:{ " + ", ".join(f"{{ {rule} }}" for rule in rules) + " }"

    def replies_at(stage: str) -> str:
        return table(f"/^{action}-{stage}[+@]/ {text}" for action, text in triggers.REPLIES.items())

    # No access map sees SIZE, so such a MAIL is rewritten to have a sender that triggers.
    by_size = table(
        rf"/^MAIL .* SIZE={str(sizes.start)[0]}....\b/ MAIL FROM:<{action}-mail@example.com>"
        for action, sizes in triggers.MAIL_SIZES.items()
    )
    settings = {
        "smtpd_command_filter": by_size,
        "smtpd_delay_reject": "no",
        "smtpd_sender_restrictions": f"check_sender_access {replies_at('mail')}",
        "smtpd_recipient_restrictions": f"check_recipient_access {replies_at('rcpt')}",
        "smtpd_data_restrictions": f"check_recipient_access {replies_at('data')}",
        "smtpd_end_of_data_restrictions": f"check_recipient_access {replies_at('dot')}",
        "smtpd_discard_ehlo_keywords": "" if chunking else "chunking, silent-discard",
        "smtpd_forbid_unauth_pipelining": "yes",
        "smtpd_error_sleep_time": "0",
        "smtpd_soft_error_limit": "1000",
        "smtpd_hard_error_limit": "1000",
    }
    with receiver(domains, cert=cert, port=port, overrides={**settings, **overrides}) as postfix:
        yield postfix


@contextmanager
def smarthost(domain: str, cert: Path, username: str, password: str) -> Iterator[Postfix]:
    """A receiver that takes mail only after STARTTLS and AUTH. It needs Debian's sasl2-bin."""
    with tempfile.TemporaryDirectory(prefix="sasl-") as name:
        users, realm = Path(name, "users"), _MAIN["myhostname"]
        command = [str(SASLPASSWD), "-c", "-p", "-f", str(users), "-u", realm, username]
        subprocess.run(command, input=password.encode(), check=True)
        Path(name, "smtpd.conf").write_text(f"mech_list: PLAIN LOGIN\nsasldb_path: {users}\n")
        for path in (name, users):
            shutil.chown(path, "postfix")
        settings = {
            "cyrus_sasl_config_path": name,
            "smtpd_sasl_auth_enable": "yes",
            "smtpd_sasl_local_domain": realm,
            "smtpd_tls_security_level": "encrypt",
            "smtpd_relay_restrictions": "permit_sasl_authenticated, reject",
        }
        with receiver([domain], cert=cert, overrides=settings) as postfix:
            yield postfix


@contextmanager
def relay(
    next_port: int,
    *,
    connections: int,
    milter: Path | None = None,
    host: str = "127.0.0.1",
    port: int | None = None,
    overrides: Mapping[str, str] = {},
    nameserver: str | None = None,
) -> Iterator[Postfix]:
    """Pass all mail to `next_port` on loopback, over up to `connections` reused connections."""
    settings = {
        "default_transport": "smtp",
        "relayhost": f"[127.0.0.1]:{next_port}",
        "default_process_limit": str(max(100, connections)),
        "initial_destination_concurrency": str(connections),
        "smtp_destination_concurrency_limit": str(connections),
        "smtp_connection_cache_destinations": "static:all",
        "smtpd_client_connection_count_limit": "0",
        "max_use": "1000000",  # by default a process is replaced after 100 requests
    }
    if milter:
        settings["smtpd_milters"] = f"unix:{milter}"
    with _instance({**settings, **overrides}, port, host, nameserver) as postfix:
        yield postfix


@contextmanager
def _instance(
    settings: Mapping[str, str],
    port: int | None,
    host: str = "127.0.0.1",
    nameserver: str | None = None,
) -> Iterator[Postfix]:
    if reason := why_unavailable():
        raise RuntimeError(reason)
    with tempfile.TemporaryDirectory(prefix="postfix-") as name:
        postfix = Postfix(port or free_port(), Path(name), host)
        _lay_out(postfix, settings)
        # The `postfix` command would consult /etc/postfix, and would hide the daemon's pid.
        command = [str(MASTER), "-c", name, "-e", str(_LIFETIME_SECONDS)]
        if nameserver:
            command = [*_with_nameserver(postfix, nameserver), *command]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL) as master:
            try:
                _await_greeting(postfix, master)
                yield postfix
            finally:
                master.terminate()  # it passes the signal on to its own process group


def _with_nameserver(postfix: Postfix, address: str) -> list[str]:
    """A command that becomes its arguments, in a mount namespace with its own resolv.conf."""
    file = postfix.directory / "resolv.conf"
    file.write_text(f"nameserver {address}\n")
    file.chmod(0o644)
    script = 'mount --bind "$0" /etc/resolv.conf && exec "$@"'
    return ["unshare", "--mount", "--propagation=private", "sh", "-c", script, str(file)]


def _lay_out(postfix: Postfix, settings: Mapping[str, str]) -> None:
    root = postfix.directory
    owners = {"queue": "root", "queue/pid": "root", "data": "postfix", "mail": "nobody"}
    owners |= {f"queue/{queue}": "postfix" for queue in _QUEUES}
    root.chmod(0o755)
    for name, owner in owners.items():
        (root / name).mkdir()
        (root / name).chmod(0o755 if owner == "root" else 0o700)
        shutil.chown(root / name, owner)
    if sasl := settings.get("cyrus_sasl_config_path"):
        (root / "sasl").symlink_to(sasl)  # Debian 12's build ignores the setting, and looks here
    paths = {
        "queue_directory": root / "queue",
        "data_directory": root / "data",
        "maillog_file": root / "maillog",
        "maillog_file_prefixes": root,
    }
    files = {
        "main.cf": "".join(f"{k} = {v}\n" for k, v in {**_MAIN, **paths, **settings}.items()),
        "master.cf": _SERVICES.format(host=postfix.host, port=postfix.port),
        "maillog": "",
    }
    # Postfix waits for a file written in the last second to settle before it reads it.
    earlier = time.time() - 60
    for name, text in files.items():
        (root / name).write_text(text)
        os.utime(root / name, (earlier, earlier))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _await_greeting(postfix: Postfix, master: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while master.poll() is None and time.monotonic() < deadline:
        try:
            with socket.create_connection((postfix.host, postfix.port), _START_SECONDS) as client:
                if client.recv(512).startswith(b"220"):
                    client.sendall(b"QUIT\r\n")
                    return
        except OSError:
            pass
        time.sleep(0.02)
    raise RuntimeError(f"Postfix did not start: {postfix.log() or _NO_LOG}")
