"""Models `torch.autograd.Function`. The forward pass is traced in line, and one node attaches the backward pass."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import torch
from torch.autograd.function import Function, FunctionCtx, _SingleLevelFunction
from torch.utils.hooks import BackwardHook

from tracer import reasons
from tracer.ir.modes import GRAD
from tracer.reasons import GraphBreak
from tracer.recording.aliasing import is_traced_view
from tracer.semantics.autograd.custom_backward import Application, attribute, can_have_grad, is_default, trace_backward
from tracer.semantics.higher_order.regions import Region
from tracer.semantics.protocol import mappings
from tracer.semantics.protocol.attributes import missing
from tracer.semantics.protocol.descriptors import stored_fields
from tracer.semantics.protocol.fields import namespace_of
from tracer.semantics.protocol.frames import code_of, inline, inline_callee
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.registry import Realised, models
from tracer.semantics.space import (
    GraphSpace,
    Model,
    NotModelled,
    ObjectSpace,
    Outcome,
    ReadSpace,
    WriteSpace,
)
from tracer.semantics.tensors.calls import function_operator, new_tensor, record
from tracer.semantics.tensors.mutation import before_writing, update_metadata
from tracer.semantics.tensors.symbolic_scalars import graph_operand
from tracer.torch_compat.autograd import APPLY, class_of_native_apply
from tracer.variables import (
    TRUE,
    ClassVariable,
    ConstantVariable,
    Frame,
    FunctionVariable,
    TensorVariable,
    TupleVariable,
    VariableTracker,
    boolean,
)

_ALIAS = function_operator(torch.ops.aten.alias.default)
_DETACH = function_operator(torch.detach)

# Where `apply` runs natively, `forward` is traced with the real `ctx`.
stored_fields(torch._C._FunctionBase, "needs_input_grad", "to_save", "non_differentiable", "dirty_tensors")


class Context(FunctionCtx):
    """The class of `ctx` while tracing. No instance is ever reconstructed: a `ctx` that escapes is a graph break."""

    to_save = dirty_tensors = non_differentiable = ()
    materialize_grads = True

    @property
    def saved_tensors(self) -> Any:
        return tuple(self.to_save)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)


@models(Context.__getattr__)
def _missing_from_context(space: ReadSpace, context: Realised, name: str) -> NoReturn:
    if hasattr(Function._backward_cls, name):
        raise NotModelled
    raise missing(space, context, name)


def bound_apply_model(function: Any) -> Model | None:
    """Gives the model of an `apply` that is already bound to its class, as after `square = Square.apply`."""
    cls = class_of_native_apply(function)
    return cls and (lambda space, args, kwargs: _apply(space, space.literal(cls), *args, **kwargs))


@models(APPLY)
def _apply(
    space: GraphSpace, cls: ClassVariable, /, *given: VariableTracker, **kwargs: VariableTracker
) -> VariableTracker:
    has_setup = not is_default(space, attribute(space, cls, "setup_context"), _SingleLevelFunction.setup_context)
    forward = attribute(space, cls, "forward")
    args = [space.realise(arg) for arg in (_with_defaults(space, forward, given, kwargs) if has_setup else given)]
    call = Application(space, cls, args, space.apply(Context))
    if kwargs and not has_setup:
        raise NotModelled
    if space.modes.transforms:
        _check_transforms(space, call, has_setup)
    if any(issubclass(arg.cls.value, torch.Tensor) and not isinstance(arg, TensorVariable) for arg in args):
        raise call.refusal("it is given a tensor that graphs don't hold")
    needs = [call.needs_grad(arg) for arg in args]
    space.apply(setattr, call.context, ConstantVariable("needs_input_grad"), TupleVariable(map(boolean, needs)))
    before = Region(space, args, call.refusal)
    with space.modes.temporarily({GRAD: False}):
        result = space.realise(space.call(forward, *args) if has_setup else space.call(forward, call.context, *args))
        if has_setup:
            space.call(attribute(space, cls, "setup_context"), call.context, TupleVariable(args), result)
    if space.side_effects.is_materialised(call.context):
        raise call.refusal("its `ctx` is kept outside it")
    is_tuple = isinstance(result, TupleVariable)
    results = [space.realise(item) for item in items_of(space, result)] if is_tuple else [result]  # type: ignore[arg-type]
    if any(needs) and space.modes.read(GRAD):
        results = _with_history(space, call, results, before)
    else:
        results = [_without_history(space, call, item) for item in results]
    return TupleVariable(results) if is_tuple else results[0]


def _check_transforms(space: GraphSpace, call: Application, has_setup: bool) -> None:
    """A forward pass that is traced in line is batched operator by operator, as by `generate_vmap_rule`."""
    transforms = space.modes.transforms
    if not has_setup or "jvp" in transforms:
        raise call.refusal("it is called inside `jvp`, or inside a transform though it has no `setup_context`")
    if "vmap" in transforms and attribute(space, call.cls, "generate_vmap_rule") is not TRUE:
        raise call.refusal("it is called inside `vmap`, and doesn't set `generate_vmap_rule`")


def _with_defaults(
    space: WriteSpace, forward: VariableTracker, args: Sequence[VariableTracker], kwargs: Mapping[str, VariableTracker]
) -> Sequence[VariableTracker]:
    """Binds the arguments of `forward` and fills in defaults, since `setup_context` is given them all by position."""
    if not isinstance(forward, FunctionVariable) or mappings.find(space, namespace_of(space, forward), "__wrapped__"):  # type: ignore[arg-type]
        raise NotModelled
    code, frame = code_of(space, forward), inline(space, forward, args, kwargs)
    if code.co_kwonlyargcount or code.co_flags & inspect.CO_VARKEYWORDS or type(frame) is not Frame:
        raise NotModelled
    return [*frame.slots[: code.co_argcount], *args[code.co_argcount :]]


def _without_history(space: GraphSpace, call: Application, result: VariableTracker) -> VariableTracker:
    if not isinstance(result, TensorVariable) or result in call.marked("dirty_tensors"):
        return result
    with space.modes.temporarily({GRAD: False}):
        if result in call.args:
            return _same_class(record(space, _DETACH if result.meta.requires_grad else _ALIAS, [result]), result)
    if result.meta.requires_grad and result.base is None:
        raise call.refusal("it returns a tensor that has a history of its own")
    return result


def _same_class(new: Any, old: TensorVariable) -> Any:
    """Gives `new`, which replaces an argument that `forward` returns as it is, if that argument is a plain tensor.

    Torch gives a plain tensor for any such argument, but only after asking its class.
    """
    if old.cls.value not in (torch.Tensor, torch.nn.Parameter):
        raise NotModelled
    return new


def _with_history(space: GraphSpace, call: Application, results: list[Any], before: Region) -> list[VariableTracker]:
    """Gives the results a history in place, as torch does. A result that is an argument is replaced by a view."""
    outputs = [result for result in results if isinstance(result, TensorVariable)]
    dirty, constant = call.marked("dirty_tensors"), call.marked("non_differentiable")
    _check_outputs(space, call, outputs, dirty, before)
    differentiable = [can_have_grad(tensor) and tensor not in constant for tensor in outputs]
    finished = [_finish(space, call, *pair, dirty) for pair in zip(outputs, differentiable, strict=True)]
    module, captured = trace_backward(call, results, differentiable)
    inputs = [arg for arg in call.args if isinstance(arg, TensorVariable)]
    operands = ([_node_of(space, each) for each in group] for group in (inputs, outputs, captured))
    node = space.graph.operator(module, tuple(operands), {}, tuple(tensor.meta for tensor in finished))
    for index, tensor in enumerate(finished):
        space.undo.assign(tensor, "node", space.graph.call(operator.getitem, (node, index), value=tensor.meta))
    replacements = iter(finished)
    return [next(replacements) if isinstance(result, TensorVariable) else result for result in results]


def _node_of(space: GraphSpace, variable: Any) -> Any:
    return space.graph.node_of(variable) if isinstance(variable, TensorVariable) else graph_operand(space, variable)[0]


def _check_outputs(
    space: GraphSpace, call: Application, outputs: list[TensorVariable], dirty: list[Any], before: Region
) -> None:
    if dirty and space.modes.transforms:
        raise call.refusal("it changes an argument in place inside a `torch.func` transform")
    for tensor in dirty:
        if tensor not in outputs or tensor not in call.args or is_traced_view(tensor):
            raise call.refusal("it marks a view as dirty, or a tensor that isn't both an argument and a result")
        if tensor.storage.owner is not None or (tensor.meta.requires_grad and tensor.meta.is_leaf):
            raise call.refusal("it changes an input of the graph in place")
    for tensor in outputs:
        if tensor not in call.args and before.is_older(tensor):
            raise call.refusal("it returns a tensor that it neither made nor was given")


def _finish(
    space: GraphSpace, call: Application, tensor: TensorVariable, is_differentiable: bool, dirty: list[Any]
) -> TensorVariable:
    """Gives the variable that `apply` returns for an output. Its node is set once the backward pass is traced."""
    is_view = tensor.base is not None and tensor not in call.args
    requires_grad = is_differentiable or (is_view and tensor.meta.requires_grad)
    meta = tensor.meta._replace(requires_grad=requires_grad, is_leaf=not is_differentiable)
    if tensor in dirty:
        before_writing(space, "mark_dirty", tensor, 1)
        update_metadata(space, "mark_dirty", tensor, meta)
    elif tensor in call.args:
        view = _same_class(new_tensor(space, meta, None), tensor)
        space.aliasing.note_alias(view, tensor, "view_as", is_view=True)
        return view
    else:
        space.undo.assign(tensor, "meta", meta)
    return tensor


@models(BackwardHook._apply_on_tensors)
def _apply_backward_hooks(
    space: ObjectSpace, hook: VariableTracker, register: VariableTracker, args: Realised
) -> Outcome:
    """Breaks for a module's backward hooks: they sit on real autograd nodes, which must lie between our graphs."""
    try:
        return space.run_to_end(inline_callee(space, (hook, register, args)))
    except GraphBreak:
        stop = GraphBreak(reasons.TENSOR_STATE, action="a module has backward hooks, which torch's own engine calls")
        stop.skips_callees = True
        raise stop from None
