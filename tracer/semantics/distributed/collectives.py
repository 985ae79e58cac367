"""Models of collectives. Blocking ones become torch's functional collectives, and the rest are graph breaks.

The functional ones send the same messages. So a rank that runs a graph keeps in step with one that runs the same code
natively, or that breaks at other places.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import CodeType
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor

from tracer import reasons
from tracer.ir.operator_facts import is_exchange
from tracer.reasons import GraphBreak
from tracer.semantics.protocol.frames import closed_over
from tracer.semantics.protocol.scalars import wrap
from tracer.semantics.registry import Realised, models_each
from tracer.semantics.space import (
    CallSpace,
    GraphSpace,
    Model,
    NotModelled,
    Outcome,
    Raised,
    ReadSpace,
)
from tracer.support.distributed import C10D, C10D_LOGGER, FUNCTIONAL_COLLECTIVES, describe_group, name_of_reduction
from tracer.support.tensors import PLAIN_TENSORS
from tracer.variables import TRUE, ConstantVariable, VariableTracker

Arguments = Sequence[VariableTracker]
Keywords = Mapping[str, VariableTracker]
_SUM = dist.ReduceOp.SUM
_functional = torch.ops._c10d_functional


# These polyfills are traced. Each takes the arguments of the `torch.distributed` function that it replaces.


def _all_reduce(tensor: Tensor, op: Any = _SUM, group: Any = None, async_op: bool = False) -> None:
    name, _ = _group(group, async_op, tensor)
    _store(tensor, _functional.all_reduce(tensor, _reduction(op), name))


def _broadcast(
    tensor: Tensor, src: int | None = None, group: Any = None, async_op: bool = False, group_src: int | None = None
) -> None:
    name, size = _group(group, async_op, tensor)
    _require((src is None) != (group_src is None), "its source is not given once")
    if src is not None:
        group_src = src if group is None else dist.get_group_rank(group, src)
    _require(group_src in range(size), "its source is not in the group")
    _store(tensor, _functional.broadcast(tensor, group_src, name))


def _all_gather(tensor_list: list[Tensor], tensor: Tensor, group: Any = None, async_op: bool = False) -> None:
    name, size = _group(group, async_op, tensor, *tensor_list)
    _require([each.shape for each in tensor_list] == [tensor.shape] * size, "its tensors differ in shape or number")
    gathered = _functional.wait_tensor(_functional.all_gather_into_tensor(tensor.unsqueeze(0), size, name))
    for rank, target in enumerate(tensor_list):
        target.data.copy_(gathered[rank])


def _all_gather_single(output_tensor: Tensor, input_tensor: Tensor, group: Any = None, async_op: bool = False) -> None:
    name, size = _group(group, async_op, output_tensor, input_tensor)
    _require_parts(output_tensor, input_tensor, size)
    _store(output_tensor, _functional.all_gather_into_tensor(input_tensor, size, name))


def _reduce_scatter_single(
    output: Tensor, input: Tensor, op: Any = _SUM, group: Any = None, async_op: bool = False
) -> None:
    name, size = _group(group, async_op, output, input)
    _require_parts(input, output, size)
    _store(output, _functional.reduce_scatter_tensor(input, _reduction(op), size, name))


def _all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Any = None,
    input_split_sizes: Any = None,
    group: Any = None,
    async_op: bool = False,
) -> None:
    name, size = _group(group, async_op, output, input)
    _require(input.dim() > 0 and output.shape[1:] == input.shape[1:], "its tensors differ in shape")
    received, sent = _splits(output, output_split_sizes, size), _splits(input, input_split_sizes, size)
    _store(output, _functional.all_to_all_single(input, received, sent, name))


def _group(group: Any, async_op: bool, *tensors: Tensor) -> Any:
    """Gives the group's name and size. Raises NotImplementedError if a functional collective can't make the call."""
    _require(not async_op, "it is asynchronous")
    for tensor in tensors:
        _require(type(tensor) in PLAIN_TENSORS and tensor.is_contiguous(), "a tensor is not plain and contiguous")
        _require(tensor.dtype is tensors[0].dtype and not tensor.is_complex(), "its dtypes are complex or differ")
        _require(not (tensor.requires_grad and torch.is_grad_enabled()), "a tensor requires grad")
    described = describe_group(group)
    _require(described is not None, "its group is not ready for this process")
    return described


def _reduction(op: Any) -> str | None:
    name = name_of_reduction(op)
    _require(name is not None, "its reduction has no functional form")
    return name


def _require_parts(whole: Tensor, part: Tensor, count: int) -> None:
    fits = part.dim() > 0 and whole.shape == (part.shape[0] * count, *part.shape[1:])
    _require(fits, "one tensor is not the others joined along their first dimension")


def _splits(tensor: Tensor, sizes: Any, count: int) -> list[int]:
    sizes = list(sizes or [tensor.shape[0] // count] * count)
    _require(len(sizes) == count and sum(sizes) == tensor.shape[0], "its split sizes don't add up")
    return sizes


def _store(target: Tensor, result: Tensor) -> None:
    target.data.copy_(_functional.wait_tensor(result))


def _require(condition: bool, cause: str) -> None:
    if not condition:
        raise NotImplementedError(cause)


_EQUIVALENTS: dict[str, Any] = {
    "all_reduce": _all_reduce,
    "broadcast": _broadcast,
    "all_gather": _all_gather,
    "all_to_all_single": _all_to_all_single,
    **dict.fromkeys(("all_gather_single", "all_gather_into_tensor"), _all_gather_single),
    **dict.fromkeys(("reduce_scatter_single", "reduce_scatter_tensor"), _reduce_scatter_single),
}


@models_each(describe_group, name_of_reduction)
def _describe(space: ReadSpace, function: Any, subject: Realised) -> VariableTracker:
    if subject.source is None and type(subject) is not ConstantVariable:
        raise NotModelled
    return wrap(space, space.guards.guarded_call(function, subject))


def _refuse(name: str, cause: object) -> NoReturn:
    raise GraphBreak(reasons.COLLECTIVE, function=name, cause=cause) from None


def _logged_call(space: CallSpace, args: Arguments, kwargs: Keywords) -> VariableTracker:
    """Skips c10d's wrapper around all that communicates. It only logs errors, and those come from the real call."""
    function = space.realise(closed_over(space, "func"))
    if (name := function.value.__name__) not in _EQUIVALENTS:
        _refuse(name, "has no functional form")
    return space.call(function, *args, **kwargs)


