"""Traces the functions that higher-order operators take into subgraphs, and records those operators in the graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from tracer.ir.fake_tensors import size_of
from tracer.ir.graph import HigherOrder
from tracer.ir.tensor_meta import TensorMeta
from tracer.recording.subgraphs import BOXED_FLOAT, Subgraph, is_float
from tracer.semantics.higher_order.regions import Refusal, Region
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.space import CallSpace, GraphSpace, NotModelled, ReadSpace
from tracer.semantics.tensors.calls import Operator, new_tensor, record
from tracer.semantics.tensors.symbolic_scalars import size_variable
from tracer.support.higher_order import accept_fake_mode
from tracer.support.tensors import PLAIN_TENSORS
from tracer.variables import ListVariable, TensorVariable, TupleVariable, VariableTracker


class Body(Region):
    """Traces one function of a higher-order operator: a region whose nodes `end` moves into a subgraph."""

    def __init__(self, space: GraphSpace, roots: Sequence[VariableTracker], refusal: Refusal) -> None:
        super().__init__(space, roots, refusal)
        self.subgraph = Subgraph(space.graph, space.modes.changed)

    def parameter(self, meta: TensorMeta) -> TensorVariable:
        return new_tensor(self._space, meta, self.subgraph.parameter(meta))

    def end(self, results: Sequence[TensorVariable | None]) -> None:
        self.require_same_modes()
        nodes = [None if tensor is None else self._space.graph.node_of(tensor) for tensor in results]
        lost = self.subgraph.cut(nodes)
        self._space.gradients.forget(lost)
        self.require_no_escapes(lost)


def close(
    space: GraphSpace, bodies: Sequence[Body], operands: Sequence[TensorVariable] = ()
) -> tuple[list[fx.GraphModule], list[VariableTracker]]:
    """Gives the bodies' subgraphs, and the arguments that they all take after their own parameters.

    Those arguments are `operands`, and then every value that any of the bodies has captured.
    """
    known: dict[Any, Any] = {tensor.node: tensor for body in bodies for tensor in body.tensors}
    known |= {tensor.node: tensor for tensor in space.graph.inputs.values() if isinstance(tensor, TensorVariable)}
    nodes = [*map(space.graph.node_of, operands), *(node for body in bodies for node in body.subgraph.captured)]
    nodes = list(dict.fromkeys(nodes))
    captured = [known.get(node) or _variable_of(space, node) for node in nodes]
    return [body.subgraph.close(nodes) for body in bodies], captured


def _variable_of(space: GraphSpace, node: fx.Node) -> VariableTracker:
    value = node.meta["value"]
    if is_float(node):
        options = {"dtype": BOXED_FLOAT.dtype, "device": BOXED_FLOAT.device}
        return new_tensor(space, BOXED_FLOAT, space.graph.call(torch.full, ((), node), options, BOXED_FLOAT))
    if isinstance(value, TensorMeta):
        return new_tensor(space, value, node)
    if isinstance(value, torch.SymInt):
        return size_variable(space, size_of(value), lambda symbol: node)
    raise NotModelled


def record_higher_order(
    space: GraphSpace, name: str, node: HigherOrder, *operands: Any, scratch: Sequence[TensorMeta] = ()
) -> Any:
    """Records a higher-order operator, whose operands and results are tensors and lists of them.

    Shape inference runs torch's real construct, such as `vmap`, on fake tensors. `scratch` describes the large
    temporaries of an uncompiled run, which the check of a new graph must have room for.
    """
    accept_fake_mode(type(space.inference.mode))
    variables = [ListVariable(list(each)) if isinstance(each, Sequence) else each for each in operands]
    before = space.graph.last_node()
    results = _as_lists(space, record(space, Operator(name, node, node), variables))
    if scratch:
        next(each for each in space.graph.nodes_after(before) if each.op == "call_module").meta["scratch"] = tuple(
            scratch
        )
    return results


def _as_lists(space: ReadSpace, result: VariableTracker) -> Any:
    if isinstance(result, (TupleVariable, ListVariable)):
        return [_as_lists(space, item) for item in items_of(space, result)]
    return result


def flatten(space: CallSpace, tree: VariableTracker) -> tuple[list[VariableTracker], VariableTracker]:
    """Gives the realised leaves of a pytree, and its structure."""
    leaves, structure = items_of(space, space.apply(pytree.tree_flatten, tree))  # type: ignore[arg-type]
    return [space.realise(leaf) for leaf in items_of(space, leaves)], structure


def unflatten(space: CallSpace, leaves: Sequence[VariableTracker], structure: VariableTracker) -> VariableTracker:
    return space.apply(pytree.tree_unflatten, ListVariable(list(leaves)), structure)


def plain_tensors(space: ReadSpace, leaves: Sequence[VariableTracker]) -> list[TensorVariable]:
    """Realises the leaves. Raises NotModelled unless each is a `Tensor` or a `Parameter`, and of no other subclass."""
    tensors: Any = [space.realise(leaf) for leaf in leaves]
    if not all(isinstance(tensor, TensorVariable) and tensor.cls.value in PLAIN_TENSORS for tensor in tensors):
        raise NotModelled
    return tensors
