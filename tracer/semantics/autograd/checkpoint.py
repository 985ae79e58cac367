"""Models activation checkpointing. The function is traced in line, and its nodes are tagged for recomputation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node, map_arg
from torch.utils import checkpoint as torch_checkpoint
from torch.utils.checkpoint import CheckpointPolicy

from tracer.ir.graph import is_operator
from tracer.ir.modes import GRAD
from tracer.semantics.autograd.custom_backward import is_default
from tracer.semantics.builtins.callables import keywords_of
from tracer.semantics.higher_order.regions import Region, all_or_nothing
from tracer.semantics.per_trace import PerTrace, once_per_trace
from tracer.semantics.protocol.frames import Keywords
from tracer.semantics.protocol.iteration import all_items
from tracer.semantics.protocol.operators import is_true
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.registry import Realised, models
from tracer.semantics.space import GraphSpace, NotModelled, Outcome, ReadSpace
from tracer.support.autograd import warn_of_default_reentrancy
from tracer.torch_compat.autograd import CHECKPOINT, PACKED_CHECKPOINT
from tracer.variables import (
    FALSE,
    NONE,
    TRUE,
    ConstantVariable,
    DictVariable,
    TensorVariable,
    TupleVariable,
    VariableTracker,
)

_OPTIONS = {"use_reentrant", "preserve_rng_state", "context_fn", "debug"}
_OPTIONS |= {"determinism_check", "early_stop", "respect_saved_tensors_hooks"}
_POLICIES = PerTrace[list[VariableTracker | None]](list)


@models(CHECKPOINT)
def _checkpoint(
    space: GraphSpace, function: VariableTracker, *args: VariableTracker, **kwargs: VariableTracker
) -> Outcome:
    options = {name: space.realise(kwargs.pop(name)) for name in sorted(_OPTIONS.intersection(kwargs))}
    return _recomputed(space, function, args, kwargs, options)


@models(*filter(None, [PACKED_CHECKPOINT]))
def _packed_checkpoint(
    space: GraphSpace, function: VariableTracker, args: Realised, kwargs: DictVariable, **options: Realised
) -> Outcome:
    return _recomputed(space, function, all_items(space, args), keywords_of(space, kwargs), options)


def _recomputed(
    space: GraphSpace, function: VariableTracker, args: Sequence[VariableTracker], kwargs: Keywords, options: Keywords
) -> Outcome:
    use_reentrant, context = options.get("use_reentrant", NONE), options.get("context_fn")
    with all_or_nothing("checkpoint") as refusal:
        is_reentrant = use_reentrant is NONE or is_true(space, use_reentrant)
        has_context = context is not None and not is_default(space, context, torch_checkpoint.noop_context_fn)
        if (has_context and is_reentrant) or is_true(space, options.get("debug", FALSE)) or (is_reentrant and kwargs):
            raise NotModelled
        if space.modes.transforms:
            raise refusal("runs inside a `torch.func` transform")
        if use_reentrant is NONE:
            space.side_effects.effect(warn_of_default_reentrancy)
        if is_reentrant and not any(_requires_grad(space.realise(arg)) for arg in args):
            space.apply(torch_checkpoint.check_backward_validity, TupleVariable(args))
            with space.modes.temporarily({GRAD: False}):
                return space.call(function, *args)
        if not space.modes.read(GRAD) and not has_context:
            return space.start_call(function, args, kwargs)
        first_pass = _without_grad(space, function, args) if is_reentrant else None
        region = Region(space, [function, *args, *kwargs.values()], refusal)
        policy = _policy_of(space, options["context_fn"]) if has_context else None
        result = space.realise(space.call(function, *args, **kwargs))
        kept = [node for node in region.nodes if policy is not None and _is_kept(space, policy, node)]
        region.require_no_effects()  # They would happen again in the backward pass.
        if region.draws and not is_true(space, options.get("preserve_rng_state", TRUE)):
            raise refusal("draws other random numbers when it runs again")
        if is_reentrant:
            if _operators(region.nodes) != first_pass:
                raise refusal("does something else in its first pass, which `use_reentrant=True` runs without grad")
            result = _as_results_of_a_function(space, region, result)
        space.graph.recompute(region.nodes, kept)
        return result


def _without_grad(space: GraphSpace, function: VariableTracker, args: Sequence[VariableTracker]) -> list[Any]:
    """The operators that the function runs with grad mode off. The trace is left as it was."""
    mark, before = len(space.undo.steps), space.graph.last_node()
    with space.modes.temporarily({GRAD: False}):
        space.call(function, *args)
    operators = _operators(space.graph.nodes_after(before))
    space.undo.undo_to(mark)
    return operators


def _operators(nodes: list[Node]) -> list[Any]:
    """Each operator with its line and constants. A custom backward is attached only with grad on, so is left out."""
    calls = (node for node in nodes if is_operator(node) and node.op != "call_module")
    return [(node.target, node.meta["stack"], map_arg((node.args, node.kwargs), lambda _: None)) for node in calls]


def _policy_of(space: GraphSpace, context_fn: VariableTracker) -> VariableTracker:
    """What `context_fn` passes to `create_selective_checkpoint_contexts`: a function, or a list of operators."""
    asked = _POLICIES.of(space)
    asked.append(None)
    try:
        contexts = space.call(context_fn)
    finally:
        policy = asked.pop()
    if policy is None or contexts is not NONE:
        raise NotModelled
    return policy


@models(torch_checkpoint.create_selective_checkpoint_contexts)
def _selective_contexts(
    space: ReadSpace, /, policy_fn_or_list: Realised, allow_cache_entry_mutation: bool = False
) -> VariableTracker:
    """Hands the policy to `_policy_of`. The contexts are dispatch modes, which tracing has no use for."""
    asked = _POLICIES.of(space)
    if not asked or allow_cache_entry_mutation:
        raise NotModelled
    asked[-1] = policy_fn_or_list
    return NONE


def _is_kept(space: GraphSpace, policy: VariableTracker, node: Node) -> bool:
    """Whether the policy saves one of the node's ATen operators. It isn't shown their operands."""
    packets = (getattr(torch.ops.aten, name, None) for name in sorted(space.graph.aten_operators.get(node, ())))
    overloads = [getattr(packet, name) for packet in filter(None, packets) for name in packet.overloads()]
    return any(_saves(space, policy, overload) for overload in overloads)


@once_per_trace
def _saves(space: GraphSpace, policy: VariableTracker, overload: Any) -> bool:
    return is_true(space, space.apply(_ask_policy, policy, space.literal(overload)))


def _ask_policy(policy: Any, overload: Any) -> bool:
    if isinstance(policy, list):
        return overload in policy
    answer = policy(torch_checkpoint.SelectiveCheckpointContext(is_recompute=False), overload)
    return answer is True or answer is CheckpointPolicy.MUST_SAVE or answer is CheckpointPolicy.PREFER_SAVE


def _requires_grad(variable: VariableTracker) -> bool:
    return isinstance(variable, TensorVariable) and variable.meta.requires_grad


def _as_results_of_a_function(space: ReadSpace, region: Region, result: VariableTracker) -> VariableTracker:
    """Gives the result of a reentrant checkpoint, or breaks where an `autograd.Function` would change it.

    The reentrant form is such a function: each float result gets a history, and no tensor nested in a result does.
    """
    items = [space.realise(item) for item in items_of(space, result)] if isinstance(result, TupleVariable) else [result]
    for item in items:
        if isinstance(item, TensorVariable):
            is_plain = item.meta.requires_grad == item.meta.dtype.is_floating_point and not region.is_older(item)
        else:
            is_plain = type(item) is ConstantVariable
        if not is_plain:
            raise region.refusal("returns something that `use_reentrant=True` treats in its own way")
    return TupleVariable(items) if isinstance(result, TupleVariable) else result
