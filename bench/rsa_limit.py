"""The machine's RSA limit: no server that signs each message can send more than this."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

from bench.report import Row
from waybill_engine.mail import dkim

_SECONDS = 1


def measure() -> float:
    """RSA-2048 signatures a second on all cores, by the call that Waybill signs with."""
    unsigned = dkim.PendingSignature(dkim.new_key(), b"", b"header")
    cores, began = len(os.sched_getaffinity(0)), time.perf_counter()

    def sign(_: int) -> int:
        signatures = 0
        while time.perf_counter() - began < _SECONDS:
            unsigned.sign()  # which releases the interpreter lock
            signatures += 1
        return signatures

    with ThreadPoolExecutor(cores) as threads:
        return sum(threads.map(sign, range(cores))) / (time.perf_counter() - began)


def limit_row(limit: float) -> Row:
    return Row("The machine's RSA limit", limit, "signatures/s")


def share_row(title: str, rate: float, limit: float) -> Row:
    """It has no target, because half is a goal and not a pass mark."""
    return Row(f"{title}: share of the RSA limit (the goal is 50%)", 100 * rate / limit, "%")
