"""Models of calls on wrapper subclasses: those with `__torch_dispatch__` and `__tensor_flatten__`.

The call is tried on plain fake tensors, which shows the ATen operators that it comes down to. Each of those that gets
a wrapper is then a call of its `__torch_dispatch__`, which is traced like any code, with its guards and side effects.
Autograd works above that handler, so a call that records a history is a break.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves

from tracer import reasons
from tracer.ir.fake_tensors import fake_of, meta_of, size_of
from tracer.ir.modes import GRAD
from tracer.ir.tensor_meta import TensorMeta
from tracer.reasons import GraphBreak
from tracer.semantics.protocol.classes import lookup
from tracer.semantics.protocol.scalars import constant_of, parts_of_slice, wrap
from tracer.semantics.protocol.sequences import items_of, leaves_of
from tracer.semantics.registry import Realised, models
from tracer.semantics.space import GraphSpace, Model, NotModelled, Outcome, ReadSpace
from tracer.semantics.tensors.metadata import ATTRIBUTES
from tracer.semantics.tensors.operators import TensorBase, operator_of
from tracer.semantics.tensors.symbolic_scalars import graph_operand
from tracer.support.dtensors import dtensor_class
from tracer.support.wrappers import jagged_class, outer_meta
from tracer.variables import (
    NONE,
    ClassVariable,
    ConstantVariable,
    InputScalar,
    ListVariable,
    OpaqueTensorVariable,
    SequenceVariable,
    TensorVariable,
    TupleVariable,
    VariableTracker,
    WrapperVariable,
)

Keywords = Mapping[str, VariableTracker]
_NAMES = "shape ndim dtype device layout requires_grad itemsize is_cpu is_cuda is_meta is_sparse is_nested data T mT"
_GETTERS = [ATTRIBUTES[name].__get__ for name in _NAMES.split()]
_METADATA = (*_GETTERS, TensorBase.size, TensorBase.dim, TensorBase.ndimension)


def _stop() -> GraphBreak:
    return GraphBreak(reasons.UNSUPPORTED_TENSOR, kind="wrapper")


def _is_wrapper(variable: VariableTracker) -> bool:
    cls = variable.cls.value
    is_traceable = isinstance(variable, OpaqueTensorVariable) and hasattr(cls, "__tensor_flatten__")
    return is_traceable and cls not in (dtensor_class(), jagged_class())


def accept_wrappers(function: Any, model: Model) -> Model:
    """Wraps an operator's model, so that a call that it refuses because of a wrapper goes to that wrapper's handler."""
    if operator_of(function) is None and function not in _GETTERS:
        return model

    def trying(space: GraphSpace, args: Sequence[VariableTracker], kwargs: Keywords) -> Outcome:
        try:
            return model(space, args, kwargs)
        except (GraphBreak, NotModelled) as cause:
            is_plain = (
                cause.reason is reasons.UNSUPPORTED_TENSOR if isinstance(cause, GraphBreak) else function in _METADATA
            )
            if not is_plain or not any(map(_is_wrapper, leaves_of(space, (*args, *kwargs.values())))):
                raise
        return _Dispatch(space).call(function, args, kwargs)

    return trying


class _Operators(TorchDispatchMode):
    """Lists the ATen calls that are made under it, with their results."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[OpOverload, Any, dict[str, Any], Any]] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **kwargs or {})
        if op.namespace != "prim":
            self.calls.append((op, args, kwargs or {}, result))
        return result


