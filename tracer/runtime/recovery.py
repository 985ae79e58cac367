"""Puts things back after a graph has raised, so that plain Python can raise the error in its own way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tracer.backends import NothingHasRun
from tracer.runtime.segment import Recovery
from tracer.support.random_state import generator_of
from tracer.torch_compat.versions import clone_all

Backup = tuple[list[torch.Tensor], list[torch.Tensor]]


def back_up(recovery: Recovery, inputs: Sequence[Any]) -> Backup:
    copies = clone_all([inputs[index] for index in recovery.saved]) if recovery.saved else []
    return copies, [generator_of(device).get_state() for device in recovery.random_devices]


def recover(recovery: Recovery, error: BaseException, inputs: Sequence[Any], backup: Backup | None) -> bool:
    """Whether all is now as it was before the graph. The modes are, in any case."""
    for switch, value in recovery.modes.items():
        switch.write(*switch.subject, value)
    torch.clear_autocast_cache()
    if isinstance(error, NothingHasRun):
        return True
    # These can strike anywhere, and so after any of the changes.
    is_sudden = isinstance(error, (MemoryError, torch.OutOfMemoryError)) and recovery.writes
    if not isinstance(error, Exception) or is_sudden or not recovery.can_rerun:
        return False
    copies, states = backup or ((), ())
    for index, copy in zip(recovery.saved, copies, strict=True):
        inputs[index].data.copy_(copy)
    for device, state in zip(recovery.random_devices, states, strict=True):
        generator_of(device).set_state(state)
    return True
