"""Models of structured control flow: `torch.cond`, `torch.while_loop`, `scan` and `associative_scan`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch._higher_order_ops.associative_scan import associative_scan
from torch._higher_order_ops.scan import scan
from torch._higher_order_ops.utils import _maybe_compile_and_run_fn
from torch.utils import _pytree as pytree

from tracer.semantics.higher_order.bodies import Body, close, flatten, plain_tensors, record_higher_order, unflatten
from tracer.semantics.higher_order.regions import Region, all_or_nothing
from tracer.semantics.protocol.frames import inline_callee
from tracer.semantics.protocol.iteration import all_items
from tracer.semantics.protocol.operators import is_true
from tracer.semantics.protocol.scalars import constant_of
from tracer.semantics.registry import Realised, models
from tracer.semantics.space import CallSpace, GraphSpace, NotModelled, ObjectSpace, Outcome
from tracer.support.higher_order import Cond, WhileLoop
from tracer.variables import ConstantVariable, SequenceVariable, TensorVariable, TupleVariable, VariableTracker


def _choose(condition: Any, if_true: Any, if_false: Any, operands: Any) -> Any:
    return if_true(*operands) if condition else if_false(*operands)


def _end(space: CallSpace, body: Body, result: VariableTracker, parameters: Sequence[TensorVariable] = ()) -> Any:
    """Ends the body of a branch or loop, and gives its result's structure. Effects and aliased results are breaks."""
    leaves, structure = flatten(space, result)
    tensors = plain_tensors(space, leaves)
    body.require_no_effects()
    if any(tensor.storage is parameter.storage for tensor in body.written for parameter in parameters):
        raise body.refusal("changes an argument in place")
    memories = [tensor.storage for tensor in (*tensors, *parameters)]
    if any(map(body.has_older_memory, tensors)) or len(set(memories)) < len(memories):
        raise body.refusal("returns a tensor that shares memory with another")
    body.end(tensors)
    return structure


def _require_equal(space: ObjectSpace, one: VariableTracker, other: VariableTracker) -> None:
    if not is_true(space, space.apply(operator.eq, one, other)):
        raise NotModelled


@models(torch.cond)
def _cond(
    space: GraphSpace,
    /,
    pred: Realised,
    true_fn: VariableTracker,
    false_fn: VariableTracker,
    operands: Realised | None = None,
) -> Outcome:
    operands = operands or TupleVariable()
    if pred.cls.value in (bool, int, float):
        return space.tail_call(_choose, pred, true_fn, false_fn, operands)
    with all_or_nothing("cond") as refusal:
        if not isinstance(operands, SequenceVariable):
            raise NotModelled
        condition, *tensors = plain_tensors(space, [pred, *flatten(space, operands)[0]])
        bodies, structures = [], []
        for branch in (true_fn, false_fn):
            bodies.append(Body(space, [branch, operands], refusal))
            structures.append(_end(space, bodies[-1], space.call(branch, *all_items(space, operands))))
        _require_equal(space, *structures)
        branches, captured = close(space, bodies, tensors)
        return unflatten(space, record_higher_order(space, "cond", Cond(*branches), condition, captured), structures[0])


@models(torch.while_loop)
def _while_loop(
    space: GraphSpace, /, cond_fn: VariableTracker, body_fn: VariableTracker, carried_inputs: SequenceVariable
) -> VariableTracker:
    with all_or_nothing("while_loop") as refusal:
        leaves, structure = flatten(space, carried_inputs)
        carried = plain_tensors(space, leaves)
        bodies = []
        for function in (cond_fn, body_fn):
            bodies.append(Body(space, [function], refusal))
            state = [bodies[-1].parameter(tensor.meta._replace(offset=0)) for tensor in carried]
            result = space.call(function, *all_items(space, unflatten(space, state, structure)))
            result_structure = _end(space, bodies[-1], result, state)
        parts, captured = close(space, bodies)
        final = record_higher_order(space, "while_loop", WhileLoop(*parts), carried, captured)
        return unflatten(space, final, result_structure)


@models(associative_scan)
def _associative_scan(space: ObjectSpace, /, *args: VariableTracker, **kwargs: VariableTracker) -> VariableTracker:
    """Traces the scan's generic form, which is Python code over `vmap` and gives what the form for GPUs gives."""
    frame: Any = inline_callee(space, args, kwargs)
    parameters = frame.routine.slot_names
    with all_or_nothing("associative_scan"):
        tensors = plain_tensors(space, flatten(space, frame.slots[parameters.index("xs")])[0])
        if all(tensor.meta.device.type == "cuda" for tensor in tensors):
            frame.slots[parameters.index("combine_mode")] = ConstantVariable("generic")
        return space.run_to_end(frame)


@models(scan)
def _scan(space: GraphSpace, /, *args: VariableTracker, **kwargs: VariableTracker) -> VariableTracker:
    """Traces torch's function, which flattens the arguments and ends in `_scan_steps`."""
    with all_or_nothing("scan") as refusal:
        region = Region(space, [*args, *kwargs.values()], refusal)
        result = space.run_to_end(inline_callee(space, args, kwargs))
        region.require_no_effects()
        return result


@models(_maybe_compile_and_run_fn)
def _run_construct(space: CallSpace, function: Realised, *args: VariableTracker) -> Outcome:
    if constant_of(space, space.apply(getattr, function, ConstantVariable("__name__"))) != "run_flattened_scan":
        raise NotModelled
    return space.tail_call(_scan_steps, *args)


def _scan_steps(combine: Any, carry: Any, xs: Any) -> Any:
    """The loop is unrolled, so its turns are compiled as repeats. Where torch would raise, so does this."""
    count, rows = len(carry), []
    for step in range(len(xs[0])):
        operands = [*carry, *[x[step] for x in xs]]
        results = pytree.tree_leaves(last := combine(*operands))
        if any(one is other for at, one in enumerate(results) for other in (*operands, *results[:at])):
            raise RuntimeError("a result is an operand, or another result")
        if any((a.shape, a.dtype) != (b.shape, b.dtype) for a, b in zip(carry, results[:count], strict=True)):
            raise RuntimeError("the carry has changed its shape or dtype")
        carry = results[:count]
        rows.append(results[count:])
    stacked = [torch.stack(list(column)) for column in zip(*rows, strict=True)]
    return pytree.tree_unflatten([*carry, *stacked], pytree.tree_structure(last))
