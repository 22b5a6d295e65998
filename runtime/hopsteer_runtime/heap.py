"""Gives the C heap's free pages back to the kernel.

By itself glibc shrinks a heap only from its top, and threads have heaps of their own. So a daemon would keep
the most that each thread ever needed, as for the backlog after an outage.
"""

import ctypes

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)


def release_free_pages() -> None:
    """It does nothing with a C library other than glibc."""
    if _malloc_trim:
        _malloc_trim(ctypes.c_size_t(0))
