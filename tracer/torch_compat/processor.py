"""What the CPU is, and what torch's kernels can do on it."""

from __future__ import annotations

import contextlib
import functools
import platform

import torch

_FIELDS = ("vendor_id", "model name", "flags", "Features", "CPU implementer", "CPU part", "isa")


@functools.cache
def processor() -> tuple[str, ...]:
    """Describes the CPU, fully enough to tell whether it can run code that another has built with `-march=native`."""
    lines = []
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as file:
        for line in file:
            if not line.strip():
                break
            if line.partition(":")[0].strip() in _FIELDS:
                lines.append(" ".join(line.split()))
    return platform.machine(), torch.backends.cpu.get_cpu_capability(), *(lines or [platform.node()])


@functools.cache
def is_amd() -> bool:
    return "vendor_id : AuthenticAMD" in processor()


@functools.cache
def vector_bits() -> int:
    """The width of the x86 vectors that torch uses, or 0."""
    return {"AVX2": 256, "AVX512": 512}.get(torch.backends.cpu.get_cpu_capability(), 0)


def multiplies_slowly(dtype: torch.dtype) -> bool:
    """Whether this is a 16-bit type whose matrix products this x86 CPU leaves to a plain loop."""
    if dtype not in (torch.bfloat16, torch.float16) or not vector_bits() or not torch.backends.mkldnn.is_available():
        return False
    operators = torch.ops.mkldnn
    return not (
        operators._is_mkldnn_bf16_supported if dtype is torch.bfloat16 else operators._is_mkldnn_fp16_supported
    )()