class _Dispatch:
    """Traces one torch-level call that has wrappers among its operands."""

    def __init__(self, space: GraphSpace) -> None:
        self._space = space
        self._variables: dict[int, tuple[VariableTracker, Any]] = {}
        """By its `id`, the variable that a fake tensor stands for."""

    def call(self, function: Any, args: Sequence[VariableTracker], kwargs: Keywords) -> VariableTracker:
        space = self._space
        fakes, named = [self._fake(each) for each in args], {name: self._fake(each) for name, each in kwargs.items()}
        try:
            with space.inference.faking(), _Operators() as seen:
                result, is_casting = function(*fakes, **named), torch._C._is_any_autocast_enabled()
        except Exception:
            raise _stop() from None
        has_history = any(getattr(each, "grad_fn", None) for *_, made in seen.calls for each in tree_leaves(made))
        if seen.calls and (has_history or space.modes.transforms or is_casting):
            raise _stop()
        for op, operands, options, made in seen.calls:
            self._note(made, self._operator(op, operands, options))
        return self._variable(result)

    def _operator(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> VariableTracker:
        space = self._space
        given, named = (
            [self._variable(each) for each in args],
            {name: self._variable(each) for name, each in kwargs.items()},
        )
        classes = {each.cls: None for each in leaves_of(space, (*given, *named.values())) if _is_wrapper(each)}
        if not classes:
            return space.apply(op, *given, **named)
        if len(classes) > 1 or op._schema.is_mutable:  # Torch would order the classes, or count the write.
            raise _stop()
        handler = space.apply(getattr, *classes, ConstantVariable("__torch_dispatch__"))
        with space.modes.temporarily({GRAD: False}):  # A handler runs below autograd.
            return space.call(
                handler, space.literal(op), TupleVariable(classes), TupleVariable(given), space.apply(dict, **named)
            )

    def _note(self, fake: Any, variable: VariableTracker) -> None:
        """Pairs a result with its fake. Torch has chosen the later operators by the fake's sizes and strides."""
        variable = self._space.realise(variable)
        if isinstance(fake, (list, tuple)) and isinstance(variable, SequenceVariable):
            items = items_of(self._space, variable)
            if len(items) != len(fake):
                raise _stop()
            for pair in zip(fake, items, strict=True):
                self._note(*pair)
            return
        if not isinstance(fake, torch.Tensor):
            raise _stop()
        ours, theirs = self._meta(variable), meta_of(fake)
        if ours.requires_grad or not self._space.sizes.are_equal(ours.shape, theirs.shape):
            raise _stop()
        self._variables[id(fake)] = variable, fake

    def _meta(self, tensor: Any) -> TensorMeta:
        space = self._space
        if isinstance(tensor, TensorVariable):
            return tensor.meta
        if not _is_wrapper(tensor):
            raise _stop()
        if tensor.source is not None:
            return space.guards.guarded_call_once(outer_meta, tensor)
        shape, stride = (
            tuple(size_of(self._fake(each)) for each in items_of(space, tensor.fields[name]))
            for name in ("size", "strides")
        )
        return TensorMeta(tensor.fields["dtype"].value, tensor.fields["device"].value, shape, stride, 0, False)

    def _fake(self, variable: VariableTracker) -> Any:
        space = self._space
        variable = space.realise(variable)
        if issubclass(variable.cls.value, torch.Tensor):
            fake = fake_of(self._meta(variable), space.inference.mode)
            self._variables[id(fake)] = variable, fake
            return fake
        if isinstance(variable, SequenceVariable):
            return (tuple if isinstance(variable, TupleVariable) else list)(map(self._fake, items_of(space, variable)))
        if variable.cls.value is slice:
            return slice(*map(self._fake, parts_of_slice(space, variable)))
        if isinstance(variable, InputScalar) and variable.kind is int:
            return graph_operand(space, variable)[1]
        return constant_of(space, variable)

    def _variable(self, value: Any) -> VariableTracker:
        space = self._space
        if isinstance(value, torch.Tensor):
            if id(value) not in self._variables:
                raise _stop()
            return self._variables[id(value)][0]
        if type(value) in (list, tuple, torch.Size):
            items = [self._variable(each) for each in value]
            return ListVariable(items) if type(value) is list else TupleVariable(items, space.literal(type(value)))  # type: ignore[arg-type]
        if isinstance(value, torch.SymInt) and space.sizes.is_known_ahead(size := space.sizes.simplify(size_of(value))):
            return ConstantVariable(size) if type(size) is int else space.sizes.scalar_of(size)
        return wrap(space, value)


@models(TensorBase._make_wrapper_subclass)
def _new_wrapper(
    space: GraphSpace, /, cls: ClassVariable, size: SequenceVariable, strides: Realised = NONE, **options: Realised
) -> VariableTracker:
    given = {name: constant_of(space, each) for name, each in options.items()}
    dtype = given.pop("dtype", None) or space.modes.at_entry.default_dtype
    device = torch.device(given.pop("device", None) or "cpu")
    if given.pop("layout", None) not in (None, torch.strided) or any(given.values()):
        raise NotModelled
    if lookup(space, cls, "__tensor_flatten__") is None or lookup(space, cls, "__del__") is not None:
        raise NotModelled
    sizes = TupleVariable(list(items_of(space, size)))
    steps = space.apply(_contiguous_strides, sizes) if strides is NONE else space.apply(tuple, strides)
    return WrapperVariable(
        cls, size=sizes, strides=steps, dtype=ConstantVariable(dtype), device=ConstantVariable(device)
    )


def _contiguous_strides(sizes: tuple[int, ...]) -> tuple[int, ...]:
    strides = [1]
    for size in sizes[:0:-1]:
        strides.insert(0, strides[0] * max(size, 1))
    return tuple(strides) if sizes else ()


@models(return_and_correct_aliasing)
def _correct_aliasing(space: ReadSpace, /, func: Realised, args: Realised, kwargs: Realised, out: Realised) -> Outcome:
    """A wrapper has no memory to share, and writes are breaks, so nothing is left to correct."""
    if type(func) is not ConstantVariable or func.value._schema.is_mutable:
        raise NotModelled
    return out
