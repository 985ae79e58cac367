"""Records one call of a torch operator in the graph."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch._subclasses import fake_tensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from tracer import reasons
from tracer.ir.fake_tensors import size_of, symint_of
from tracer.ir.modes import GRAD
from tracer.ir.tensor_meta import TensorMeta
from tracer.reasons import GraphBreak
from tracer.recording.operator_effects import OperatorEffects
from tracer.recording.shape_inference import GroupKey, GroupResult, Inference, TensorResult, UnusualResult
from tracer.semantics.protocol.scalars import wrap
from tracer.semantics.space import NO_KEYWORDS, GraphSpace, NotModelled, ReadSpace
from tracer.semantics.tensors.arguments import Arguments
from tracer.semantics.tensors.failures import before_operator, dense_span, is_contiguous
from tracer.semantics.tensors.known_values import note_replay, replay_of
from tracer.semantics.tensors.mutation import before_writing, note_new_leaf, update_metadata
from tracer.semantics.tensors.symbolic_scalars import size_variable
from tracer.variables import (
    GraphScalar,
    ListVariable,
    TensorVariable,
    TupleVariable,
    VariableTracker,
)

_SYMBOLIC = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}


class Operator(NamedTuple):
    """A torch operator, as shape inference runs it and as an FX node calls it."""

    name: str
    function: Callable[..., Any]
    """What shape inference calls on fake tensors."""
    target: Any
    """What the node calls: a function, or the name of a method."""
    is_query: bool = False
    """Whether a result that is no tensor depends on metadata alone, so that it is known without running."""


def function_operator(function: Any, name: str = "") -> Operator:
    return Operator(name or function.__name__, function, function)


def record(
    space: GraphSpace,
    op: Operator,
    args: Sequence[VariableTracker],
    kwargs: Mapping[str, VariableTracker] = NO_KEYWORDS,
) -> VariableTracker:
    """Infers an operator's result and effects, adds its node if it needs one, and gives the result's variable."""
    operands, keywords = (*args, *kwargs.values()), tuple(kwargs)
    values, tensors, inference = _infer(space, op, operands, keywords, symbolic_numbers=True)
    if not _needs_node(space, op, inference):
        return _variable(space, op.name, inference.result, None, tensors)
    is_repeatable = _does_the_same_on_copies(op.name, inference, tensors)
    replay = replay_of(space, op.function, operands, keywords, tensors) if is_repeatable else None
    if inference.equates:
        _check_equated_sizes(space, tensors)
    _note_effects(space, op.name, inference, tensors)
    named = dict(zip(kwargs, values[len(args) :], strict=True))
    node = space.graph.operator(op.target, tuple(values[: len(args)]), named, _value(inference.result))
    _annotate(space, node, inference, tensors)
    if inference.bindings:
        node.meta["unbacked_bindings"] = inference.bindings
    result = _variable(space, op.name, inference.result, node, tensors)
    if replay is not None:
        note_replay(space, replay, result, {position: tensors[position] for position in inference.written})
    return result


def _annotate(space: GraphSpace, node: Any, inference: Inference, tensors: list[TensorVariable]) -> None:
    node.meta["facts"] = inference.effects.facts
    space.graph.aten_operators[node] = inference.effects.operators
    if inference.written and any(tensor.meta.requires_grad for tensor in tensors):
        node.meta["writes_with_grad"] = space.modes.read(GRAD)
        writes_input = any(tensors[position].storage.owner is not None for position in inference.written)
        node.meta["gives_input_a_history"] = writes_input and node.meta["writes_with_grad"]
    if inference.after and "out" in node.kwargs:
        node.meta["resizes"] = True
    result = inference.result
    if type(result) is TensorResult and (result.same_as is not None or result.shares_with is not None):
        node.meta["is_alias"] = True
    elif type(result) is TensorResult and not inference.written:
        node.meta["only_allocates"] = True
    written = [tensors[position] for position in inference.written]
    if written:
        node.meta["written"] = tuple(node.all_input_nodes.index(space.graph.node_of(tensor)) for tensor in written)
    if inference.effects.facts.is_custom:
        space.rollback.note_custom_call(node, [tensor.meta for tensor in written])


def _does_the_same_on_copies(name: str, inference: Inference, tensors: list[TensorVariable]) -> bool:
    if inference.effects.facts.draws or inference.after or (inference.effects.facts.may_fail and name != "item"):
        return False
    writes_to_an_alias = inference.written and len({tensor.storage for tensor in tensors}) < len(tensors)
    return not (writes_to_an_alias or "empty" in name or "as_strided" in name)


def _check_equated_sizes(space: GraphSpace, tensors: list[TensorVariable]) -> None:
    """Adds checks to the graph that the data-dependent sizes that shape inference has equated really are equal.

    Such a size may turn out to be 1, and broadcast.
    """
    sizes, graph = space.sizes, space.graph
    first: dict[Any, Any] = {}
    for tensor in tensors:
        for dim, size in enumerate(tensor.meta.shape):
            if not sizes.is_known_ahead(size):
                common = sizes.simplify(size)
                value = symint_of(common, sizes.env)
                actual = graph.call("size", (graph.node_of(tensor), dim), value=value)
                expected = graph.size_node(common) if sizes.is_known_ahead(common) else first.setdefault(common, actual)
                if expected is not actual:
                    space.before_possible_failure("broadcast")
                    graph.call(torch._check, (graph.call(operator.eq, (actual, expected), value=True),))


def _fills_its_memory(space: GraphSpace, meta: TensorMeta) -> bool:
    """Whether a tensor starts at the start of its storage, and has no gaps."""
    return meta.offset == 0 and dense_span(space, meta) is not None


def _note_effects(space: GraphSpace, name: str, inference: Inference, tensors: list[TensorVariable]) -> None:
    effects, rollback = inference.effects, space.rollback
    _require_torchs_kernels(space, name, effects)
    if any(each.startswith("as_strided") for each in effects.operators):
        for tensor in tensors:
            guard_offset(space, tensor)
            owner = tensor.storage.owner
            if owner is not None and not _fills_its_memory(space, owner.meta):
                raise GraphBreak(reasons.EAGER_KERNEL, operator=name, cause="it sees the storage around an input")
    if "as_strided_scatter" in effects.operators and not _fills_its_memory(space, tensors[0].meta):
        raise GraphBreak(reasons.EAGER_KERNEL, operator=name, cause="it copies the storage around its operand")
    if not all(map(is_contiguous, effects.drawn_into)):
        raise GraphBreak(reasons.EAGER_KERNEL, operator=name, cause="the numbers that it draws depend on the layout")
    if effects.runs_python:
        if space.graph.follows_a_draw:
            raise GraphBreak(reasons.EAGER_KERNEL, operator=name, cause="it may draw from a stream that was just used")
        space.undo.assign(space.graph, "runs_python", True)
    if effects.facts.draws:
        results = (leaf for leaf in _leaves(inference.result) if type(leaf) is TensorResult)
        for meta in (*(each.meta for each in results), *(tensors[at].meta for at in inference.written)):
            rollback.note_random(meta.device)
    may_fail = before_operator(space, name, effects, tensors)
    for position, meta in inference.after:
        update_metadata(space, name, tensors[position], meta)
    for position, versions in inference.written.items():
        before_writing(space, name, tensors[position], versions)
    if may_fail and inference.written and rollback.is_cheap_to_save:  # It may fail half way through its own writes.
        rollback.note_possible_failure(len(space.side_effects.statements))


def _require_torchs_kernels(space: GraphSpace, name: str, effects: OperatorEffects) -> None:
    if space.modes.at_entry.has_user_kernels:
        names = {each.removesuffix("_") for each in (name.removeprefix("aten.").partition(".")[0], *effects.operators)}
        if not names.isdisjoint(space.modes.overridden_operators):
            raise GraphBreak(reasons.EAGER_KERNEL, operator=name, cause="the program has registered a kernel for it")


def _infer(
    space: GraphSpace,
    op: Operator,
    operands: Sequence[VariableTracker],
    keywords: tuple[str, ...],
    symbolic_numbers: bool,
) -> tuple[list[Any], list[TensorVariable], Inference]:
    arguments = Arguments(space, op.name, symbolic_numbers)
    converted = [arguments.convert(operand) for operand in operands]
    key = GroupKey(list, tuple([key for _, key in converted]))
    try:
        inference = space.inference.infer(op.function, key, keywords, arguments.is_symbolic)
    except Exception as error:
        if not (symbolic_numbers and arguments.has_symbolic_numbers):
            raise _explain(op.name, error) from None
        # Not every parameter can be symbolic.
        return _infer(space, op, operands, keywords, symbolic_numbers=False)
    return [value for value, _ in converted], list(arguments.tensors), inference


def _explain(name: str, error: Exception) -> GraphBreak:
    if isinstance(error, UnusualResult):
        return GraphBreak(reasons.UNSUPPORTED_TENSOR, kind=str(error))
    if isinstance(error, (GuardOnDataDependentSymNode, fake_tensor.DynamicOutputShapeException)):
        return GraphBreak(reasons.DATA_DEPENDENT_SHAPE, operator=name)
    if isinstance(error, fake_tensor.DataDependentOutputException):
        return GraphBreak(reasons.TENSOR_VALUE, value=f"the result of `{name}`")
    if isinstance(error, fake_tensor.UnsupportedOperatorException) or "no fake impl" in str(error).lower():
        return GraphBreak(reasons.NO_FAKE_KERNEL, operator=name)
    return GraphBreak(reasons.OPERATOR_FAILED, operator=name, error=(str(error).splitlines() or [repr(error)])[0][:200])


def _needs_node(space: GraphSpace, op: Operator, inference: Inference) -> bool:
    leaves = _leaves(inference.result)
    if inference.written or inference.after or inference.bindings is not None or inference.effects.facts.may_fail:
        return True
    if any(type(leaf) is TensorResult for leaf in leaves):
        return True
    if op.is_query:
        return any(type(leaf) in _SYMBOLIC and not space.sizes.is_known_ahead(leaf.node.expr) for leaf in leaves)
    if any(leaf is not None and leaf is not NotImplemented for leaf in leaves):
        raise NotModelled
    return inference.result is None


def _leaves(result: Any) -> list[Any]:
    return [leaf for item in result.items for leaf in _leaves(item)] if type(result) is GroupResult else [result]


def _value(result: Any) -> Any:
    """Converts an inferred result to the form that `node.meta["value"]` holds."""
    if type(result) is GroupResult:
        return (list if result.kind is list else tuple)(map(_value, result.items))
    return result.meta if type(result) is TensorResult else result


def _variable(space: GraphSpace, name: str, result: Any, node: Any, tensors: list[TensorVariable]) -> VariableTracker:
    kind = type(result)
    if kind is TensorResult:
        return _tensor(space, name, result, node, tensors)
    if kind is GroupResult:
        items = [
            _variable(space, name, item, _part(space, node, index, item), tensors)
            for index, item in enumerate(result.items)
        ]
        return ListVariable(items) if result.kind is list else TupleVariable(items, space.literal(result.kind))  # type: ignore[arg-type]
    if kind is torch.SymInt:
        return size_variable(space, size_of(result), lambda symbol: node)
    if kind in _SYMBOLIC:
        is_known = kind is torch.SymBool and space.sizes.is_known_ahead(result.node.expr)
        return space.literal(bool(result)) if is_known else GraphScalar(_SYMBOLIC[kind], node, result)
    return wrap(space, result)


def _part(space: GraphSpace, node: Any, index: int, item: Any) -> Any:
    if node is None or not (type(item) in (TensorResult, GroupResult) or type(item) in _SYMBOLIC):
        return None
    return space.graph.call(operator.getitem, (node, index), value=_value(item))


def _tensor(
    space: GraphSpace, name: str, result: TensorResult, node: Any, tensors: list[TensorVariable]
) -> TensorVariable:
    if result.same_as is not None:
        tensor = tensors[result.same_as]
        # Where a real kernel picks other strides than the fake one, `contiguous` copies after all.
        if tensor.source is None and not space.side_effects.is_materialised(tensor):
            space.undo.assign(tensor, "node", node)
        return tensor
    tensor = new_tensor(space, result.meta, node)
    if result.shares_with is not None:
        space.aliasing.note_alias(tensor, tensors[result.shares_with], name, result.is_view)
        return tensor
    space.aliasing.note_allocated(tensor, result.is_view, result.version)
    if result.meta.requires_grad and result.meta.is_leaf and not result.is_view:
        note_new_leaf(space, tensor)
    return tensor


def new_tensor(space: GraphSpace, meta: Any, node: Any) -> TensorVariable:
    return TensorVariable(space.tensor_class, meta, node)


def guard_offset(space: ReadSpace, tensor: VariableTracker) -> None:
    """Guards the storage offset of the input that a tensor aliases. It is guarded only where a program can see it."""
    if isinstance(tensor, TensorVariable) and tensor.storage.owner is not None:
        space.guards.guarded_call(torch.Tensor.storage_offset, tensor.storage.owner)
