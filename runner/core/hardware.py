"""What this machine can do, and the precision that suits it."""

import ctypes
import os
import platform
from pathlib import Path

import torch


def allowed_cpus() -> int:
    """The cores that this process may run on, which a scheduler such as Slurm narrows."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def best_device() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def resolve_precision(precision: str, device: str) -> str:
    """`auto` is bfloat16 where the hardware multiplies it natively. Emulated, it is far slower."""
    if precision != "auto":
        return precision
    if device == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if native else "float32"


def device_name(device: str) -> str:
    if device == "cuda":
        return torch.cuda.get_device_name()
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return f"{platform.system()} {platform.machine()}"


def dedicate_process(threads: int) -> None:
    """Set up a process that does nothing but tensor work."""
    torch.set_num_threads(threads)
    if platform.libc_ver()[0] == "glibc":
        # Each step frees its activations, and glibc would hand them back to the kernel, only to
        # fault every page in again on the next step.
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(trim_threshold, 1 << 30)
        mallopt(mmap_threshold, 32 << 20)
