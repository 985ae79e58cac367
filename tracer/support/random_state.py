"""Saves and restores the state of random generators."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import torch


@contextlib.contextmanager
def random_state_restored(gpus: Sequence[torch.device]) -> Iterator[None]:
    states = [torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus)]
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        for gpu, state in zip(gpus, states[1:], strict=True):
            torch.cuda.set_rng_state(state, gpu)


def generator_of(device: torch.device) -> torch.Generator:
    """The one that operators on `device` draw from by default."""
    if device.type == "cpu":
        return torch.default_generator
    module = torch.get_device_module(device)
    return (
        module.default_generators[device.index]
        if hasattr(module, "default_generators")
        else module._get_default_mps_generator()
    )


def generator_states(gpus: Sequence[torch.device]) -> list[bytes]:
    """Those of the CPU and of `gpus`, in a form that can be compared."""
    return [bytes(state.tolist()) for state in (torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus))]
