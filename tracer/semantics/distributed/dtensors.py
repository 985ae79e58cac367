"""Models of calls on DTensors. A graph holds their local tensors, and their placements are constants.

A call that records no gradients is replaced by its plan, which is what DTensor would do on this rank (`plans.py`).
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from types import CodeType
from typing import Any

import torch
from torch import fx

from tracer import reasons
from tracer.ir.guards.predicates import Equal
from tracer.ir.guards.sources import Attribute, Literal
from tracer.ir.modes import GRAD
from tracer.reasons import GraphBreak
from tracer.recording.shape_inference import GroupKey
from tracer.semantics.autograd.state import set_grad
from tracer.semantics.distributed.plans import Call, NewTensor, Operand, Plan, Position, Unplannable, make_plan
from tracer.semantics.per_trace import PerTrace, once_per_trace
from tracer.semantics.protocol.fields import realised_field
from tracer.semantics.protocol.scalars import constant_of, parts_of_slice, wrap
from tracer.semantics.protocol.sequences import items_of, leaves_of
from tracer.semantics.protocol.values import call_in_guards
from tracer.semantics.space import (
    CallSpace,
    GraphSpace,
    Model,
    NotModelled,
    Outcome,
    ReadSpace,
)
from tracer.semantics.tensors.metadata import ATTRIBUTES
from tracer.semantics.tensors.operators import operator_of
from tracer.support.distributed import DTENSOR
from tracer.support.dtensors import LOCAL, SPEC, dtensor_class, is_mesh, is_placement
from tracer.variables import (
    NONE,
    DTensorVariable,
    ListVariable,
    SequenceVariable,
    SymNodeVariable,
    TensorVariable,
    TupleVariable,
    VariableTracker,
)

Arguments = Sequence[VariableTracker]
Keywords = Mapping[str, VariableTracker]

_METHODS = ("DTensor.to_local", "DTensor.from_local", "DTensor.redistribute", "DTensor.full_tensor")
_ATTRIBUTES = "shape ndim dtype device layout requires_grad itemsize is_cpu is_cuda is_meta is_sparse data T mT"
_GETTERS = [ATTRIBUTES[name].__get__ for name in _ATTRIBUTES.split()]
_ANY_FLOAT = 0.375
"""Stands in for a symbolic float while a plan is made. No placement depends on its value."""
_VERSION_INCREMENTED = PerTrace[dict[VariableTracker, None]](dict)
"""The DTensors from outside whose `_version` the epilogue already increments."""


def _is_dtensor(variable: VariableTracker) -> bool:
    return variable.cls.value is dtensor_class()


class _Operands:
    """Turns a call's arguments into the key of its plan, and into the arguments of the same call on local tensors."""

    def __init__(self, space: CallSpace, floats_may_change: bool) -> None:
        self._space, self._floats_may_change = space, floats_may_change
        self.tensors: dict[VariableTracker, Position] = {}
        self.described: list[Operand] = []
        self.locals: list[VariableTracker] = []

    def convert(self, variable: VariableTracker) -> tuple[Hashable, VariableTracker]:
        space = self._space
        variable = space.realise(variable)
        kind = variable.cls.value
        if isinstance(variable, TensorVariable) or _is_dtensor(variable):
            if variable not in self.tensors:
                self._add(variable)
            return self.tensors[variable], self.locals[self.tensors[variable].number]
        if isinstance(variable, SequenceVariable):
            keys, items = self.convert_all(items_of(space, variable))
            is_tuple = isinstance(variable, TupleVariable)
            return GroupKey(tuple if is_tuple else list, keys), (TupleVariable if is_tuple else ListVariable)(items)
        if kind is slice:
            return GroupKey(slice, self.convert_all(parts_of_slice(space, variable))[0]), variable
        if isinstance(variable, SymNodeVariable) and kind is float and self._floats_may_change:
            return (float, _ANY_FLOAT), variable
        if variable.source is not None and is_mesh(kind):
            space.guards.identity(variable.source, variable.value, variable.value)
        elif variable.source is not None and is_placement(kind):
            if type(variable.source) is not Literal:
                space.guards.add(Equal(variable.source, variable.value))
        else:
            return (kind, constant_of(space, variable)), variable
        return (kind, variable.value), variable

    def convert_all(self, variables: Any) -> tuple[tuple[Hashable, ...], list[VariableTracker]]:
        converted = [self.convert(variable) for variable in variables]
        return tuple(key for key, _ in converted), [variable for _, variable in converted]

    def _add(self, tensor: VariableTracker) -> None:
        space = self._space
        local, *whole = _parts_of(space, tensor) if _is_dtensor(tensor) else (tensor,)
        if not isinstance(local, TensorVariable):
            raise NotModelled
        sizes = [constant_of(space, space.apply(read, local)) for read in (torch.Tensor.size, torch.Tensor.stride)]
        self.tensors[tensor] = Position(len(self.locals))
        self.described.append(Operand(local.meta._replace(shape=tuple(sizes[0]), stride=sizes[1], offset=0), *whole))
        self.locals.append(local)


