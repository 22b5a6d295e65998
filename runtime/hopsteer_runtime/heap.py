"""Keeps the C heap from holding more than a daemon needs. It does nothing with a C library other than glibc.

By itself glibc shrinks a heap only from its top, and gives each thread a heap of its own, whose top it
cannot be told to give back. So a daemon would keep the most that each thread ever needed.
"""

import ctypes
import os

_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None)
_is_glibc = hasattr(_libc, "malloc_trim")


def share_one_heap() -> None:
    """Call it before threads start. They mostly take turns at the interpreter, so they seldom contend."""
    if _is_glibc and "MALLOC_ARENA_MAX" not in os.environ:
        _libc.mallopt(_M_ARENA_MAX, 1)


def release_free_pages() -> None:
    if _is_glibc:
        _libc.malloc_trim(ctypes.c_size_t(0))