def _collective(space: CallSpace, args: Arguments, kwargs: Keywords) -> VariableTracker:
    name = space.callee.value.__name__
    try:
        return space.apply(_EQUIVALENTS[name], *args, **kwargs)
    except Raised as raised:
        message: Any = raised.exception.fields["args"]
        is_refusal = raised.exception.cls.value is NotImplementedError
        _refuse(name, message.items[0].value if is_refusal else "its arguments are unusual")


def _are_we_tracing(space: ReadSpace, args: Arguments, kwargs: Keywords) -> VariableTracker:
    """Answers yes, or a functional collective would give a tensor subclass that waits when it is first used."""
    return TRUE


def collective_model(code: CodeType) -> Model | None:
    if code.co_filename == FUNCTIONAL_COLLECTIVES and code.co_name == "_are_we_tracing":
        return _are_we_tracing
    if code.co_filename == C10D_LOGGER and code.co_name == "wrapper":
        return _logged_call
    return _collective if code.co_filename == C10D and code.co_qualname in _EQUIVALENTS else None


def run_just_once(function: Any, model: Model) -> Model:
    """Wraps the model of an operator that talks to other ranks, so that the operator is never run a second time.

    A graph that fails is usually run again as plain Python, but the other ranks would not repeat a collective.
    """
    if not is_exchange(function):
        return model

    def exchange(space: GraphSpace, args: Arguments, kwargs: Keywords) -> Outcome:
        if space.is_catching() or space.rollback.is_handled:
            _refuse(str(function), "an `except` clause may have to handle a failure in the same graph")
        if space.side_effects.has_output and space.may_break:
            _refuse(str(function), "earlier output must appear before this rank waits for the others")
        space.rollback.note_exchange()
        return model(space, args, kwargs)

    return exchange
