"""The device that a run uses, and its name in words."""

import os
import platform
from functools import cache
from pathlib import Path

import torch

from scnn.errors import UserError


def gpu_count() -> int:
    """Count the GPUs. With a broken driver torch still counts them, and would quietly run on the CPU."""
    if (count := torch.cuda.device_count()) and not torch.cuda.is_available():
        raise UserError(
            f"torch counts {count} GPUs but cannot start CUDA; check the driver with nvidia-smi, "
            "or ask for the CPU with trainer.accelerator=cpu (device=cpu outside training)"
        )
    return count


def choose_device(name: str) -> torch.device:
    """Return the device that `auto`, `cpu`, `cuda` or `cuda:INDEX` stands for."""
    if name == "auto":
        name = "cuda" if gpu_count() else "cpu"
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdigit():
        raise UserError(f"device must be auto, cpu, cuda or cuda:INDEX, not {name!r}")
    if kind == "cuda" and int(index or 0) >= gpu_count():
        raise UserError(f"device={name}, but torch sees {torch.cuda.device_count()} GPUs")
    return torch.device(name)


def has_bfloat16(device: torch.device) -> bool:
    """Tell whether the device has bfloat16 in hardware. Elsewhere it is emulated, and slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_available() and torch.cuda.get_device_capability(device)[0] >= 8
    return "avx512_bf16" in processor()["flags"].split() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def has_vnni() -> bool:
    """Tell whether the processor has VNNI. Without it, int8 products are added in 16 bits, and can saturate."""
    flags = processor()["flags"].split()
    return "avx512_vnni" in flags or "avx_vnni" in flags


def has_wide_vnni() -> bool:
    """Tell whether the processor has VNNI on AVX-512's registers, which our own int8 convolution needs."""
    return "avx512_vnni" in processor()["flags"].split() and torch.backends.cpu.get_cpu_capability() == "AVX512"


def vector_lanes() -> int:
    """Count the float32 values in one of the processor's registers."""
    return 16 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 8


@cache
def processor() -> dict[str, str]:
    """Return the processor's name and its flags."""
    listing = Path("/proc/cpuinfo")
    first = listing.read_text().split("\n\n")[0] if listing.exists() else ""
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in first.splitlines())}
    return {"name": fields.get("model name", platform.machine()), "flags": fields.get("flags", "")}


def describe(device: torch.device) -> str:
    """Name a device as results do, so that only timings from like machines share a table."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{processor()['name']} ({torch.backends.cpu.get_cpu_capability()}), {torch.get_num_threads()} threads"


def usable_cores() -> int:
    """Count the cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
