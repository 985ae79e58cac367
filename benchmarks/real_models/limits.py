"""The least time that a step could take: that of its arithmetic, or of reading its weights, whichever is longer."""

from __future__ import annotations

import functools
import timeit
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode


def least_seconds(call: Callable[[], Any]) -> float:
    """Runs `call` once, in eager mode on the CPU."""
    with FlopCounterMode(display=False) as counter, _Weights() as weights:
        call()
    return max(counter.get_total_flops() / peak_flops(), weights.bytes / peak_bandwidth())


class _Weights(TorchDispatchMode):
    """Counts the bytes of the right operand of each matrix product."""

    bytes = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if operator in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default):
            self.bytes += args[-1].nbytes
        return operator(*args, **kwargs or {})


def _best(function: Callable[[], Any]) -> float:
    return min(timeit.repeat(function, number=1, repeat=7))


@functools.cache
def peak_flops() -> float:
    """The float32 rate of the better of torch's two libraries, each on the work that suits it best."""
    matrix = torch.randn(1536, 1536)
    images, weight = (
        torch.randn(shape).contiguous(memory_format=torch.channels_last)
        for shape in ((8, 128, 34, 34), (128, 128, 3, 3))
    )
    convolution = 2 * 8 * 32 * 32 * weight.numel() / _best(lambda: F.conv2d(images, weight))
    return max(convolution, 2 * 1536**3 / _best(lambda: matrix @ matrix))


@functools.cache
def peak_bandwidth() -> float:
    """Bytes a second, when a gigabyte is read in several long streams."""
    memory = torch.ones(1 << 13, 1 << 15)
    row = torch.ones(1, 1 << 13)
    return memory.nbytes / _best(lambda: row @ memory)