def _parts_of(space: ReadSpace, dtensor: Any) -> tuple[VariableTracker, Any, bool]:
    """Gives a DTensor's local tensor, its spec, and whether it requires grad."""
    if dtensor.source is None:
        return dtensor.fields[LOCAL], dtensor.fields[SPEC].value, False
    spec, requires_grad = _guarded_spec(space, dtensor)
    return realised_field(space, dtensor, LOCAL), spec, requires_grad


@once_per_trace
def _guarded_spec(space: ReadSpace, dtensor: Any) -> tuple[Any, bool]:
    """Guards and gives the spec of a DTensor from outside, and whether it requires grad."""
    spec, at = getattr(dtensor.value, SPEC), Attribute(dtensor.source, SPEC)
    # Equal meshes may use different process groups.
    space.guards.identity(Attribute(at, "mesh"), spec.mesh, spec.mesh)
    space.guards.add(Equal(at, spec))
    space.guards.add(Equal(Attribute(dtensor.source, "requires_grad"), dtensor.value.requires_grad))
    return spec, dtensor.value.requires_grad


def _distributed_call(
    space: GraphSpace, function: Any, on_locals: Model | None, args: Arguments, kwargs: Keywords
) -> VariableTracker:
    for floats_may_change in (True, False):
        operands = _Operands(space, floats_may_change)
        keys, given = operands.convert_all((*args, *kwargs.values()))
        plan = _plan_of(
            space, Call(function, GroupKey(list, keys), tuple(kwargs), tuple(operands.described)), space.modes.key
        )
        if plan.is_local and on_locals is not None and any(node.op == "call_function" for node in plan.graph.nodes):
            named = dict(zip(kwargs, given[len(args) :], strict=True))
            outputs = [space.run_to_end(on_locals(space, given[: len(args)], named))]
            break
    else:
        outputs = _replay(space, plan.graph, operands.locals)
    tensors = list(operands.tensors)
    for tensor in (tensors[number] for number in plan.written):
        if _is_dtensor(tensor) and tensor.source is not None and tensor not in _VERSION_INCREMENTED.of(space):
            space.undo.store(_VERSION_INCREMENTED.of(space), tensor, None)
            space.side_effects.effect(torch.autograd.graph.increment_version, tensor)
    parts = (leaf for leaf in leaves_of(space, outputs) if isinstance(leaf, TensorVariable))
    return _result(space, plan.result, parts, tensors)


@once_per_trace
def _plan_of(space: GraphSpace, call: Call, modes: Hashable) -> Plan:
    """Makes the plan of a call, once per trace. `modes` is only a key, to tell apart calls under different modes."""
    try:
        return make_plan(space.inference, call)
    except Unplannable as kind:
        raise GraphBreak(reasons.UNSUPPORTED_TENSOR, kind=kind) from None


