"""Models of jagged tensors, for calls that treat each row of their values alike. Those go to the values, in the graph.

A call that works along or across the sequences, such as attention or a sum over them, is a break.
"""

from __future__ import annotations

import functools
import os
from types import CodeType
from typing import Any, NoReturn

import torch

from tracer import reasons
from tracer.ir.modes import GRAD
from tracer.libraries import TORCH
from tracer.reasons import GraphBreak
from tracer.semantics.builtins.callables import keywords_of
from tracer.semantics.protocol.iteration import all_items
from tracer.semantics.protocol.operators import is_identical
from tracer.semantics.protocol.scalars import constant_of
from tracer.semantics.protocol.values import call_in_guards
from tracer.semantics.registry import Realised, adapt
from tracer.semantics.space import GraphSpace, Model, ObjectSpace, ReadSpace
from tracer.support.wrappers import is_plainly_jagged, jagged_class
from tracer.variables import NONE, TRUE, ConstantVariable, JaggedVariable, TensorVariable, VariableTracker

_FILE = os.path.join(TORCH, "nested", "_internal", "nested_tensor.py")
_BY_ELEMENT = frozenset(
    """abs add clamp clone cos div dropout elu exp float gelu half bfloat16 double leaky_relu log mul neg pow radd relu
    rmul rsqrt rsub sigmoid silu sin sqrt square sub tanh truediv""".split()
)
_BY_ROW = ("linear", "layer_norm", "rms_norm")
_LIKE_THE_VALUES = ("dtype", "device", "requires_grad", "is_cuda", "is_floating_point")


def jagged_model(code: CodeType) -> Model | None:
    """The model of each method of the class. It is known by its file, which is slow to import."""
    if code.co_filename != _FILE or not code.co_qualname.startswith("NestedTensor."):
        return None
    known: dict[str, Any] = {"__torch_function__": _handle, "values": _view_of_values, "offsets": _offsets_of}
    return adapt(known.get(code.co_name, _stop))


def _stop(space: ReadSpace, /, *args: VariableTracker, **kwargs: VariableTracker) -> NoReturn:
    raise GraphBreak(reasons.UNSUPPORTED_TENSOR, kind="nested")


def _is_jagged(variable: VariableTracker) -> bool:
    return variable.cls.value is jagged_class()


def _attribute(space: ObjectSpace, tensor: VariableTracker, name: str) -> Any:
    return space.realise(space.apply(object.__getattribute__, tensor, ConstantVariable(name)))


def _offsets_of(space: ObjectSpace, tensor: Realised) -> VariableTracker:
    return _attribute(space, tensor, "_offsets")


def _values_of(space: GraphSpace, tensor: Realised) -> Any:
    if isinstance(tensor, JaggedVariable):
        return tensor.fields["rows"]
    if not space.guards.guarded_call_once(is_plainly_jagged, tensor):
        _stop(space)
    if not space.guards.guarded_call_once(_requires_grad, tensor):
        return _attribute(space, tensor, "_values")
    if space.modes.changed or not space.modes.read(GRAD):
        _stop(space)
    return space.realise(call_in_guards(space, _with_history, tensor))


def _view_of_values(space: GraphSpace, tensor: Realised) -> VariableTracker:
    values = _values_of(space, tensor)
    return space.apply(torch.Tensor.view_as, values, values)


def _requires_grad(tensor: Any) -> bool:
    return bool(tensor.requires_grad)


def _with_history(tensor: Any) -> Any:
    return tensor.values()


def _handle(
    space: GraphSpace, cls: Realised, /, func: Realised, types: Realised, args: Realised, kwargs: Realised = NONE
) -> VariableTracker:
    first, *others = map(space.realise, all_items(space, args))
    named = {} if kwargs is NONE else {name: space.realise(each) for name, each in keywords_of(space, kwargs).items()}  # type: ignore[arg-type]
    name = str(getattr(func.value, "__name__", ""))
    name = func.value.__self__.__name__ if name == "__get__" else name.removeprefix("__").removesuffix("__")
    if not _is_jagged(first) or not str(getattr(func.value, "__module__", None) or "torch").startswith("torch"):
        _stop(space)
    values = _values_of(space, first)
    if name in _LIKE_THE_VALUES:
        return space.call(func, values)
    if name in ("dim", "ndim", "is_nested"):
        return TRUE if name == "is_nested" else ConstantVariable(len(values.meta.shape) + 1)
    if name == "size" and len(others) == 1 and -len(values.meta.shape) < constant_of(space, others[0]) < 0:
        return space.call(func, values, *others)
    if name not in _BY_ELEMENT and name not in _BY_ROW or "out" in named or named.get("inplace") is TRUE:
        _stop(space)
    convert = functools.partial(_operand, space, name, first, len(values.meta.shape))
    if name.endswith("norm") and len(all_items(space, others[0])) >= len(values.meta.shape):
        _stop(space)
    rows = space.realise(
        space.call(func, values, *map(convert, others), **{key: convert(x) for key, x in named.items()})
    )
    return first if rows is values else _like(space, first, rows)


def _operand(space: GraphSpace, name: str, first: VariableTracker, rank: int, operand: VariableTracker) -> Any:
    """Another jagged operand must have the same sequences, and a dense one must not reach as far as they do."""
    if _is_jagged(operand):
        values, is_alike = (
            _values_of(space, operand),
            is_identical(space, *(_offsets_of(space, x) for x in (first, operand))),
        )
        return values if is_alike and name in _BY_ELEMENT and len(values.meta.shape) == rank else _stop(space)
    reach = len(operand.meta.shape) if isinstance(operand, TensorVariable) and name in _BY_ELEMENT else 0
    return operand if reach < rank and (rank > 1 or name in _BY_ELEMENT) else _stop(space)


def _like(space: GraphSpace, first: Any, rows: VariableTracker) -> VariableTracker:
    if not isinstance(rows, TensorVariable) or (rows.meta.requires_grad and space.gradients.must_be_real):
        _stop(space)
    result = JaggedVariable(first.cls, template=first.fields.get("template", first), rows=rows)
    state = {"_offsets": _offsets_of(space, first), "_lengths": NONE, "_ragged_idx": ConstantVariable(1)}
    state["_values"] = space.apply(torch.detach, rows) if rows.meta.requires_grad else rows
    for name, value in state.items():
        space.apply(object.__setattr__, result, ConstantVariable(name), value)
    if rows.meta.requires_grad:
        node = space.graph.node_of(rows)
        space.undo.append(space.gradients.wrapped, (node, len(node.users)))
    return result
