"""Models of constructors: `torch.tensor` and its variants, the legacy ones, and `device`, `finfo` and `iinfo`."""

from __future__ import annotations

from typing import Any

import torch

from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.protocol.values import apply_pure
from tracer.semantics.registry import Realised, models, models_each
from tracer.semantics.space import CallSpace, GraphSpace, NotModelled, ReadSpace
from tracer.semantics.tensors.calls import function_operator, record
from tracer.semantics.tensors.operators import TensorBase
from tracer.semantics.tensors.subclasses import as_subclass, with_class
from tracer.semantics.tensors.torch_function import without_overrides
from tracer.variables import (
    FALSE,
    NONE,
    ClassVariable,
    ConstantVariable,
    GraphScalar,
    InputScalar,
    SequenceVariable,
    TensorVariable,
    TupleVariable,
    VariableTracker,
)

_DTYPES = {bool: torch.bool, int: torch.int64}


@models_each(torch.device, torch.finfo, torch.iinfo)
def _new_value(space: ReadSpace, cls: Any, /, *args: VariableTracker, **kwargs: VariableTracker) -> VariableTracker:
    return apply_pure(space, cls, args, kwargs)


def _leaves(space: ReadSpace, data: VariableTracker) -> list[VariableTracker]:
    data = space.realise(data)
    if isinstance(data, SequenceVariable):
        return [leaf for item in items_of(space, data) for leaf in _leaves(space, item)]
    return [data]


def _is_symbolic(leaf: VariableTracker) -> bool:
    return isinstance(leaf, (TensorVariable, GraphScalar)) or (
        isinstance(leaf, InputScalar) and not leaf.is_specialised
    )


@models_each(torch.tensor, torch.as_tensor)
def from_data(space: GraphSpace, function: Any, /, data: Realised, **options: Realised) -> VariableTracker:
    """Makes a tensor from Python data. Symbolic data is assembled by operators, as torch would read each number."""
    leaves = _leaves(space, data)
    if isinstance(data, TensorVariable) or not any(map(_is_symbolic, leaves)):
        return record(space, function_operator(function), [data], options)
    requires_grad = options.pop("requires_grad", FALSE)
    if options.keys() - {"dtype", "device"}:
        raise NotModelled
    if options.get("dtype", NONE) is NONE:
        dtypes = [_dtype_of(space, leaf) for leaf in leaves]
        options["dtype"] = ConstantVariable(dtypes[0])
        for dtype in dtypes[1:]:
            options["dtype"] = ConstantVariable(torch.promote_types(options["dtype"].value, dtype))
    return space.apply(TensorBase.requires_grad_, _assemble(space, data, options), requires_grad)


def _dtype_of(space: GraphSpace, leaf: VariableTracker) -> torch.dtype:
    if isinstance(leaf, TensorVariable):
        return leaf.meta.dtype
    if leaf.cls.value not in (bool, int, float):
        raise NotModelled
    return _DTYPES.get(leaf.cls.value, space.modes.at_entry.default_dtype)


def _assemble(space: CallSpace, data: VariableTracker, options: dict[str, VariableTracker]) -> VariableTracker:
    data = space.realise(data)
    if isinstance(data, SequenceVariable):
        return space.apply(
            torch.stack, TupleVariable([_assemble(space, item, options) for item in items_of(space, data)])
        )
    if not isinstance(data, TensorVariable):
        return space.apply(torch.full, TupleVariable(), data, **options)
    element = space.apply(torch.reshape, space.apply(torch.detach, data), TupleVariable())
    device = options.get("device", NONE)
    return space.apply(TensorBase.to, element, ConstantVariable("cpu") if device is NONE else device, options["dtype"])


def _like(tensor: TensorVariable) -> dict[str, VariableTracker]:
    return {"dtype": ConstantVariable(tensor.meta.dtype), "device": ConstantVariable(tensor.meta.device)}


@models(TensorBase.new_tensor)
def _new_tensor(space: GraphSpace, tensor: TensorVariable, /, data: Realised, **options: Realised) -> VariableTracker:
    given = {name: option for name, option in options.items() if option is not NONE}
    return from_data(space, torch.tensor, data, **(_like(tensor) | given))


def _legacy(
    space: GraphSpace, args: tuple[VariableTracker, ...], options: dict[str, VariableTracker]
) -> VariableTracker:
    """Models a legacy constructor, to which numbers or a `torch.Size` are a shape, and any other sequence is data."""
    if len(args) == 1 and isinstance(args[0], SequenceVariable) and args[0].cls.value is not torch.Size:
        return from_data(space, torch.tensor, args[0], **options)
    if not all(arg.cls.value in (int, torch.Size) for arg in args):
        raise NotModelled
    return space.apply(torch.empty, *(args or [ConstantVariable(0)]), **options)


@models(TensorBase.new)
def _new(space: GraphSpace, tensor: TensorVariable, *args: Realised) -> VariableTracker:
    return _legacy(space, args, _like(tensor))


@models_each(*(cls for cls in torch._tensor_classes if not cls.is_sparse))
def _new_of_legacy_type(space: GraphSpace, cls: Any, *args: Realised) -> VariableTracker:
    device = ConstantVariable("cuda" if cls.is_cuda else "cpu")
    return _legacy(space, args, {"dtype": ConstantVariable(cls.dtype), "device": device})


@models(TensorBase.__new__)
def _new_plain(space: GraphSpace, cls: ClassVariable, *args: Realised) -> VariableTracker:
    if len(args) == 1 and isinstance(args[0], TensorVariable):
        return as_subclass(space, args[0], cls)
    with without_overrides(space):
        tensor = _legacy(space, args, {"dtype": ConstantVariable(space.modes.at_entry.default_dtype)})
    return with_class(space, tensor, cls)
