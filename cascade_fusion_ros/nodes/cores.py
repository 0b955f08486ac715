"""Handing a frame to another thread on the same core.

Linux wakes a thread on an idle core if there is one. That core must first wake up itself, and has neither
the frame nor the interpreter in its cache. A caller that is about to sleep has a better one to give.
"""

import ctypes
import os
import sys
from contextlib import suppress

_LIBC = ctypes.PyDLL(None) if sys.platform == "linux" else None  # PyDLL keeps the GIL


def wake_here(thread_id: int) -> set[int] | None:
    """Tie a sleeping thread to the caller's core. Once it runs, it passes the result to `set_free`."""
    if _LIBC is not None:
        with suppress(OSError):  # a sandbox may forbid it
            allowed, here = os.sched_getaffinity(thread_id), _LIBC.sched_getcpu()
            if here in allowed:
                os.sched_setaffinity(thread_id, {here})
                return allowed
    return None


def set_free(allowed: set[int] | None) -> None:
    """Give the calling thread its cores back, which any thread that it starts will inherit."""
    if allowed:
        with suppress(OSError):  # they were taken from the process meanwhile
            os.sched_setaffinity(0, allowed)
