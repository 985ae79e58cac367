"""Models of making an instance of a tensor subclass, as `as_subclass` does, and of the default `__torch_function__`.

The graph holds a plain alias, and the epilogue adds the class if the tensor escapes.
"""

from __future__ import annotations

from typing import Any

import torch
from torch._tensor import _convert

from tracer.semantics.protocol.classes import inherits, is_subclass, lookup, set_class
from tracer.semantics.registry import models
from tracer.semantics.space import CallSpace, GraphSpace, NotModelled, Outcome
from tracer.semantics.tensors.calls import function_operator, record
from tracer.semantics.tensors.operators import TensorBase
from tracer.semantics.tensors.torch_function import without_overrides
from tracer.support.scopes import FunctionStateScope
from tracer.torch_compat.modes import SUBCLASSES_DISABLED
from tracer.variables import ClassVariable, TensorVariable, VariableTracker

_KEEP_THEIR_RESULT = tuple(vars(TensorBase)[name].__get__ for name in ("_base", "grad", "_grad"))
_ALIAS = function_operator(torch.ops.aten.alias.default)
_DETACH = function_operator(torch.detach)


def with_class(space: GraphSpace, tensor: Any, cls: ClassVariable) -> TensorVariable:
    """Sets the class of a tensor that has just been made, and to which nothing else refers."""
    if not is_subclass(space, cls, space.tensor_class) or lookup(space, cls, "__del__") is not None:
        raise NotModelled
    if not inherits(space, cls, "__torch_dispatch__", torch._C._disabled_torch_dispatch_impl):
        raise NotModelled
    set_class(space, tensor, cls)
    return tensor


@models(TensorBase.as_subclass)
def as_subclass(space: GraphSpace, tensor: TensorVariable, /, cls: ClassVariable) -> VariableTracker:
    return with_class(space, record(space, _ALIAS, [tensor]), cls)


@models(TensorBase._make_subclass)
def _make_subclass(
    space: GraphSpace, /, cls: ClassVariable, data: TensorVariable, require_grad: bool = False
) -> VariableTracker:
    tensor = with_class(space, record(space, _DETACH, [data]), cls)
    with without_overrides(space):
        return space.apply(TensorBase.requires_grad_, tensor) if require_grad else tensor


@models(torch.Tensor.__torch_function__.__func__)  # type: ignore[attr-defined]
def _default_handler(space: CallSpace, /, *args: VariableTracker, **kwargs: VariableTracker) -> Outcome:
    """Traces a polyfill, since torch's own handler keeps its table in a cache whose guards fail in a new process."""
    return space.tail_call(_keep_class, *args, **kwargs)


def _keep_class(cls: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    for other in types:
        if not issubclass(cls, other):
            return NotImplemented
    with FunctionStateScope(SUBCLASSES_DISABLED):
        result = func(*args, **(kwargs or {}))
        return result if func in _KEEP_THEIR_RESULT else _convert(result, cls)
