"""Traces the backward pass of an `autograd.Function` ahead of time, once for each way in which it may be called."""

from __future__ import annotations

import itertools
import types
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch.autograd.function import Function, once_differentiable

from tracer import reasons
from tracer.ir.modes import GRAD, OUTSIDE_AUTOCAST
from tracer.ir.tensor_meta import TensorMeta
from tracer.reasons import GraphBreak
from tracer.semantics.autograd.backward_reads import changing_globals, changing_state
from tracer.semantics.higher_order.bodies import Body, close
from tracer.semantics.higher_order.regions import reachable
from tracer.semantics.protocol.fields import namespace_of, realised_field
from tracer.semantics.protocol.frames import code_of
from tracer.semantics.protocol.mappings import entries_of
from tracer.semantics.protocol.operators import is_true
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.space import CallSpace, GraphSpace, Raised, ReadSpace
from tracer.semantics.tensors.checks import BACKWARD_PASSES
from tracer.semantics.tensors.torch_function import without_function_modes
from tracer.support.custom_backward import BackwardCase, CustomBackward, Marks, TransformedBackward
from tracer.variables import (
    FALSE,
    NONE,
    BoxedVariable,
    ClassVariable,
    ConstantVariable,
    DictVariable,
    FunctionVariable,
    ListVariable,
    ObjectVariable,
    TensorVariable,
    TupleVariable,
    VariableTracker,
)

_ONCE_DIFFERENTIABLE = once_differentiable(print).__code__
_MOST_OPTIONAL_GRADIENTS = 3
_MOST_NESTED_PASSES = 3
"""Limits nesting: a backward pass may apply another function, whose backward pass applies the first again."""


def attribute(space: CallSpace, owner: VariableTracker, name: str, *default: VariableTracker) -> Any:
    return space.realise(space.apply(getattr, owner, ConstantVariable(name), *default))


def is_default(space: ReadSpace, method: VariableTracker, default: Any) -> bool:
    return isinstance(method, FunctionVariable) and code_of(space, method) == default.__code__


def can_have_grad(tensor: TensorVariable) -> bool:
    return tensor.meta.dtype.is_floating_point or tensor.meta.dtype.is_complex


@dataclass
class Application:
    """One call of `Function.apply` that is being traced, with its class, its arguments and its `ctx`."""

    space: GraphSpace
    cls: ClassVariable
    args: list[VariableTracker]
    context: VariableTracker

    def refusal(self, cause: str) -> GraphBreak:
        return GraphBreak(reasons.CUSTOM_FUNCTION, function=self.cls.value.__name__, cause=cause)

    def needs_grad(self, arg: VariableTracker) -> bool:
        """Inside a transform, a tensor doesn't show what the outer levels need, so its dtype alone decides."""
        if not isinstance(arg, TensorVariable):
            return False
        return can_have_grad(arg) if self.space.modes.transforms else arg.meta.requires_grad

    def marked(self, name: str) -> list[Any]:
        """Gives the tensors that `forward` has saved or marked, from the attribute `name` of `ctx`."""
        tensors = [self.space.realise(each) for each in items_of(self.space, attribute(self.space, self.context, name))]
        if not all(isinstance(tensor, TensorVariable) or tensor is NONE for tensor in tensors):
            raise self.refusal("it saves or marks something that is no tensor")
        return tensors


def trace_backward(
    call: Application, results: list[VariableTracker], differentiable: list[bool]
) -> tuple[CustomBackward, list[VariableTracker]]:
    """Gives the module that attaches the backward pass in the graph, and the values that the pass captures.

    `differentiable` has one entry for each result that is a tensor.
    """
    space = call.space
    backward, only_once = _backward_of(call)
    if only_once and space.modes.transforms:
        raise call.refusal("it is `once_differentiable`, and is called inside a `torch.func` transform")
    _require_no_mutable_context(call)
    materializes = is_true(space, attribute(space, call.context, "materialize_grads"))
    cases = list(_cases(call, differentiable, materializes, only_once))
    passes = BACKWARD_PASSES.of(space)
    if len(passes) == _MOST_NESTED_PASSES:
        raise call.refusal("its backward passes apply one another without end")
    passes.append(backward)
    try:
        bodies = [_trace_case(call, backward, results, differentiable, case) for case in cases]
    finally:
        passes.pop()
    subgraphs, captured = close(space, bodies)
    distinct = {subgraph.code: subgraph for subgraph in subgraphs}
    outputs = [result for result in results if isinstance(result, TensorVariable)]
    marks = Marks(
        _positions(outputs, call.marked("dirty_tensors")),
        _positions(outputs, call.marked("non_differentiable")),
        _positions(captured, call.marked("to_save")),
        materializes,
        only_once,
    )
    indexes = {case: list(distinct).index(subgraph.code) for case, subgraph in zip(cases, subgraphs, strict=True)}
    kind = TransformedBackward if space.modes.transforms else CustomBackward
    return kind(list(distinct.values()), indexes, marks), captured


def _positions(among: list[Any], marked: list[Any]) -> tuple[int, ...]:
    return tuple(position for position, each in enumerate(among) if each in marked)


def _backward_of(call: Application) -> tuple[VariableTracker, bool]:
    """Gives the backward function, unwrapped from any `once_differentiable`, and whether it was so wrapped."""
    space, cls = call.space, call.cls
    methods = [attribute(space, cls, name) for name in ("backward", "vjp")]
    methods = [method for method in methods if not is_default(space, method, Function.backward)]
    if len(methods) != 1:
        raise call.refusal("it doesn't have exactly one of `backward` and `vjp`")
    for option in ("boxed_grads_call", "clear_saved_tensors_on_access"):
        if is_true(space, attribute(space, cls, option, FALSE)):
            raise call.refusal(f"it sets `{option}`")
    backward = methods[0]
    _require_no_mutable_reads(call, backward)
    if isinstance(backward, FunctionVariable) and code_of(space, backward) == _ONCE_DIFFERENTIABLE:
        return attribute(space, backward, "__wrapped__"), True
    return backward, False


