"""The list of architectures, and the two ways in which each is run: inference, and a training step."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.workloads import Job, Workload

Feed = Callable[[int], dict[str, Any]]
"""Gives keyword arguments. Its argument, 0 or more, is added to the size that varies between calls."""
Builder = Callable[[], tuple[nn.Module, Feed]]


@dataclasses.dataclass(frozen=True)
class Entry:
    library: str
    workload: Workload


CATALOGUE: dict[str, Entry] = {}


def add(name: str, library: str, build: Builder, trains: bool = True) -> None:
    CATALOGUE[name] = Entry(library, Workload(lambda: _inference(*build())))
    if trains:
        CATALOGUE[f"{name}:train"] = Entry(library, Workload(lambda: _training(*build())))


def add_job(name: str, library: str, build: Callable[[], Job]) -> None:
    CATALOGUE[name] = Entry(library, Workload(build))


def _inference(model: nn.Module, feed: Feed) -> Job:
    return Job(model.eval(), feed)


def _training(model: nn.Module, feed: Feed) -> Job:
    def step(**inputs: Any) -> Tensor:
        loss = _loss_of(model(**inputs))
        loss.backward()
        return loss.detach()

    def start_step(extra: int) -> dict[str, Any]:
        model.zero_grad()
        return feed(extra)

    model.train()
    return Job(step, start_step, lambda: ([p.grad for p in model.parameters()], list(model.buffers())), grad=True)


def _loss_of(output: Any) -> Tensor:
    """The model's own loss, or else one of its first output."""
    while not isinstance(output, Tensor):
        output = next(iter(output.values() if isinstance(output, Mapping) else output))
    return output if output.ndim == 0 else output.square().mean()


def tokens(length: int) -> Tensor:
    return torch.randint(3, 60, (2, length))
