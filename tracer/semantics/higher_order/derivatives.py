"""Models of the differentiating transforms of `torch.func`: `grad`, `jvp` and `vjp`."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule
from torch.utils import _pytree as pytree

from tracer.ir.modes import GRAD
from tracer.semantics.builtins.callables import keywords_of
from tracer.semantics.higher_order.bodies import (
    Body,
    close,
    flatten,
    plain_tensors,
    record_higher_order,
    unflatten,
)
from tracer.semantics.higher_order.func import replacing_tensors, tensors_among, transforming
from tracer.semantics.higher_order.regions import Refusal
from tracer.semantics.protocol.iteration import all_items
from tracer.semantics.protocol.operators import is_true
from tracer.semantics.protocol.scalars import constant_of
from tracer.semantics.registry import Realised, models
from tracer.semantics.space import CallSpace, GraphSpace, NotModelled, ObjectSpace
from tracer.semantics.tensors.calls import function_operator, record
from tracer.support.higher_order import Grad, Jvp, Vjp
from tracer.torch_compat import functorch
from tracer.variables import (
    FALSE,
    NONE,
    ConstantVariable,
    DictVariable,
    ListVariable,
    TensorVariable,
    TupleVariable,
    VariableTracker,
)

_CLONE = function_operator(torch.clone)


@dataclass
class _Traced:
    """A function to be differentiated, traced into a subgraph, with its operands and their pytree structures."""

    body: Body
    subgraph: GraphModule
    primals: list[TensorVariable]
    others: list[TensorVariable]
    """The tensors among its other arguments."""
    captured: list[VariableTracker]
    count: int
    """The number of its results, without the auxiliary ones."""
    primal_structure: VariableTracker
    result_structure: VariableTracker
    aux_structure: VariableTracker | None
    draws: bool

    @property
    def operands(self) -> tuple[Any, ...]:
        return self.primals, self.others, self.captured

    def auxiliary(self, space: CallSpace, tensors: list[Any]) -> list[VariableTracker]:
        return [] if self.aux_structure is None else [unflatten(space, tensors, self.aux_structure)]


class _Call(NamedTuple):
    function: VariableTracker
    args: VariableTracker
    kwargs: VariableTracker
    argnums: VariableTracker
    has_aux: VariableTracker


def _trace(space: GraphSpace, call: _Call, refusal: Refusal, is_reverse: bool) -> _Traced:
    chosen = call.args
    if call.argnums is not NONE:
        chosen = space.apply(functorch.choose_arguments, call.args, call.argnums, as_tuple=FALSE)
    primals, primal_structure = flatten(space, chosen)
    with space.modes.temporarily({GRAD: True} if is_reverse else {}):
        body = Body(space, [call.function, call.args, call.kwargs], refusal)
        (*args, kwargs), others = _stand_ins(space, body, call, is_reverse)
        result = space.realise(space.call(call.function, *args, **keywords_of(space, kwargs)))
        extras: list[VariableTracker] = []
        aux_structure = None
        if is_true(space, call.has_aux):
            if not isinstance(result, TupleVariable) or len(all_items(space, result)) != 2:
                raise NotModelled
            result, auxiliary = all_items(space, result)
            extras, aux_structure = flatten(space, auxiliary)
        results, result_structure = flatten(space, result)
        draws = body.draws
        body.end(plain_tensors(space, [*results, *extras]))
    (subgraph,), captured = close(space, [body])
    structures = primal_structure, result_structure, aux_structure
    return _Traced(body, subgraph, plain_tensors(space, primals), others, captured, len(results), *structures, draws)


def _stand_ins(space: ObjectSpace, body: Body, call: _Call, is_reverse: bool) -> tuple[list[Any], list[TensorVariable]]:
    """Replaces each tensor among the arguments by a parameter of `body`.

    Gives the positional arguments followed by the dict of keywords, and the original tensors that aren't primals.
    """
    trees = [*all_items(space, call.args), call.kwargs]
    count = len(trees) - 1
    argnums = range(count) if call.argnums is NONE else constant_of(space, call.argnums)
    chosen = [index % count for index in ([argnums] if type(argnums) is int else argnums)]
    others: list[TensorVariable] = []
    for index in dict.fromkeys([*chosen, *range(len(trees))]):
        leaves, structure = flatten(space, trees[index])
        tensors, is_primal = tensors_among(space, leaves), index in chosen
        others += [] if is_primal else tensors
        metas = [tensor.meta._replace(requires_grad=is_reverse and is_primal, is_leaf=True) for tensor in tensors]
        trees[index] = unflatten(space, replacing_tensors(leaves, [*map(body.parameter, metas)]), structure)
    return trees, others


@models(functorch.GRAD_AND_VALUE)
def _grad_and_value(
    space: GraphSpace, function: VariableTracker, argnums: Realised, has_aux: Realised, args: Realised, kwargs: Realised
) -> VariableTracker:
    with transforming(space, "grad") as refusal:
        traced = _trace(space, _Call(function, args, kwargs, argnums, has_aux), refusal, is_reverse=True)
        if traced.count != 1:
            raise NotModelled
        gradients, values, extras = record_higher_order(space, "grad", Grad(traced.subgraph, 1), *traced.operands)
        if unflatten(space, values, traced.result_structure) is not values[0]:
            raise NotModelled
        value = TupleVariable([*values, *traced.auxiliary(space, extras)]) if traced.aux_structure else values[0]
        return TupleVariable([unflatten(space, gradients, traced.primal_structure), value])


@models(functorch.JVP)
def _jvp(
    space: GraphSpace,
    /,
    func: VariableTracker,
    primals: TupleVariable,
    tangents: VariableTracker,
    argnums: Realised,
    *,
    has_aux: VariableTracker,
    strict: bool = False,
) -> VariableTracker:
    with transforming(space, "jvp") as refusal:
        if argnums is not NONE and type(constant_of(space, argnums)) is int:
            argnums = TupleVariable([argnums])
        traced = _trace(space, _Call(func, primals, DictVariable(), argnums, has_aux), refusal, is_reverse=False)
        directions, structure = flatten(space, tangents)
        if strict or not is_true(space, space.apply(operator.eq, structure, traced.primal_structure)):
            raise NotModelled
        node, operands = Jvp(traced.subgraph, traced.count), (*traced.operands, plain_tensors(space, directions))
        *results, extras = record_higher_order(space, "jvp", node, *operands)
        trees = [unflatten(space, each, traced.result_structure) for each in results]
        return TupleVariable([*trees, *traced.auxiliary(space, extras)])


@models(functorch.VJP)
def _vjp(
    space: GraphSpace,
    function: VariableTracker,
    *primals: VariableTracker,
    argnums: Realised = NONE,
    has_aux: Realised = FALSE,
) -> VariableTracker:
    with transforming(space, "vjp") as refusal:
        traced = _trace(
            space, _Call(function, TupleVariable(primals), DictVariable(), argnums, has_aux), refusal, is_reverse=True
        )
        if traced.draws or any(map(traced.body.has_older_memory, traced.body.written)):
            raise refusal("draws random numbers, or changes a tensor in place that it didn't make")
        node = Vjp(traced.subgraph, traced.count)
        # Each vector-Jacobian product runs the forward pass again, and must not see later changes to the operands.
        operands = [[_copy(space, each) for each in group] for group in traced.operands]
        results, extras = record_higher_order(space, "vjp", node, *traced.operands)
        lists = TupleVariable(map(ListVariable, operands))
        structures = traced.result_structure, traced.primal_structure
        pull_back = space.apply(_make_pull_back, ConstantVariable(node), lists, *structures)
        return TupleVariable(
            [unflatten(space, results, traced.result_structure), pull_back, *traced.auxiliary(space, extras)]
        )


def _copy(space: GraphSpace, operand: VariableTracker) -> VariableTracker:
    return record(space, _CLONE, [operand]) if isinstance(operand, TensorVariable) else operand


def _make_pull_back(node: Vjp, operands: Any, result_structure: Any, primal_structure: Any) -> Any:
    def pull_back(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        leaves, structure = pytree.tree_flatten(cotangents)
        if structure != result_structure:
            raise RuntimeError(
                "Expected pytree structure of cotangents to be the same as pytree structure of outputs to the "
                f"function. cotangents: {pytree.treespec_pprint(structure)}, "
                f"primal output: {pytree.treespec_pprint(result_structure)}"
            )
        with torch.set_grad_enabled(torch.is_grad_enabled() if create_graph is None else create_graph):
            return pytree.tree_unflatten(_multiply(node, *operands, leaves), primal_structure)

    return pull_back


def _multiply(node: Vjp, *operands: Any) -> Any:
    return node(*operands)


@models(_multiply)
def _record_product(space: GraphSpace, node: ConstantVariable, *operands: VariableTracker) -> VariableTracker:
    return TupleVariable(record_higher_order(space, "vjp", node.value, *operands))
