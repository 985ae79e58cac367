"""Isolates a compilation from the program around it: its threads, its torch modes and its random state."""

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
    """The context for a call of AOTAutograd or Inductor.

    When they finish they restore the state of the CPU's generator, so other threads would draw their latest random
    numbers a second time. That restore is suppressed, unless the compilation `draws` random numbers itself.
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
