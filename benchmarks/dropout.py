"""Times a training step with dropout: in eager mode, traced, and traced with Inductor's own random numbers."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

import torch
from torch import nn

import tracer

ROUNDS = 15


def training_step() -> Callable[[], None]:
    torch.manual_seed(0)
    model = nn.Sequential(*(nn.TransformerEncoderLayer(256, 4, 1024, dropout=0.1, batch_first=True) for _ in range(2)))
    optimizer, batch = torch.optim.SGD(model.parameters(), lr=0.01), torch.randn(8, 64, 256)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


def main() -> None:
    torch.set_num_threads(1)
    steps = {
        "eager": training_step(),
        "tracer": tracer.trace(training_step(), fullgraph=True),
        "Inductor's stream": tracer.trace(training_step(), fullgraph=True, options={"fallback_random": False}),
    }
    seconds: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(ROUNDS):
        for name, step in steps.items():
            began = time.process_time()
            step()
            seconds[name].append(time.process_time() - began)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    for name, median in medians.items():
        print(f"{name:30} {median * 1000:6.1f} ms   {medians['eager'] / median:.2f}x eager")


if __name__ == "__main__":
    main()
