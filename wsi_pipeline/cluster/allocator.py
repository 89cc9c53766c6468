"""Keeping freed memory between tiles, in the processes that this program starts.

By default glibc hands each large array back to the system, and the next tile pays a page fault
for every page of it. Only the very largest still go back, since they would leave holes in the heap
that nothing fills. A caller's own process is never tuned.
"""

import ctypes
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -2, -3, -8
_MIB = 1 << 20


def keep_freed_memory() -> None:
    """Have threads that start from now on share one heap, and reuse what they free."""
    options = {
        _ARENA_MAX: 1,
        _MMAP_THRESHOLD: 32 * _MIB,
        _TRIM_THRESHOLD: 1024 * _MIB,
        _TOP_PAD: 64 * _MIB,
    }
    if platform.libc_ver()[0] == "glibc":
        for option, value in options.items():
            ctypes.CDLL(None).mallopt(option, value)


def dask_setup(worker: object) -> None:
    """Dask calls this in each worker that has this module as a ``--preload``."""
    keep_freed_memory()
