"""Times eager mode, torch.compile and tracer on one device: an optimizer step, a speech model and GPT training."""

from __future__ import annotations

import argparse
import functools
import statistics
from collections.abc import Callable
from typing import Any

import torch

import tracer
from examples.demo import Program, optimizer_step, run, speech_model
from examples.gpt import GPT, Training

WARM_UP = 5
"""Calls that aren't timed. They compile, tune kernels and record CUDA graphs."""


def gpt_training(device: str) -> Program:
    training = Training(GPT(vocabulary=1000, width=128, depth=2).to(device))

    def feed() -> tuple[torch.Tensor, ...]:
        return tuple(torch.randint(1000, (8, 64), device=device) for _ in range(2))

    return Program(training.step, feed, lambda result: training.losses)


PROGRAMS = {
    "clippy_step": (optimizer_step, False),
    "speech": (speech_model, False),
    "gpt_training": (gpt_training, True),
}
"""How each is built, and whether it needs grad mode."""


def measure(name: str, device: str, wrap: Callable[..., Any], calls: int) -> tuple[Any, float]:
    """The outcome, and the median milliseconds of a settled call."""
    build, grad = PROGRAMS[name]
    with torch.set_grad_enabled(grad):
        outcome, seconds = run(build, device, wrap, WARM_UP + calls)
    return outcome, statistics.median(seconds[WARM_UP:]) * 1e3


def compare(name: str, options: argparse.Namespace) -> str:
    expected, eager = measure(name, options.device, lambda target: target, options.calls)
    cells = [f"{name:14} eager {eager:8.2f} ms"]
    for label, compiler in (("torch.compile", torch.compile), ("tracer", tracer.trace)):
        wrap = functools.partial(compiler, backend=options.backend, mode=options.mode)
        outcome, milliseconds = measure(name, options.device, wrap, options.calls)
        torch.testing.assert_close(
            outcome, expected, rtol=1e-2, atol=1e-4, msg=lambda text, who=label: f"{who}: {text}"
        )
        cells.append(f"{label} {milliseconds:8.2f} ms ({eager / milliseconds:.2f}x)")
    return "   ".join(cells)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--mode", help='one of Inductor\'s modes, such as "reduce-overhead"')
    parser.add_argument("--backend", default="inductor")
    parser.add_argument("--calls", type=int, default=20, help="timed calls for each figure")
    parser.add_argument("--only", choices=PROGRAMS, action="append", help="a program to run; the default is all")
    options = parser.parse_args(arguments)
    on_gpu = options.device.startswith("cuda")
    if on_gpu and not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    if options.calls < 1:
        parser.error("--calls must be at least 1")
    hardware = torch.cuda.get_device_name(options.device) if on_gpu else f"CPU, {torch.get_num_threads()} threads"
    print(f"{hardware}, torch {torch.__version__}, mode {options.mode or 'default'}", flush=True)
    for name in options.only or PROGRAMS:
        print(compare(name, options), flush=True)


if __name__ == "__main__":
    main()
