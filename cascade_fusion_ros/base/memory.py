"""Tuning the memory allocator. It affects the whole process, so only entry points call it."""

import numpy as np


def keep_freed_memory() -> None:
    """Once glibc has freed one large block, it stops handing smaller ones back to the system.

    Until then each new image costs hundreds of page faults: about a millisecond at 640x480.
    """
    np.empty(30 << 20, np.uint8)
