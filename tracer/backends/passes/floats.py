"""Turns floats that change between calls, and arithmetic on them, into 0-d tensors.

Inductor takes no float as an input, and hands the result of an `.item()` to its kernels in single precision, after
waiting for the device. So an operator that takes such a float is rewritten to take its scalar tensor
(`scalar_tensors.py`), converted as eager converts a Python number. Where there is no rule for that, the scalar tensor
is read back with `.item()`.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, Node

from tracer.backends.passes import foreach
from tracer.backends.passes.counters import batch_counters
from tracer.backends.passes.editing import operation, replace
from tracer.backends.passes.scalar_tensors import ScalarTensors
from tracer.ir.graph import is_tensor, value_of

aten = torch.ops.aten


def _scaled(tensor: Any, factor: Any) -> Any:
    return tensor if factor is None else tensor * factor


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda input, other, *, alpha=None: input + _scaled(other, alpha),
    "sub": lambda input, other, *, alpha=None: input - _scaled(other, alpha),
    "rsub": lambda input, other, *, alpha=None: other - _scaled(input, alpha),
    "mul": lambda input, other: input * other,
    "div": lambda input, other, *, rounding_mode=None: (
        torch.div(input, other, rounding_mode=rounding_mode) if rounding_mode else input / other
    ),
    "addcmul": lambda input, tensor1, tensor2, *, value=None: input + _scaled(tensor1, value) * tensor2,
    "addcdiv": lambda input, tensor1, tensor2, *, value=None: input + _scaled(tensor1, value) / tensor2,
    "lerp": lambda input, end, weight: torch.lerp(input, end, weight),
    "pow": lambda input, exponent: torch.pow(input, exponent),
    "floor_divide": lambda input, other: torch.floor_divide(input, other),
    "radd": lambda input, other: other + input,
    "rmul": lambda input, other: other * input,
    "rdiv": lambda input, other: other / input,
    "rtruediv": lambda input, other: other / input,
    "rpow": lambda input, other: torch.pow(other, input),
}
"""Operators that compute in float32 on tensors of half precision, and round once."""

_COMPARISONS: dict[str, Callable[..., Any]] = {
    name: functools.partial(lambda compare, input, other: compare(input, other), getattr(torch, name))
    for name in ("lt", "le", "gt", "ge", "eq", "ne")
}

_ROUNDED_FIRST: dict[str, Callable[..., Any]] = {
    "clamp": lambda input, min=None, max=None: torch.clamp(input, min, max),
    "clamp_min": lambda input, min: torch.clamp_min(input, min),
    "clamp_max": lambda input, max: torch.clamp_max(input, max),
    "where": lambda condition, input, other: torch.where(condition, input, other),
    "masked_fill": lambda input, mask, value: torch.masked_fill(input, mask, value),
    "remainder": lambda input, other: torch.remainder(input, other),
    "fmod": lambda input, other: torch.fmod(input, other),
}
"""Operators that first round the number to the dtype of their result."""

_REFUSE_OVERFLOW = ("clamp", "clamp_min", "clamp_max", "where", "masked_fill")

_FORMULAS = {**_ARITHMETIC, **_COMPARISONS, **_ROUNDED_FIRST}
_AS_GIVEN = ("condition", "mask", "rounding_mode")
_FACTORS = {"add": (2, "alpha"), "sub": (2, "alpha"), "addcmul": (3, "value"), "addcdiv": (3, "value")}
"""The count of operands, and the keyword of a factor that may also be passed among them."""
_FILLS = ("full", "full_like", "new_full", "fill", "scalar_tensor", "tensor", "as_tensor", "new_tensor")
_KEPT_FOREACH = ("add", "sub", "mul", "div", "addcmul", "addcdiv")
_HALF = (torch.float16, torch.bfloat16)


def floats_to_tensors(graph: Graph) -> None:
    nodes = list(graph.nodes)
    scalar_tensors = ScalarTensors(graph)
    batch_counters(graph, scalar_tensors)
    reads: dict[Node, Node] = {}
    for node in nodes:
        if node in scalar_tensors:
            with graph.inserting_before(node):
                scalar_tensors.check(node)
        elif "floats" in node.meta:
            _return_scalar_tensors(node, scalar_tensors)
        elif any(source in scalar_tensors for source in node.all_input_nodes):
            _rewrite(node, scalar_tensors, reads)
    for node in reversed(scalar_tensors.homes):
        if not node.users:
            graph.erase_node(node)


def _return_scalar_tensors(output: Node, scalar_tensors: ScalarTensors) -> None:
    results: list[Any] = list(output.args[0])  # type: ignore[arg-type]
    for position, result in enumerate(results):
        if result in scalar_tensors:
            with output.graph.inserting_before(output):
                results[position] = scalar_tensors.tensor(result, torch.float64, scalar_tensors.homes[result]).node
            output.meta["floats"].append(position)
    output.args = (tuple(results),)


def _rewrite(node: Node, scalar_tensors: ScalarTensors, reads: dict[Node, Node]) -> None:
    graph = node.graph
    name, in_place = operation(node)
    with graph.inserting_before(node):
        if name.startswith(foreach.PREFIX):
            result = _foreach(node, name.removeprefix(foreach.PREFIX), in_place, scalar_tensors)
        else:
            result = _fill(node, name, in_place, scalar_tensors) or _formula(node, name, in_place, scalar_tensors)
    if result is not None:
        replace(node, result)
    elif name.startswith(foreach.PREFIX) and (items := foreach.unroll(node)):
        for item in items:
            if any(source in scalar_tensors for source in item.all_input_nodes):
                _rewrite(item, scalar_tensors, reads)
    else:
        for number in node.all_input_nodes:
            if number in scalar_tensors and not scalar_tensors.is_read(number):
                if number not in reads:
                    with graph.inserting_before(node):
                        scalar_tensor = scalar_tensors.tensor(number, torch.float64, scalar_tensors.homes[number])
                        reads[number] = aten._local_scalar_dense.default(scalar_tensor).node
                node.replace_input_with(number, reads[number])


def _fill(node: Node, name: str, in_place: bool, scalar_tensors: ScalarTensors) -> Node | None:
    """Rewrites an operator that writes the float into a tensor. Returns None if no rule covers `node`."""
    if name == "setitem" and is_tensor(node.args[0]) and node.args[2] in scalar_tensors:
        target = value_of(node.args[0])
        scalar_tensors.check_fits(node.args[2], target.dtype)  # type: ignore[arg-type]
        number = scalar_tensors.tensor(node.args[2], target.dtype, target.device).node
        return node.graph.create_node(node.op, node.target, (*node.args[:2], number))
    numbers = [argument for argument in (*node.args, *node.kwargs.values()) if argument in scalar_tensors]
    if name not in _FILLS or not is_tensor(node) or len(numbers) != 1 or "out" in node.kwargs:
        return None
    result = value_of(node)
    if in_place:
        blank: Any = node.args[0]
    elif result.requires_grad:
        return None
    else:
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), lambda x: 0.0 if x in scalar_tensors else x)
        blank = node.graph.create_node(node.op, node.target, args, kwargs)
    scalar_tensors.check_fits(numbers[0], result.dtype)  # type: ignore[arg-type]
    return aten.fill_.Tensor(
        scalar_tensors.proxy(blank), scalar_tensors.tensor(numbers[0], result.dtype, result.device)
    ).node


def _formula(node: Node, name: str, in_place: bool, scalar_tensors: ScalarTensors) -> Node | None:
    """Rewrites an elementwise operator, converting all operands to the dtype that eager computes in."""
    args = list(node.args)
    if name == "where" and node.op == "call_method" and len(args) > 1:
        args[:2] = args[1], args[0]
    operands = _bind(name, args, dict(node.kwargs))
    if operands is None or not is_tensor(node):
        return None
    result = value_of(node)
    in_place = in_place and is_tensor(node.args[0])  # `number += tensor` makes a new tensor.
    if name in _COMPARISONS:
        (dtype,) = (value_of(operand).dtype for operand in operands.values() if is_tensor(operand))
        dtype = dtype if dtype.is_floating_point or dtype.is_complex else torch.get_default_dtype()
    else:
        dtype = torch.float32 if name in _ARITHMETIC and result.dtype in _HALF else result.dtype

    def convert(key: str, operand: Any) -> Any:
        if key in _AS_GIVEN or operand is None:
            return scalar_tensors.proxy(operand) if isinstance(operand, Node) else operand
        if not is_tensor(operand):
            if name in _REFUSE_OVERFLOW and operand in scalar_tensors:
                scalar_tensors.check_fits(operand, dtype)
            return scalar_tensors.tensor(operand, dtype, result.device)
        tensor = scalar_tensors.proxy(operand)
        if in_place and operand is node.args[0] and result.requires_grad:
            tensor = torch.clone(tensor)  # The backward pass may need the values that are about to be overwritten.
        return tensor if value_of(operand).dtype == dtype else aten.to.dtype(tensor, dtype)

    computed = _FORMULAS[name](**{key: convert(key, operand) for key, operand in operands.items()})
    if in_place:
        computed = aten.copy_.default(scalar_tensors.proxy(node.args[0]), computed)  # type: ignore[arg-type]
    elif name not in _COMPARISONS and dtype != result.dtype:
        computed = aten.to.dtype(computed, result.dtype)
    return computed.node


def _foreach(node: Node, name: str, in_place: bool, scalar_tensors: ScalarTensors) -> Node | None:
    """Rewrites a foreach operator without unrolling it, if its tensors share a device and need no dtype conversion."""
    operands = _bind(name, list(node.args), dict(node.kwargs)) if name in _KEPT_FOREACH else None
    if operands is None or not isinstance(first := operands["input"], (list, tuple)):
        return None
    tensors = [source for source in node.all_input_nodes if source not in scalar_tensors]
    kinds = {(value_of(tensor).dtype, value_of(tensor).device) if is_tensor(tensor) else None for tensor in tensors}
    if len(kinds) != 1 or (kind := kinds.pop()) is None or kind[0] not in (torch.float32, torch.float64):
        return None

    def convert(operand: Any) -> _TensorList:
        if not isinstance(operand, (list, tuple)):
            return _TensorList(convert([operand]).items * len(first))
        return _TensorList(
            [scalar_tensors.proxy(item) if is_tensor(item) else scalar_tensors.tensor(item, *kind) for item in operand]
        )

    computed = _FORMULAS[name](**{key: convert(operand) for key, operand in operands.items()})
    if in_place:
        return scalar_tensors.call(torch._foreach_copy_, convert(first).items, computed.items).node
    return computed.whole.node


def _bind(name: str, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any] | None:
    """The operands by the names that the formula has for them, or None if it doesn't cover this call."""
    if name not in _FORMULAS:
        return None
    count, keyword = _FACTORS.get(name, (-2, ""))
    if len(args) == count + 1:  # `x.add_(factor, y)` of old, or ATen's and foreach's trailing factor.
        leading = is_tensor(args[0]) and is_tensor(args[-1]) and not is_tensor(args[1])
        kwargs[keyword] = args.pop(1 if leading else -1)
    try:
        return dict(inspect.signature(_FORMULAS[name]).bind(*args, **kwargs).arguments)
    except TypeError:
        return None


@dataclass
class _TensorList:
    """A list of tensors whose arithmetic emits foreach operators, so that the same formulas serve for lists."""

    items: list[Any]
    whole: Any = None

    def _apply(self, function: Callable[..., Any], other: _TensorList) -> _TensorList:
        whole = function(self.items, other.items)
        return _TensorList([whole[index] for index in range(len(self.items))], whole)

    __add__ = functools.partialmethod(_apply, torch._foreach_add)
    __sub__ = functools.partialmethod(_apply, torch._foreach_sub)
    __mul__ = functools.partialmethod(_apply, torch._foreach_mul)
    __truediv__ = functools.partialmethod(_apply, torch._foreach_div)
