"""Times the first call of a shallow and of a deep model, each in a fresh process: cold, and then with its cache."""

from __future__ import annotations

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch

import tracer

MODELS = ("llama", "vit")
JOBS = ("forward", "backward", "step")
DEPTHS = (2, 24)


def build(name: str, depth: int) -> tuple[torch.nn.Module, torch.Tensor]:
    import transformers

    torch.manual_seed(0)
    sizes: Any = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_hidden_layers": depth}
    if name == "llama":
        config = transformers.LlamaConfig(vocab_size=100, use_cache=False, **sizes)
        return transformers.LlamaForCausalLM(config), torch.randint(100, (4, 32))
    model = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=32, patch_size=8, **sizes))
    return model, torch.randn(4, 3, 32, 32)


def first_call(name: str, job: str, depth: int, wrap: Callable[[Any], Any]) -> tuple[Any, float]:
    """What the call gives or changes, and its CPU seconds."""
    model, batch = build(name, depth)
    optimizer = torch.optim.AdamW(model.parameters(), eps=1e-3)

    def step(batch: torch.Tensor) -> None:
        model(batch).logits.logsumexp(-1).mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    began = _cpu_seconds()
    if job == "step":
        wrap(step)(batch)
        outcome = list(model.parameters())
    elif job == "backward":
        outcome = list(torch.autograd.grad(wrap(model)(batch).logits.logsumexp(-1).mean(), [*model.parameters()]))
    else:
        with torch.no_grad():
            outcome = wrap(model)(batch).logits
    return outcome, _cpu_seconds() - began


def _cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def work(name: str, job: str, depth: int) -> None:
    torch.set_num_threads(1)
    warnings.simplefilter("error", tracer.TracerWarning)
    actual, seconds = first_call(name, job, depth, lambda target: tracer.trace(target))
    torch.testing.assert_close(actual, first_call(name, job, depth, lambda target: target)[0], rtol=1e-3, atol=1e-3)
    print(seconds)


def measure(name: str, job: str, depth: int, runs: int) -> list[float]:
    """The seconds of several processes in a row, of which the first starts with empty caches."""
    with tempfile.TemporaryDirectory() as folder:
        caches = dict.fromkeys(("TRACER_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), folder)
        environment = {**os.environ, **caches, "TORCHINDUCTOR_COMPILE_THREADS": "1"}
        command = [sys.executable, "-m", "benchmarks.waits", "--worker", name, job, str(depth)]
        return [float(subprocess.check_output(command, env=environment).split()[-1]) for _ in range(runs)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--worker", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return work(options.worker[0], options.worker[1], int(options.worker[2]))
    few, many = DEPTHS
    print(f"| | {few} layers, s | {many} layers, s | ratio | {many} layers in a second process, s |")
    print("|---|--:|--:|--:|--:|")
    for name in options.models:
        for job in options.jobs:
            (shallow,), (deep, warm) = measure(name, job, few, runs=1), measure(name, job, many, runs=2)
            print(f"| {name}, {job} | {shallow:.1f} | {deep:.1f} | {deep / shallow:.2f} | {warm:.2f} |", flush=True)


if __name__ == "__main__":
    main()