def _reads_nothing_that_changes(call: Application, function: FunctionVariable) -> bool:
    """For a function that traced code has made, such as a hook that is a lambda."""
    space, code = call.space, code_of(call.space, function)
    defaults = (realised_field(space, function, name) for name in ("__defaults__", "__kwdefaults__"))
    if code.co_freevars or any(each is not NONE for each in defaults):
        return False
    namespace = realised_field(space, function, "__globals__")
    return namespace.source is not None and not changing_globals(code, namespace.value)


def _require_no_mutable_reads(call: Application, function: VariableTracker) -> None:
    if (
        isinstance(function, FunctionVariable)
        and function.source is None
        and _reads_nothing_that_changes(call, function)
    ):
        return
    real = function.value
    if function.source is None and type(function) is not ConstantVariable:
        if function.cls.value is not types.MethodType:
            raise call.refusal("its backward pass may call a function that was made while tracing")
        real = types.MethodType(*(function.fields[name].value for name in ("__func__", "__self__")))  # type: ignore[attr-defined]
    if (name := changing_state(real)) is not None:
        raise call.refusal(f"its backward pass reads `{name}`, which may change before it runs")


def _require_no_mutable_context(call: Application) -> None:
    """Breaks unless `ctx` holds only tensors, values that can't change, and containers that nothing else reaches."""
    space = call.space
    shared = reachable([*call.args, *space.side_effects.materialised])
    pending = [(name, value) for name, (_, value) in entries_of(space, namespace_of(space, call.context)).items()]  # type: ignore[arg-type]
    seen = set()
    while pending:
        name, variable = pending.pop()
        variable = space.realise(variable)
        is_private = variable.source is None and variable not in shared
        if variable in seen or isinstance(variable, (TensorVariable, BoxedVariable)):
            continue
        seen.add(variable)
        if isinstance(variable, (FunctionVariable, ClassVariable)):
            _require_no_mutable_reads(call, variable)
        elif isinstance(variable, TupleVariable) or (isinstance(variable, ListVariable) and is_private):
            pending += [(name, item) for item in items_of(space, variable)]
        elif isinstance(variable, DictVariable) and is_private:
            pending += [(name, value) for _, value in entries_of(space, variable).values()]
        elif isinstance(variable, ObjectVariable) and variable.cls.value is not slice:
            raise call.refusal(f"`ctx.{name}` holds an object that may change before the backward pass runs")


def _cases(
    call: Application, differentiable: list[bool], materializes: bool, only_once: bool
) -> Iterator[BackwardCase]:
    if not materializes and sum(differentiable) > _MOST_OPTIONAL_GRADIENTS:
        raise call.refusal(f"more than {_MOST_OPTIONAL_GRADIENTS} of its gradients may be None")
    choices = [(True,) if materializes else (True, False) if each else (False,) for each in differentiable]
    for given in filter(any, itertools.product(*choices)):
        for creates_graph in (False,) if only_once else (False, True):
            yield BackwardCase(creates_graph, given)


def _trace_case(
    call: Application, backward: VariableTracker, results: list[Any], differentiable: list[bool], case: BackwardCase
) -> Body:
    space = call.space
    # A torch function mode that is active at `backward()` is off the stack while it handles that call.
    with space.modes.temporarily({GRAD: case.creates_graph, **OUTSIDE_AUTOCAST}), without_function_modes(space):
        body = Body(space, [call.context], lambda cause: call.refusal(f"its backward pass {cause}"))
        kinds = iter(zip(case.given, differentiable, strict=True))
        gradients = []
        for result in results:
            is_given, needs_grad = next(kinds) if isinstance(result, TensorVariable) else (False, False)
            gradients.append(
                body.parameter(_dense(result.meta, needs_grad and case.creates_graph)) if is_given else NONE
            )
        try:
            returned = space.realise(space.call(backward, call.context, *gradients))
        except Raised as raised:
            raise call.refusal(f"its backward pass raises {raised.exception.cls.value.__name__}") from None
        except GraphBreak as stop:
            raise call.refusal(f"in its backward pass, {stop}") from None
        body.require_no_effects()
        body.end(_gradients_of_inputs(call, returned))
    return body


def _dense(meta: TensorMeta, requires_grad: bool) -> TensorMeta:
    stride: list[Any] = [1] * len(meta.shape)
    for dim in reversed(range(1, len(stride))):
        stride[dim - 1] = stride[dim] * (meta.shape[dim] or 1)
    return TensorMeta(meta.dtype, meta.device, meta.shape, tuple(stride), 0, requires_grad, not requires_grad)


def _gradients_of_inputs(call: Application, returned: VariableTracker) -> list[TensorVariable | None]:
    """Gives one gradient, or None, for each argument of `apply` that is a tensor."""
    space = call.space
    items = (
        [space.realise(item) for item in items_of(space, returned)]
        if isinstance(returned, TupleVariable)
        else [returned]
    )
    gradients: list[TensorVariable | None] = []
    for arg, item in itertools.zip_longest(call.args, items):
        if item is not NONE and not (isinstance(arg, TensorVariable) and isinstance(item, TensorVariable)):
            raise call.refusal("its backward pass doesn't return one gradient for each argument")
        if isinstance(arg, TensorVariable):
            gradients.append(item if item is not NONE and call.needs_grad(arg) else None)  # type: ignore[arg-type]
    return gradients
