"""Settings of the whole process that keep worker threads from harming the event loop."""

import ctypes
import platform
import sys

SWITCH_SECONDS = 0.0005
MAPPED_BYTES = 1 << 20

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h


def tune_for_threads() -> None:
    # The loop lets go of the interpreter lock at every system call. A busy thread then keeps it
    # for this long, by default 5 ms, and one request makes dozens of such calls.
    sys.setswitchinterval(SWITCH_SECONDS)
    # Left alone, glibc keeps freed buffers of up to 32 MiB in an arena for each thread. The
    # process would then hold several times what its budgets allow.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, MAPPED_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, 4 * MAPPED_BYTES)
