"""The device that a run uses, and its name in words."""

import ctypes
import os
import platform
from functools import cache
from pathlib import Path

import torch

from scnn.errors import UserError

TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX = -1, -3, -4  # glibc's mallopt


def gpu_count() -> int:
    """With a broken driver torch still counts the GPUs, and would quietly run on the CPU."""
    if (count := torch.cuda.device_count()) and not torch.cuda.is_available():
        raise UserError(
            f"torch counts {count} GPUs but cannot start CUDA; check the driver with nvidia-smi, "
            "or ask for the CPU with trainer.accelerator=cpu (device=cpu outside training)"
        )
    return count


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if gpu_count() else "cpu"
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdigit():
        raise UserError(f"device must be auto, cpu, cuda or cuda:INDEX, not {name!r}")
    if kind == "cuda" and int(index or 0) >= gpu_count():
        raise UserError(f"device={name}, but torch sees {torch.cuda.device_count()} GPUs")
    return torch.device(name)


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Elsewhere it is emulated, and slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return "avx512_bf16" in processor()["flags"].split() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def has_vnni() -> bool:
    """Without it, the processor adds pairs of int8 products in 16 bits, which can saturate."""
    flags = processor()["flags"].split()
    return "avx512_vnni" in flags or "avx_vnni" in flags


def vector_lanes() -> int:
    """The float32 values in one of the processor's registers."""
    return 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8


@cache
def processor() -> dict[str, str]:
    listing = Path("/proc/cpuinfo")
    first = listing.read_text().split("\n\n")[0] if listing.exists() else ""
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first.splitlines())}
    return {"name": fields.get("model name", platform.machine()), "flags": fields.get("flags", "")}


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{processor()['name']} ({torch.backends.cpu.get_cpu_capability()}), {torch.get_num_threads()} threads"


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _tell_glibc(settings: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for key, value in settings.items():
            ctypes.CDLL(None).mallopt(key, value)


def keep_freed_memory() -> None:
    """By default glibc returns each feature map to the system, and pays page faults for the next. This affects the
    whole process, so only the commands call it."""
    _tell_glibc({TRIM_THRESHOLD: 2**30, MMAP_MAX: 0})


def return_freed_memory(least_bytes: int) -> None:
    """For blocks so large that the holes which they leave between small ones would add up to gigabytes."""
    _tell_glibc({MMAP_THRESHOLD: min(least_bytes, 2**24), MMAP_MAX: 2**16})
