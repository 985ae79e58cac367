"""What the models of the `torch.func` transforms share, and models of the helpers that torch's transforms call.

A function is traced once, on single examples, and torch's real transform is applied to its graph. Torch's own Python is
traced down to the four functions behind `vmap`, `grad`, `jvp` and `vjp`, so `jacrev`, `hessian`, chunking and most
checks need no model.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from tracer.semantics.higher_order.bodies import plain_tensors
from tracer.semantics.higher_order.regions import Refusal, all_or_nothing
from tracer.semantics.protocol import mappings
from tracer.semantics.protocol.frames import closed_over, inline
from tracer.semantics.registry import Realised, models
from tracer.semantics.space import CallSpace, GraphSpace, Outcome, ReadSpace
from tracer.torch_compat import functorch
from tracer.variables import (
    NONE,
    ConstantVariable,
    DictVariable,
    TensorVariable,
    VariableTracker,
    boolean,
)


@contextlib.contextmanager
def transforming(space: GraphSpace, name: str) -> Iterator[Refusal]:
    outer = space.modes.transforms
    space.modes.transforms = (*outer, name)
    try:
        with all_or_nothing(name) as refusal:
            yield refusal
    finally:
        space.modes.transforms = outer


@models(torch._C._are_functorch_transforms_active)
def _are_transforms_active(space: GraphSpace) -> VariableTracker:
    return boolean(space.modes.transforms)


@models(torch._C._functorch.unwrap_if_dead)
def _unwrap_if_dead(space: ReadSpace, tensor: TensorVariable) -> VariableTracker:
    return tensor


@models(functorch.LOAD_DECOMPOSITIONS)
def _load_decompositions(space: ReadSpace) -> VariableTracker:
    """Does nothing, since the real `vmap` in the graph loads them."""
    return NONE


@models(functorch.WITHOUT_HOOKS)
def _without_hooks(space: CallSpace, /, *args: VariableTracker, **kwargs: VariableTracker) -> Outcome:
    """Skips torch's check for hooks on saved tensors, since the real transform in the graph makes it."""
    return space.start_call(closed_over(space, "f"), args, kwargs)


@models(functorch.SWAP_TENSOR)
def _swap_tensor(
    space: GraphSpace, module: Realised, name: str, tensor: VariableTracker, /, allow_missing: bool = False
) -> Outcome:
    """Swaps a module's tensor for `functional_call`, with no side effect if that happens inside a transform.

    `functional_call` puts every tensor back, and inside a transform no break can come between the two swaps.
    """
    function: Any = space.callee
    if space.modes.transforms and isinstance(space.realise(tensor), TensorVariable):
        for holder in ("_parameters", "_buffers"):
            table: Any = space.realise(space.apply(getattr, module, ConstantVariable(holder)))
            if isinstance(table, DictVariable) and (old := mappings.find(space, table, name)) is not None:
                mappings.store(space, table, name, ConstantVariable(name), tensor)
                space.guards.note_change(table)
                return old
    return inline(space, function, (module, ConstantVariable(name), tensor, boolean(allow_missing)), {})


def tensors_among(space: ReadSpace, leaves: Sequence[VariableTracker]) -> list[TensorVariable]:
    return plain_tensors(space, [leaf for leaf in leaves if issubclass(leaf.cls.value, torch.Tensor)])


def replacing_tensors(leaves: Sequence[VariableTracker], tensors: Sequence[Any]) -> list[VariableTracker]:
    new = iter(tensors)
    return [next(new) if isinstance(leaf, TensorVariable) else leaf for leaf in leaves]
