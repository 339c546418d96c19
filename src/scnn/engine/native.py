"""Compiling and launching the kernels: the system's C++ compiler on a CPU, torch's own NVRTC on a GPU."""

import ctypes
import os
import re
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from shutil import which
from typing import Any

import torch
from torch import Tensor

from scnn.engine.hardware import processor, usable_cores
from scnn.errors import UserError
from scnn.files import atomic, content_digest, digest, write_text

SOURCE_FOLDER = Path(__file__).with_name("kernels")
# Without NaN and signed zeros, a maximum is one instruction.
CPU_FLAGS = ("-O3", "-march=native", "-fno-math-errno", "-ffp-contract=fast", "-ffinite-math-only", "-fno-signed-zeros")
# The fields of kernels/arguments.h, in their order.
TENSORS = (
    "input noise residual residual_noise weights noise_weights scale shift dequantisation sources output output_noise"
)
SIZES = "height width channels output_height output_width input_height input_width input_channels"
LIBRARY_FLAGS = ("-fopenmp", "-shared", "-fPIC", "-w")

Constants = tuple[tuple[str, int], ...]
Kernel = Callable[[ctypes.Structure, int, int], None]  # its arguments, the snippets, and the items of each


class Arguments(ctypes.Structure):
    """What every kernel takes."""

    _fields_ = [
        *((name, ctypes.c_void_p) for name in TENSORS.split()),
        *((name, ctypes.c_int) for name in SIZES.split()),
        ("quantisations", ctypes.c_float * 12),  # of the input, the residual and the output
    ]


def pack(*sizes: int, quantisations: tuple[float, ...] = (), **tensors: Tensor | None) -> Arguments:
    """Gather sizes, in the order of `SIZES`, and tensors by name. The tensors must outlive the call."""
    pointers = {name: tensor.data_ptr() for name, tensor in tensors.items() if tensor is not None}
    return Arguments(**pointers, **dict(zip(SIZES.split(), sizes, strict=False)), quantisations=quantisations)


def _text(file: str) -> str:
    """Read a kernel's file with our own headers in place, so that they count in a binary's name."""
    return re.sub(r'#include "(.*)"', lambda named: _text(named[1]), (SOURCE_FOLDER / file).read_text())


def source_of(name: str, platform: str, constants: Constants) -> str:
    """Return the whole source of a kernel for `cpu` or `cuda`, with the constants as macros."""
    defines = [f"#define {key} {int(value)}" for key, value in constants]
    return "\n".join(defines + [_text(file) for file in (f"{platform}.h", "arguments.h", f"{name}.h")])


def _cpu_compiler() -> str:
    return os.environ.get("CXX", "c++")


class CpuKernel:
    """A kernel in a shared library. A network has a dozen, so they compile side by side until their first call."""

    compilers = ThreadPoolExecutor(usable_cores())

    def __init__(self, source: str, folder: Path) -> None:
        self.function = self.compilers.submit(self._load, source, folder)

    @staticmethod
    def _load(source: str, folder: Path) -> Any:
        compiler = _cpu_compiler()
        # The processor is in the key because cluster nodes share a folder, but not always an instruction set.
        library = folder / f"{digest([source, CPU_FLAGS, processor()])}.so"
        seal = library.with_suffix(".digest")  # loading a library that was cut off would kill the process
        if not (library.exists() and seal.exists() and seal.read_text() == content_digest(library)):
            with atomic(library) as scratch:
                command = [compiler, "-x", "c++", "-", *CPU_FLAGS, *LIBRARY_FLAGS, "-o", str(scratch)]
                try:
                    subprocess.run(command, input=source, text=True, capture_output=True, check=True)
                except (OSError, subprocess.CalledProcessError) as error:
                    reason = getattr(error, "stderr", None) or str(error)
                    raise UserError(
                        f"engine=compiled needs a C++ compiler with OpenMP ({compiler}: {reason.strip()[:300]}). "
                        "Install g++, set CXX, or use engine=eager"
                    ) from error
            write_text(seal, content_digest(library))
        return ctypes.CDLL(str(library.resolve())).kernel

    def __call__(self, arguments: ctypes.Structure, snippets: int, items: int) -> None:
        """Run it on torch's count of threads."""
        self.function.result()(ctypes.byref(arguments), snippets, items, torch.get_num_threads())