def _replay(space: CallSpace, graph: fx.Graph, inputs: list[VariableTracker]) -> list[VariableTracker]:
    values = dict(zip(graph.find_nodes(op="placeholder"), inputs, strict=True))

    def variable_of(argument: Any) -> VariableTracker:
        if isinstance(argument, (list, tuple)):
            return ListVariable([variable_of(item) for item in argument])
        return values[argument] if isinstance(argument, fx.Node) else wrap(space, argument)

    for node in graph.nodes:
        if node.op == "call_function":
            named = {name: variable_of(argument) for name, argument in node.kwargs.items()}
            values[node] = space.apply(node.target, *map(variable_of, node.args), **named)
    return [variable_of(graph.output_node().args)]


def _result(space: ReadSpace, result: Any, parts: Iterator[Any], operands: list[VariableTracker]) -> VariableTracker:
    if type(result) is Position:
        next(parts)
        return operands[result.number]
    if type(result) is NewTensor:
        return next(parts) if result.spec is None else _new_dtensor(space, next(parts), result.spec)
    if type(result) in (list, tuple):
        items = [_result(space, item, parts, operands) for item in result]
        return ListVariable(items) if type(result) is list else TupleVariable(items)
    return wrap(space, result)


def _new_dtensor(space: ReadSpace, local: TensorVariable, spec: Any) -> VariableTracker:
    cls: Any = space.literal(dtensor_class())
    return DTensorVariable(cls, **{LOCAL: local, SPEC: space.literal(spec)})


def accept_dtensors(function: Any, model: Model) -> Model:
    """Wraps an operator's model, so that a call that it refuses because of a DTensor is traced by its plan.

    DTensors are looked for only after the refusal, so programs without any pay nothing here.
    """
    if function == ATTRIBUTES["grad"].__set__:
        return functools.partial(_set_grad, model)
    op = operator_of(function)
    if op is None and function not in _GETTERS:
        return model

    def trying(space: GraphSpace, args: Arguments, kwargs: Keywords) -> Outcome:
        try:
            return model(space, args, kwargs)
        except (GraphBreak, NotModelled) as cause:
            # Other refusals stand: they come from models that reach past a tensor's values, to its storage or history.
            is_plain = cause.reason is reasons.UNSUPPORTED_TENSOR if isinstance(cause, GraphBreak) else _is_query(op)
            if not is_plain or not any(map(_is_dtensor, leaves_of(space, (*args, *kwargs.values())))):
                raise
        return _distributed_call(space, function, model, args, kwargs)

    return trying


def _is_query(op: Any) -> bool:
    return op is None or op.is_query


def _set_grad(model: Model, space: GraphSpace, args: Arguments, kwargs: Keywords) -> Outcome:
    tensor: Any = space.realise(args[0])
    if _is_dtensor(tensor) and space.realise(args[1]) is NONE:
        return set_grad(space, tensor, NONE)
    return model(space, args, kwargs)


def _method(space: GraphSpace, args: Arguments, kwargs: Keywords) -> VariableTracker:
    function = space.callee.value
    if function.__name__ == "to_local" and len(args) == 1 and not kwargs and _is_differentiable_input(space, args[0]):
        return call_in_guards(space, function, args[0])  # It sends nothing, so the prologue can add it to the history.
    if function.__name__ == "from_local" and all(space.realise(each) is NONE for each in _meshes(args, kwargs)):
        raise NotModelled  # The current mesh is state of the thread.
    return _distributed_call(space, function, None, args, kwargs)


def _meshes(args: Arguments, kwargs: Keywords) -> list[VariableTracker]:
    return [*args[1:2], kwargs.get("device_mesh", NONE)]


def _is_differentiable_input(space: GraphSpace, tensor: VariableTracker) -> bool:
    tensor = space.realise(tensor)
    if not _is_dtensor(tensor) or tensor.source is None or space.modes.changed or space.rollback.written:
        return False
    return space.modes.read(GRAD) and _parts_of(space, tensor)[2]


def dtensor_method_model(code: CodeType) -> Model | None:
    return _method if code.co_filename == DTENSOR and code.co_qualname in _METHODS else None
