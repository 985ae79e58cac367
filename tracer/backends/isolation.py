"""Keeps a compilation from being felt by the program around it."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

import torch

from tracer.support.torch_function import without_users_modes

COMPILER_LOCK = threading.RLock()
"""Torch's compilers keep their state in globals, so one thread at a time may use them."""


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
