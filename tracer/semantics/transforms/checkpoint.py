"""Activation checkpointing. The function is traced in line, and its nodes are tagged to be computed again."""

from __future__ import annotations

import inspect

import torch
from torch.utils import checkpoint as torchs

from tracer.recording.modes import GRAD
from tracer.semantics.operators import is_true
from tracer.semantics.registry import Looked, models
from tracer.semantics.sequences import items_of
from tracer.semantics.space import Mismatch, Outcome, Space
from tracer.semantics.transforms.backward import is_default
from tracer.semantics.transforms.func import active_transforms
from tracer.semantics.transforms.regions import Region, all_or_nothing
from tracer.variables import (
    NONE,
    ConstantVariable,
    TensorVariable,
    TupleVariable,
    VariableTracker,
)


@models(inspect.unwrap(torchs.checkpoint))
def _checkpoint(
    space: Space,
    function: VariableTracker,
    *args: VariableTracker,
    use_reentrant: Looked = NONE,
    context_fn: Looked | None = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    preserve_rng_state: bool = True,
    **kwargs: VariableTracker,
) -> Outcome:
    with all_or_nothing("checkpoint") as refusal:
        is_reentrant = use_reentrant is NONE or is_true(space, use_reentrant)
        has_context = context_fn is not None and not is_default(space, context_fn, torchs.noop_context_fn)
        if has_context or debug or (is_reentrant and kwargs) or active_transforms(space):
            raise Mismatch
        if use_reentrant is NONE:
            space.builder.effect(_warn_of_default)
        if is_reentrant and not any(_requires_grad(space.look(arg)) for arg in args):
            raise refusal("gets no argument that requires grad")
        if not space.modes.read(GRAD):
            return space.begin(function, args, kwargs)
        region = Region(space, [function, *args, *kwargs.values()], refusal)
        result = space.look(space.call(function, *args, **kwargs))
        region.require_no_effects()  # They would happen again in the backward pass.
        if region.draws and not preserve_rng_state:
            raise refusal("draws other random numbers when it runs again")
        if is_reentrant:
            result = _as_results_of_a_function(space, region, result)
        space.graph.recompute(region.nodes)
        return result


def _warn_of_default() -> None:
    """Torch's own warning, about a call that doesn't say `use_reentrant`."""
    with torch.enable_grad():
        torchs.checkpoint(len, torch.empty(1, requires_grad=True))


def _requires_grad(variable: VariableTracker) -> bool:
    return isinstance(variable, TensorVariable) and variable.meta.requires_grad


def _as_results_of_a_function(space: Space, region: Region, result: VariableTracker) -> VariableTracker:
    """The reentrant form is an `autograd.Function`: each float result has a history, and nothing nested in one has."""
    items = [space.look(item) for item in items_of(space, result)] if isinstance(result, TupleVariable) else [result]
    for item in items:
        if isinstance(item, TensorVariable):
            is_plain = item.meta.requires_grad == item.meta.dtype.is_floating_point and not region.is_older(item)
        else:
            is_plain = type(item) is ConstantVariable
        if not is_plain:
            raise region.refusal("returns something that `use_reentrant=True` treats in its own way")
    return TupleVariable(items) if isinstance(result, TupleVariable) else result
