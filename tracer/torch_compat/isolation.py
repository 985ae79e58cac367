"""Keeps a compilation from being felt by the program around it."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator, Sequence

import torch

from tracer.torch_compat.modes import AUTOCAST_DEVICES
from tracer.torch_compat.overridable import without_users_modes

COMPILER_LOCK = threading.RLock()
"""Torch's compilers keep their state in globals, so one thread at a time may use them."""


@contextlib.contextmanager
def modes_restored() -> Iterator[None]:
    """A graph that fails half way may leave grad mode or autocast switched."""
    grad = torch.is_grad_enabled()
    autocast = [(name, torch.is_autocast_enabled(name), torch.get_autocast_dtype(name)) for name in AUTOCAST_DEVICES]
    try:
        yield
    finally:
        with torch._C.DisableTorchFunction():
            torch._C._set_grad_enabled(grad)
        for name, enabled, dtype in autocast:
            torch.set_autocast_enabled(name, enabled)
            torch.set_autocast_dtype(name, dtype)


@contextlib.contextmanager
def random_state_restored(gpus: Sequence[torch.device]) -> Iterator[None]:
    states = [torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus)]
    try:
        yield
    finally:
        torch.set_rng_state(states[0])
        for gpu, state in zip(gpus, states[1:], strict=True):
            torch.cuda.set_rng_state(state, gpu)


def clone_all(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """Copies with no history, in one call where torch has such an operator."""
    with torch._C.DisableTorchFunction(), torch.no_grad():
        if hasattr(torch, "_foreach_clone"):
            return list(torch._foreach_clone(tensors))
        return [tensor.clone() for tensor in tensors]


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


@contextlib.contextmanager
def compiling(*, draws: bool = False) -> Iterator[None]:
    """Wraps a call of AOTAutograd or Inductor.

    When they finish they put the CPU's generator back to where they found it, so other threads would get their
    random numbers of the last seconds a second time. Unless the compilation `draws` some itself, we stop that.
    """
    with COMPILER_LOCK, without_users_modes():
        if draws or threading.active_count() == 1:
            yield
            return
        compiler, set_state = threading.get_ident(), torch.random.set_rng_state

        def set_state_unless_compiling(new_state: torch.Tensor) -> None:
            if threading.get_ident() != compiler:
                set_state(new_state)

        torch.random.set_rng_state = set_state_unless_compiling
        try:
            yield
        finally:
            torch.random.set_rng_state = set_state