def _checked(status: Any, *values: Any) -> Any:
    if int(status):
        raise RuntimeError(f"CUDA call failed: {status!r}")
    return values[0] if values else None


def compile_for_gpu(source: str, architecture: str) -> bytes:
    """Compile a kernel's source for an architecture such as `sm_90`."""
    from cuda.bindings import nvrtc

    program = _checked(*nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    options = [f"--gpu-architecture={architecture}".encode(), b"--std=c++17", b"--ftz=true"]
    if int(nvrtc.nvrtcCompileProgram(program, len(options), options)[0]):
        log = b" " * _checked(*nvrtc.nvrtcGetProgramLogSize(program))
        nvrtc.nvrtcGetProgramLog(program, log)
        raise UserError(f"the GPU kernels do not compile here; use engine=eager. {log.decode()[:1000]}")
    binary = b" " * _checked(*nvrtc.nvrtcGetCUBINSize(program))
    _checked(*nvrtc.nvrtcGetCUBIN(program, binary))
    nvrtc.nvrtcDestroyProgram(program)
    return binary


def _architecture(device: torch.device) -> str:
    return "sm_{}{}".format(*torch.cuda.get_device_capability(device))


def can_compile(device: torch.device) -> bool:
    """Tell whether this machine has a compiler for the device's kernels."""
    if device.type == "cpu":
        return which(_cpu_compiler()) is not None
    if not torch.cuda.is_available():  # as on a cluster's login node, which only checks the jobs
        return False
    try:
        compile_for_gpu("", _architecture(device))
    except (ImportError, RuntimeError, UserError):  # no bindings, no NVRTC, or a GPU that it does not know
        return False
    return True


class CudaKernel:
    """A kernel that is loaded on a GPU."""

    def __init__(self, source: str, folder: Path, device: torch.device, threads: int) -> None:
        try:
            from cuda.bindings import driver
        except ImportError as error:
            raise UserError(
                "the GPU kernels need the cuda-bindings package; install it, or use engine=eager"
            ) from error

        architecture = _architecture(device)
        binary = folder / f"{digest([source, architecture, torch.version.cuda])}.cubin"
        if not binary.exists():
            with atomic(binary) as scratch:
                scratch.write_bytes(compile_for_gpu(source, architecture))
        module = _checked(*driver.cuModuleLoadData(binary.read_bytes()))
        self.function = _checked(*driver.cuModuleGetFunction(module, b"kernel"))
        self.launch, self.threads = driver.cuLaunchKernel, threads

    def __call__(self, arguments: ctypes.Structure, snippets: int, items: int) -> None:
        """Launch it on torch's current stream, with a thread for each item."""
        count = ctypes.c_int(items)
        parameters = (ctypes.c_void_p * 2)(ctypes.addressof(arguments), ctypes.addressof(count))
        grid, block = (-(-items // self.threads), snippets, 1), (self.threads, 1, 1)
        stream = torch.cuda.current_stream().cuda_stream
        _checked(*self.launch(self.function, *grid, *block, 0, stream, ctypes.addressof(parameters), 0))


@cache
def kernel(name: str, constants: Constants, device: torch.device, folder: Path) -> Kernel:
    """Return one kernel, specialised for `constants`. Binaries are kept in `folder` between runs."""
    source = source_of(name, device.type, constants)
    if device.type == "cpu":
        return CpuKernel(source, folder)
    return CudaKernel(source, folder, device, dict(constants)["THREADS"])
