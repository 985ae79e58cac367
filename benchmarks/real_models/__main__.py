"""Times models at their real widths beside eager mode, torch.compile, ONNX Runtime and the hardware's limit.

The contenders take turns in one process, and each figure is the median wall time of a settled step, in milliseconds.
Results are checked against eager mode. ONNX Runtime gets the models that keep no state, in float32 at fixed sizes on
the CPU. It copies and folds the weights, which the two compilers don't.
"""

from __future__ import annotations

import argparse
import statistics
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch

import tracer
from benchmarks.real_models import limits, onnx_runtime
from benchmarks.real_models.models import MODELS
from benchmarks.workloads import Job

_WARM_UP = 4
"""Steps that aren't timed. They compile, also for changing sizes, and record CUDA graphs."""
_COLUMNS = ("eager", "torch.compile", "ONNX Runtime", "tracer", "limit")

Contender = tuple[Job, Callable[..., Any]]


def _build(name: str, options: argparse.Namespace) -> Job:
    torch.manual_seed(0)
    return MODELS[name](options.device, lambda usual, step: usual - options.changing * (step % 3) * usual // 8)


def _contenders(name: str, options: argparse.Namespace) -> dict[str, Contender]:
    plain, theirs, ours = (_build(name, options) for _ in range(3))
    contenders: dict[str, Contender] = {
        "eager": (plain, plain.target),
        "torch.compile": (theirs, torch.compile(theirs.target, mode=options.mode)),
        "tracer": (ours, tracer.trace(ours.target, mode=options.mode)),
    }
    is_usual = options.device == "cpu" and not (options.bfloat16 or options.changing)
    if is_usual and onnx_runtime.IS_INSTALLED and isinstance(plain.target, torch.nn.Module):
        if isinstance(example := plain.feed(0), tuple):
            contenders["ONNX Runtime"] = plain, onnx_runtime.exported(plain.target, *example)
    return contenders


def _step(contender: Contender, step: int, options: argparse.Namespace) -> tuple[torch.Tensor, float]:
    job, function = contender
    call, device = job.prepare(function, step), torch.get_device_module(options.device)
    device.synchronize()
    start = time.perf_counter()
    with torch.autocast(options.device, torch.bfloat16, enabled=options.bfloat16):
        result = call()[0]
    device.synchronize()
    return result.float().cpu(), time.perf_counter() - start


def measure(name: str, options: argparse.Namespace) -> dict[str, float]:
    """The seconds of a step, for each column that has a figure."""
    contenders = _contenders(name, options)
    times: dict[str, list[float]] = {label: [] for label in contenders}
    for step in range(_WARM_UP + options.steps):
        outcomes = {label: _step(each, step, options) for label, each in contenders.items()}
        expected = outcomes["eager"][0]
        for label, (result, seconds) in outcomes.items():
            error = float((result - expected).norm() / expected.norm())
            if not error < (0.1 if options.bfloat16 else 0.005):
                raise SystemExit(f"{name}: the result of {label} differs from eager's by {error:.1%}")
            times[label].append(seconds)
    figures = {label: statistics.median(each[_WARM_UP:]) for label, each in times.items()}
    if options.device == "cpu" and not options.bfloat16:
        job, function = contenders["eager"]
        figures["limit"] = limits.least_seconds(job.prepare(function, 1))
    return figures


def main() -> None:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser("python -m benchmarks.real_models", description=__doc__, formatter_class=layout)
    parser.add_argument("--only", choices=MODELS, action="append", help="a model to run; the default is all")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--mode", help='one of Inductor\'s modes, such as "reduce-overhead"')
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--bfloat16", action="store_true", help="run under autocast")
    parser.add_argument("--changing", action="store_true", help="give the steps three lengths in turn")
    parser.add_argument("--steps", type=int, default=9, help="timed steps for each figure")
    options = parser.parse_args()
    if min(options.steps, options.threads) < 1:
        parser.error("--steps and --threads must be at least 1")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    torch.set_num_threads(options.threads)
    warnings.simplefilter("ignore", FutureWarning)
    print(f"| | {' | '.join(_COLUMNS)} | eager over tracer | torch.compile over tracer |\n|---|{'--:|' * 7}")
    for name in options.only or MODELS:
        figures = measure(name, options)
        cells = [f"{figures[label] * 1e3:.1f}" if label in figures else "" for label in _COLUMNS]
        cells += [f"{figures[label] / figures['tracer']:.2f}x" for label in _COLUMNS[:2]]
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
