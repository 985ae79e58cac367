"""Models of process groups, device meshes, placements and `ReduceOp`.

The guards repeat each query about a group, so ranks that share a cache each get their own answers.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import CodeType
from typing import Any

import torch.distributed as dist

from tracer import reasons
from tracer.reasons import GraphBreak, title_of
from tracer.semantics.protocol.descriptors import bound_method
from tracer.semantics.protocol.fields import realised_field
from tracer.semantics.protocol.scalars import constant_of
from tracer.semantics.protocol.values import call_in_guards
from tracer.semantics.registry import Realised, adapt
from tracer.semantics.space import (
    CallSpace,
    GraphSpace,
    Model,
    NotModelled,
    Outcome,
    ReadSpace,
)
from tracer.support.distributed import C10D, DEVICE_MESH, is_native_query
from tracer.support.dtensors import is_placement
from tracer.variables import NONE, VariableTracker

_PYBIND: Any = type(dist.ProcessGroup.BackendType)
"""The metaclass of the classes that pybind11 makes."""
_METHOD: Any = type(vars(dist.ProcessGroup)["size"])
"""The class of their methods."""
_QUERIES = {
    C10D: (
        "is_initialized",
        "get_rank",
        "get_world_size",
        "get_global_rank",
        "get_group_rank",
        "_get_group_size_by_name",
    ),
    DEVICE_MESH: ("size", "get_group", "get_rank", "get_local_rank"),
}


def _query(space: CallSpace, args: Sequence[VariableTracker], kwargs: Mapping[str, VariableTracker]) -> VariableTracker:
    function = space.callee
    if tuple(kwargs) != function.value.__code__.co_varnames[len(args) : len(args) + len(kwargs)]:
        raise NotModelled
    return call_in_guards(space, function.value, *args, *kwargs.values())


def query_model(code: CodeType) -> Model | None:
    return _query if code.co_name in _QUERIES.get(code.co_filename, ()) else None


def _find_on_class(space: CallSpace, cls: Realised, name: VariableTracker) -> Outcome:
    """Reads an attribute of a pybind11 class, as in `ReduceOp.SUM`."""
    return space.tail_call(type.__getattribute__, cls, name)


def _instantiate(space: ReadSpace, cls: Realised, /, *args: VariableTracker, **kwargs: VariableTracker) -> Outcome:
    raise GraphBreak(reasons.NATIVE_CALL, function=title_of(cls.value))


def _bind_method(
    space: ReadSpace, method: Realised, owner: Realised, cls: VariableTracker | None = None
) -> VariableTracker:
    function = realised_field(space, method, "__func__")
    return function if owner is NONE else bound_method(function, owner)


def _call_method(space: CallSpace, method: Realised, /, *args: VariableTracker, **kwargs: VariableTracker) -> Outcome:
    return space.start_call(realised_field(space, method, "__func__"), args, kwargs)


_PYBIND_MODELS: dict[Any, Any] = {
    _PYBIND.__getattribute__: _find_on_class,
    _PYBIND.__call__: _instantiate,
    _METHOD.__get__: _bind_method,
    _METHOD.__call__: _call_method,
}


def _native_query(space: ReadSpace, function: Any, *args: VariableTracker) -> VariableTracker:
    return call_in_guards(space, function, *args)


def native_query_model(function: Any) -> Model | None:
    if function in _PYBIND_MODELS:
        return adapt(_PYBIND_MODELS[function])
    return adapt(_native_query, function) if is_native_query(function) else None


def make_placements(function: Any, model: Model) -> Model:
    """Makes a placement such as `Shard(0)` a constant. It is immutable, so one made while tracing serves every call."""
    if function is not type.__call__ and function is not _PYBIND.__call__:
        return model

    def making(space: GraphSpace, args: Sequence[VariableTracker], kwargs: Mapping[str, VariableTracker]) -> Outcome:
        if not args or args[0].source is None or not is_placement(cls := args[0].value):
            return model(space, args, kwargs)
        space.guards.identity(args[0].source, cls, cls)
        named = {name: constant_of(space, value) for name, value in kwargs.items()}
        try:
            return space.literal(cls(*(constant_of(space, arg) for arg in args[1:]), **named))
        except (TypeError, ValueError):
            raise NotModelled from None

    return making
