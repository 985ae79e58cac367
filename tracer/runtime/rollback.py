"""Rolls back a graph that has raised, so that plain Python can raise the error in its own way."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tracer.backends import TrialRunFailed
from tracer.ir.trace import RollbackPlan
from tracer.support.random_state import RandomState, random_state_of, restore_random_state
from tracer.torch_compat.versions import clone_all

Backup = tuple[list[torch.Tensor], RandomState]


def back_up(rollback: RollbackPlan, inputs: Sequence[Any]) -> Backup:
    """Saves what a rollback needs before the graph runs: copies of some inputs, and the random state."""
    copies = clone_all([inputs[index] for index in rollback.saved]) if rollback.saved else []
    return copies, random_state_of(rollback.random_devices)


def roll_back(rollback: RollbackPlan, error: BaseException, inputs: Sequence[Any], backup: Backup | None) -> bool:
    """Undoes a failed graph, and tells whether all is as it was before. Torch's modes are restored in any case."""
    for flag, value in rollback.modes.items():
        flag.write(*flag.subject, value)
    torch.clear_autocast_cache()
    if isinstance(error, TrialRunFailed):
        return True
    # Memory can run out at any operator, and so after any of the graph's writes.
    is_sudden = isinstance(error, (MemoryError, torch.OutOfMemoryError)) and rollback.writes
    if not isinstance(error, Exception) or is_sudden or not rollback.can_rerun:
        return False
    copies, states = backup or ((), ())
    for index, copy in zip(rollback.saved, copies, strict=True):
        inputs[index].data.copy_(copy)
    restore_random_state(states)
    return True
