"""Compiles an optimizer step and a speech model, checks them against eager mode, and shows what was captured."""

from __future__ import annotations

import argparse
import copy
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from rich.console import Console
from rich.table import Table

import tracer
from examples.clippy import Clippy, recommender_parameters
from examples.speech import SpeechToText

console = Console(highlight=False)


@dataclass
class Program:
    """`target` is traced, `feed` gives the arguments of its next call, and `outcome` what that call has made."""

    target: Callable[..., Any]
    feed: Callable[[], tuple[Any, ...]]
    outcome: Callable[[Any], Any]


def optimizer_step(device: str) -> Program:
    parameters = recommender_parameters(device)

    def feed() -> tuple[()]:
        for parameter in parameters:
            parameter.grad = torch.randn(parameter.shape, device=device)
        return ()

    return Program(Clippy(parameters, lr=0.01).step, feed, lambda result: copy.deepcopy(parameters))


def speech_model(device: str) -> Program:
    return Program(SpeechToText().to(device).eval(), lambda: (torch.randn(1, 32000, device=device) * 0.1,), torch.clone)


PROGRAMS = {"Clippy step, 79 tensors": optimizer_step, "Speech to text, 2 s": speech_model}


def run(build: Callable[[str], Program], device: str, wrap: Callable[..., Any], calls: int) -> tuple[Any, list[float]]:
    """The last call's outcome, and the seconds of each call."""
    torch.manual_seed(0)
    program = build(device)
    function, seconds = wrap(program.target), []
    wait = torch.cuda.synchronize if device.startswith("cuda") else lambda: None
    for _ in range(calls):
        arguments = program.feed()
        wait()
        start = time.perf_counter()
        result = function(*arguments)
        wait()
        seconds.append(time.perf_counter() - start)
    return program.outcome(result), seconds


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--backend", default="inductor")
    parser.add_argument("--calls", type=int, default=8)
    options = parser.parse_args()
    table = Table("program", "graphs", "breaks", "first call", "eager", "traced", "speed-up")
    for name, build in PROGRAMS.items():
        console.print(f"{name}: running in eager mode")
        expected, eager = run(build, options.device, lambda target: target, options.calls)
        console.print(f"{name}: compiling, which takes a minute or two the first time")
        with tracer.record() as report:
            actual, traced = run(build, options.device, tracer.trace(backend=options.backend), options.calls)
        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-5)
        console.print(f"{name}: [green]equal to eager mode[/]")
        before, after = statistics.median(eager[1:]), statistics.median(traced[1:])
        times = f"{traced[0]:.1f} s", f"{before * 1e3:.1f} ms", f"{after * 1e3:.1f} ms", f"{before / after:.1f}x"
        table.add_row(name, str(len(report.graphs)), str(len(report.breaks)), *times)
    console.print(table)


if __name__ == "__main__":
    main()
