"""Models `flex_attention`. Torch's function is traced down to its operator, whose two functions become subgraphs."""

from __future__ import annotations

from typing import Any

import torch
from torch._higher_order_ops.flex_attention import FlexAttentionHOP
from torch.fx import GraphModule
from torch.nn.attention.flex_attention import flex_attention

from tracer.ir.tensor_meta import TensorMeta
from tracer.semantics.builtins.callables import keywords_of
from tracer.semantics.higher_order.bodies import Body, close, plain_tensors, record_higher_order
from tracer.semantics.higher_order.func import transforming
from tracer.semantics.higher_order.regions import Refusal, all_or_nothing
from tracer.semantics.protocol.frames import inline_callee
from tracer.semantics.protocol.iteration import all_items
from tracer.semantics.protocol.scalars import constant_of
from tracer.semantics.registry import Realised, models
from tracer.semantics.space import GraphSpace, ObjectSpace
from tracer.support.higher_order import FlexAttention
from tracer.variables import DictVariable, TupleVariable, VariableTracker


@models(flex_attention)
def _as_a_whole(space: ObjectSpace, /, *args: VariableTracker, **kwargs: VariableTracker) -> VariableTracker:
    with all_or_nothing("flex_attention"):
        return space.run_to_end(inline_callee(space, args, kwargs))


@models(FlexAttentionHOP.__call__)
def _operator(
    space: GraphSpace,
    operator: VariableTracker,
    query: Realised,
    key: Realised,
    value: Realised,
    score_mod: VariableTracker,
    block_mask: Realised,
    scale: Realised,
    options: DictVariable,
) -> VariableTracker:
    with all_or_nothing("flex_attention") as refusal:
        operands = plain_tensors(space, [query, key, value])
        *blocks, mask_mod = map(space.realise, all_items(space, block_mask))
        like = operands[0].meta
        index = TensorMeta(torch.int64, like.device, (), (), 0, False)
        score = index._replace(dtype=torch.promote_types(like.dtype, torch.float32))
        score_graph, for_score = _subgraph(space, score_mod, [score, *[index] * 4], refusal)
        mask_graph, for_mask = _subgraph(space, mask_mod, [index] * 4, refusal)
        fixed = {name: constant_of(space, each) for name, each in keywords_of(space, options).items()}
        node = FlexAttention(score_graph, mask_graph, constant_of(space, scale), fixed)
        scores = score._replace(shape=(*like.shape[:3], operands[1].meta.shape[2]))
        given = operands, blocks, for_score, for_mask
        return TupleVariable(record_higher_order(space, "flex_attention", node, *given, scratch=[scores] * 3))


def _subgraph(
    space: GraphSpace, function: VariableTracker, metas: list[TensorMeta], refusal: Refusal
) -> tuple[GraphModule, list[VariableTracker]]:
    """Traces a function of single elements, which torch maps over all of them. Gives it, and what it has captured."""
    body = Body(space, [function], refusal)
    with transforming(space, "vmap"):
        result: Any = space.call(function, *map(body.parameter, metas))
    body.require_no_effects()
    if body.draws:
        raise refusal("draws random numbers")
    body.end(plain_tensors(space, [result]))
    [module], captured = close(space, [body])
    return module, captured
