"""Saves and restores the state of torch's random generators."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

import torch

RandomState = tuple[tuple[torch.Generator, torch.Tensor], ...]
"""Generators, each with a state that it has had."""


def random_state_of(devices: Iterable[torch.device]) -> RandomState:
    """The state of the default generators of these devices."""
    return tuple((generator, generator.get_state()) for generator in map(_default_generator, devices))


def restore_random_state(saved: RandomState) -> None:
    for generator, state in saved:
        generator.set_state(state)


@contextlib.contextmanager
def random_state_restored(devices: Iterable[torch.device]) -> Iterator[None]:
    saved = random_state_of(devices)
    try:
        yield
    finally:
        restore_random_state(saved)


def _default_generator(device: torch.device) -> torch.Generator:
    if device.type == "cpu":
        return torch.default_generator
    module = torch.get_device_module(device)
    if hasattr(module, "default_generators"):
        return module.default_generators[device.index]
    return module._get_default_mps_generator()
