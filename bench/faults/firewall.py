"""A network namespace for the whole suite, and rules in it that drop packets."""

import ctypes
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

_CLONE_NEWNET = 0x40000000
_TABLE = "inet split"


class NoFirewall(Exception):
    """Why this machine cannot split a network."""


class Firewall:
    """Making one moves this thread, and all that it starts later, to a new network namespace.

    So make it before any socket or thread. Its rules cannot reach the machine's own network.
    """

    def __init__(self) -> None:
        if not (shutil.which("nft") and shutil.which("ip")):
            raise NoFirewall("it needs nft and ip, from the packages nftables and iproute2")
        if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
            reason = os.strerror(ctypes.get_errno())
            raise NoFirewall(f"it needs the right to make a network namespace ({reason})")
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        try:
            with self.dropping(["127.0.0.2"]):
                pass
        except subprocess.CalledProcessError:
            raise NoFirewall("it needs nftables in the kernel") from None

    @contextmanager
    def dropping(self, addresses: Sequence[str]) -> Iterator[None]:
        """Drop packets to and from these, on arrival, so that their sender sees no error."""
        listed = ", ".join(addresses)
        _nft(f"""
            table {_TABLE} {{
                chain input {{
                    type filter hook input priority 0
                    ip daddr {{ {listed} }} counter drop
                    ip saddr {{ {listed} }} counter drop
                }}
            }}
        """)
        try:
            yield
        finally:
            _nft(f"delete table {_TABLE}")

    def dropped(self) -> int:
        """How many packets the present `dropping` has dropped."""
        return sum(map(int, re.findall(r"packets (\d+)", _nft(f"list table {_TABLE}"))))


def _nft(script: str) -> str:
    return subprocess.check_output(["nft", "--file", "-"], input=script + "\n", text=True)
