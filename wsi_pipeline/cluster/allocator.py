"""Keeping freed memory between tiles.

By default glibc hands each large array back to the system, and the next tile pays a page fault
for every page of it: about a third of the tile pass.
"""

import ctypes
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -2, -3, -4, -8
_MIB = 1 << 20


def _set(options: dict[int, int], *, trim: bool = False) -> None:
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for option, value in options.items():
            libc.mallopt(option, value)
        if trim:
            libc.malloc_trim(0)


def share_one_heap() -> None:
    """Let threads that start from now on reuse each other's memory. This cannot be undone."""
    _set({_ARENA_MAX: 1})


def keep_freed_memory() -> None:
    """Have this process reuse what it frees. A thread's heaps are 64 MiB; the pad retains them."""
    _set({_MMAP_MAX: 0, _TRIM_THRESHOLD: 1024 * _MIB, _TOP_PAD: 64 * _MIB})


def return_freed_memory() -> None:
    """Go back to the values at which glibc settles in a process that uses large arrays."""
    _set(
        {
            _MMAP_MAX: 65536,
            _MMAP_THRESHOLD: 32 * _MIB,
            _TRIM_THRESHOLD: 64 * _MIB,
            _TOP_PAD: _MIB // 8,
        },
        trim=True,
    )
