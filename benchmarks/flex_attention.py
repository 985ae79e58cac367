"""Times `flex_attention` over a sliding window under each compiler, in a fresh process, with its peak memory."""

from __future__ import annotations

import resource
import statistics
import subprocess
import sys
import timeit

import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import tracer

_TOKENS, _WINDOW = 4096, 256
_COMPILERS = {"torch.compile": torch.compile, "tracer": tracer.trace}


def measure(name: str) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    compile = _COMPILERS[name]
    mask = compile(create_block_mask)(
        lambda b, h, i, j: (j <= i) & (i - j < _WINDOW), None, None, _TOKENS, _TOKENS, "cpu"
    )
    attend, operands = compile(flex_attention), torch.randn(3, 1, 4, _TOKENS, 64).unbind()
    total = attend(*operands, block_mask=mask).abs().sum()
    seconds = statistics.median(timeit.repeat(lambda: attend(*operands, block_mask=mask), number=1, repeat=21))
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"{name:14} {seconds * 1e3:7.1f} ms {megabytes:6} MB, with a sum of {total:.1f}")


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1])
    else:
        for each in _COMPILERS:
            subprocess.run([sys.executable, "-m", "benchmarks.flex_attention", each], check=True)
