"""Settings of the whole process, in OpenMP and glibc, that the fast path gains from."""

import ctypes
import platform

import torch

TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX = -1, -3, -4  # glibc's mallopt
PARALLEL_VALUES = 100_000  # torch runs a smaller operation on one thread


def stop_openmp_spinning() -> None:
    """Call this in a thread that works beside torch, whose idle threads would otherwise spin on the cores it needs.

    GNU's OpenMP stops spinning once it has more threads than there are cores. A parallel operation gives the calling
    thread a second team, which makes it so wherever cores are scarce, and which ends with that thread.
    """
    torch.ones(PARALLEL_VALUES)


def _tell_glibc(settings: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for key, value in settings.items():
            ctypes.CDLL(None).mallopt(key, value)


def keep_freed_memory() -> None:
    """Stop glibc from returning each feature map to the system, which costs page faults for the next.

    This affects the whole process, so only the commands call it.
    """
    _tell_glibc({TRIM_THRESHOLD: 2**30, MMAP_MAX: 0})


def return_freed_memory(least_bytes: int) -> None:
    """Have glibc return blocks of this size again, since their holes between small ones add up to gigabytes."""
    _tell_glibc({MMAP_THRESHOLD: min(least_bytes, 2**24), MMAP_MAX: 2**16})
