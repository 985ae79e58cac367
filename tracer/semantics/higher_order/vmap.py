"""Models `torch.vmap`, and indexing by a batched 0-d tensor inside it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule

from tracer.ir.graph import tensors_in, value_of
from tracer.ir.tensor_meta import TensorMeta
from tracer.semantics.higher_order.bodies import Body, close, flatten, plain_tensors, record_higher_order, unflatten
from tracer.semantics.higher_order.func import replacing_tensors, tensors_among, transforming
from tracer.semantics.protocol.frames import Keywords
from tracer.semantics.protocol.iteration import all_items
from tracer.semantics.protocol.scalars import constant_of
from tracer.semantics.registry import Realised, models
from tracer.semantics.space import (
    GraphSpace,
    Model,
    NotModelled,
    ObjectSpace,
    Outcome,
)
from tracer.semantics.tensors.calls import function_operator, record
from tracer.semantics.tensors.operators import TensorBase
from tracer.support.higher_order import Vmap
from tracer.torch_compat import functorch
from tracer.variables import (
    NONE,
    ConstantVariable,
    InputScalar,
    ListVariable,
    TensorVariable,
    TupleVariable,
    VariableTracker,
)

_INDEX = function_operator(torch.ops.aten.index.Tensor)


def _require_constants(leaves: Sequence[VariableTracker]) -> None:
    """Requires each result that is no tensor to be a constant or a scalar. An object might hide a batched tensor."""
    if not all(isinstance(leaf, (TensorVariable, ConstantVariable, InputScalar)) for leaf in leaves):
        raise NotModelled


def _example_of(meta: TensorMeta, dim: int) -> TensorMeta:
    shape, stride = (sizes[:dim] + sizes[dim + 1 :] for sizes in (meta.shape, meta.stride))
    return meta._replace(shape=shape, stride=stride, requires_grad=False, is_leaf=True)


@models(functorch.VMAP)
def _vmap(
    space: GraphSpace,
    function: VariableTracker,
    batch_size: VariableTracker,
    in_dims: Realised,
    flat_args: Realised,
    structure: VariableTracker,
    out_dims: VariableTracker,
    randomness: str,
    **kwargs: VariableTracker,
) -> VariableTracker:
    with transforming(space, "vmap") as refusal:
        args, dims = all_items(space, flat_args), [constant_of(space, dim) for dim in all_items(space, in_dims)]
        batches = plain_tensors(space, [arg for arg, dim in zip(args, dims, strict=True) if dim is not None])
        body = Body(space, [function, flat_args, *kwargs.values()], refusal)
        examples = [
            arg if dim is None else body.parameter(_example_of(space.realise(arg).meta, dim))  # type: ignore[attr-defined]
            for arg, dim in zip(args, dims, strict=True)
        ]
        result = space.call(function, *all_items(space, unflatten(space, examples, structure)), **kwargs)
        leaves, result_structure = flatten(space, result)
        _require_constants(leaves)
        body.end(tensors_among(space, leaves))
        (subgraph,), captured = close(space, [body])
        stacked_at = _out_dims(space, out_dims, leaves, result_structure)
        node = Vmap(subgraph, [dim for dim in dims if dim is not None], stacked_at, randomness)
        stacked = record_higher_order(
            space, "vmap", node, batches, captured, scratch=_temporaries(space, subgraph, batch_size)
        )
        return unflatten(space, replacing_tensors(leaves, stacked), result_structure)


def _temporaries(space: GraphSpace, subgraph: GraphModule, batch_size: VariableTracker) -> list[TensorMeta]:
    """The two largest values in the function, as they are for a whole batch."""
    nodes = (node for node in subgraph.graph.nodes if node.op != "placeholder")
    metas = [meta for node in nodes for meta in tensors_in([value_of(node), node.meta.get("scratch")])]
    metas.sort(key=lambda meta: math.prod(map(space.sizes.hint, meta.shape)) * meta.dtype.itemsize)
    return [meta._replace(shape=(space.realise(batch_size).value or 1, *meta.shape)) for meta in metas[-2:]]


def _out_dims(space: ObjectSpace, given: VariableTracker, leaves: list[Any], structure: VariableTracker) -> list[Any]:
    """Gives one entry of `out_dims` for each result that is a tensor."""
    dims = flatten(space, given)[0]
    if len(leaves) != 1 or len(dims) != 1:
        spread = space.apply(functorch.broadcast_to_tree, given, structure)
        dims = [] if spread is NONE else all_items(space, spread)
    if len(dims) != len(leaves):
        raise NotModelled
    pairs = [
        (isinstance(leaf, TensorVariable), constant_of(space, dim)) for leaf, dim in zip(leaves, dims, strict=True)
    ]
    if any(dim is not None and not is_tensor for is_tensor, dim in pairs):
        raise NotModelled
    return [dim for is_tensor, dim in pairs if is_tensor]


def index_under_vmap(function: Any, model: Model) -> Model:
    """Wraps the model of `Tensor.__getitem__`, so that under `vmap` a 0-d integer index stays a tensor.

    Torch reads the number out of a 0-d index, but under `vmap` such a tensor may stand for many numbers.
    """
    if function is not TensorBase.__getitem__:
        return model

    def indexing(space: GraphSpace, args: Sequence[VariableTracker], kwargs: Keywords) -> Outcome:
        if "vmap" not in space.modes.transforms or len(args) != 2:
            return model(space, args, kwargs)
        tensor, index = map(space.realise, args)
        items = (
            [space.realise(item) for item in all_items(space, index)] if isinstance(index, TupleVariable) else [index]
        )
        if not any(map(_is_number, items)) or not all(
            _is_number(item) or item.cls.value in (int, slice) for item in items
        ):
            return model(space, args, kwargs)
        # As in eager mode, integers and slices are applied first, so that the result is no view.
        basic = [space.apply(slice, NONE) if _is_number(item) else item for item in items]
        tensor = space.run_to_end(model(space, (tensor, TupleVariable(basic)), kwargs))
        for dim, item in reversed(list(enumerate(item for item in items if item.cls.value is not int))):
            if _is_number(item):
                tensor = record(space, _INDEX, [tensor, ListVariable([*[NONE] * dim, item])])
        return tensor

    return indexing


def _is_number(item: VariableTracker) -> bool:
    return isinstance(item, TensorVariable) and not item.meta.shape and item.meta.dtype in (torch.int64, torch.int32)
