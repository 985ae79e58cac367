"""Tells which of torch's callables are operators, and so become nodes."""

from __future__ import annotations

import functools
import operator
import re
import types
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from tracer import reasons
from tracer.reasons import GraphBreak
from tracer.recording.aliasing import is_traced_view
from tracer.semantics.protocol.operators import BINARY
from tracer.semantics.space import (
    NO_KEYWORDS,
    GraphSpace,
    Model,
    NotModelled,
    Outcome,
    ReadSpace,
)
from tracer.semantics.tensors.calls import Operator, record
from tracer.variables import (
    NOT_IMPLEMENTED,
    BoxedVariable,
    TensorVariable,
    VariableTracker,
)

TensorBase = torch._C.TensorBase
_NAMESPACES = (torch._C._nn, torch._C._fft, torch._C._linalg, torch._C._special, torch._C._sparse, torch._C._nested)  # type: ignore[attr-defined]

QUERIES = frozenset(
    {
        *("size", "stride", "dim", "ndimension", "numel", "nelement", "element_size", "get_device", "type"),
        *("is_contiguous", "is_floating_point", "is_complex", "is_signed", "is_conj", "is_neg", "is_inference"),
        *("is_same_size", "result_type", "promote_types", "can_cast", "_parse_to", "has_names", "__len__"),
        *("_has_compatible_shallow_copy_type", "sparse_dim", "dense_dim", "_is_zerotensor"),
    }
)
# Operators that reach past a tensor's values: into its storage, its autograd state, or torch's own state.
_STATEFUL = re.compile(
    r"set_|_resize_output_|detach_|requires_grad_|retain_grad|apply_|map_|map2_|share_memory_"
    r"|record_stream|pin_memory|is_pinned|data_ptr|const_data_ptr|untyped_storage|is_set_to|numpy|from_numpy|frombuffer"
    r"|from_file|as_subclass|_make_\w*subclass|_use_count|_is_view|_view_func\w*|_fix_weakref|\w*functional\w*|_cufft\w*"
    r"|_print|_sync|_lazy_clone|_fw_primal|_make_dual|_unpack_dual|__delitem__|_rev_view_func\w*"
)
_MAKES_UNUSUAL = re.compile(r"(?:aten\.)?_?(?:to_)?(sparse|nested|quantize|mkldnn)(?!_dim|_rnn)")
_SYNTAX = {rule.method: function for function, rule in BINARY.items() if rule.plain is None}
_SYNTAX |= {rule.in_place: function for function, rule in BINARY.items() if rule.in_place}
_SYNTAX |= {"__getitem__": operator.getitem, "__setitem__": operator.setitem, "__invert__": operator.invert}
_BINARY_METHODS = {name for rule in BINARY.values() for name in (rule.method, rule.reflected, rule.in_place)}
_OPERAND_KINDS = (int, float, bool, complex, torch.Tensor)


def operator_of(function: Any) -> Operator | None:
    if isinstance(function, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        name = str(function)
        return None if name.startswith(("profiler.", "c10d.")) else Operator(name, function, function)
    name = getattr(function, "__name__", "")
    if isinstance(function, (types.MethodDescriptorType, types.WrapperDescriptorType)):
        if function.__objclass__ is not TensorBase:
            return None
        return Operator(name, function, _SYNTAX.get(name, name), name in QUERIES)
    if isinstance(function, types.BuiltinFunctionType):
        op = Operator(name, function, function, name in QUERIES)
        if function.__self__ in _NAMESPACES:
            return op
        if getattr(torch._C._VariableFunctions, name, None) is op.function:
            return op if vars(torch).get(name) is op.function else _through_aten(name)
    return None


@functools.cache
def _through_aten(name: str) -> Operator | None:
    """Gives the ATen operator in place of a native function that `torch` doesn't export under its name.

    FX would call the function as `torch.<name>`, which is a Python wrapper that takes other arguments.
    """
    packet = getattr(torch.ops.aten, name, None)
    if packet is None:
        return None
    return Operator(name, functools.partial(_call_for_tuple, packet), packet, name in QUERIES)


def _call_for_tuple(packet: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = packet(*args, **kwargs)
    return tuple(result) if type(result) is list else result


def torch_operator_model(function: Any) -> Model | None:
    op = operator_of(function)
    return None if op is None else operator_model(op)


def record_operator(
    space: GraphSpace,
    function: Any,
    args: Sequence[VariableTracker],
    kwargs: Mapping[str, VariableTracker] = NO_KEYWORDS,
) -> VariableTracker:
    """Records an operator in the usual way. An operator's own model calls this after handling its special cases."""
    model = torch_operator_model(function)
    assert model is not None
    return space.run_to_end(model(space, args, kwargs))


def operator_model(op: Operator) -> Model:
    is_stateful, is_binary = _STATEFUL.fullmatch(op.name.removeprefix("aten.")), op.name in _BINARY_METHODS
    unusual = _MAKES_UNUSUAL.match(op.name)

    def model(space: GraphSpace, args: Sequence[VariableTracker], kwargs: Mapping[str, VariableTracker]) -> Outcome:
        if unusual:
            raise GraphBreak(reasons.UNSUPPORTED_TENSOR, kind=unusual[1].replace("quantize", "quantized"))
        if is_stateful:
            raise GraphBreak(reasons.TENSOR_STATE, action=f"`{op.name}` works on a tensor's storage or autograd state")
        if is_binary and len(args) == 2 and not _is_operand(space.realise(args[1])):
            return NOT_IMPLEMENTED
        if type(op.target) is str and not _is_own_method(op):
            raise NotModelled
        if op.name.removeprefix("aten.").startswith("resize_") and args and not _can_resize(space, args[0]):
            raise GraphBreak(reasons.TENSOR_STATE, action=f"`{op.name}` changes a storage that other tensors may see")
        return record(space, op, args, kwargs)

    return model


def _can_resize(space: ReadSpace, tensor: VariableTracker) -> bool:
    tensor = space.realise(tensor)
    if not isinstance(tensor, TensorVariable) or tensor.storage.owner is not None:
        return False
    return not is_traced_view(tensor) and not tensor.views


def _is_operand(other: VariableTracker) -> bool:
    if issubclass(other.cls.value, _OPERAND_KINDS) or isinstance(other, BoxedVariable):
        return True
    if other.cls.value.__module__ == "numpy" or hasattr(other.cls.value, "__torch_function__"):
        raise NotModelled
    return False


def _is_own_method(op: Operator) -> bool:
    """Whether the node, which calls the method by name, will reach it rather than somebody's patch."""
    found = getattr(torch.Tensor, op.name)
    return found is op.function or getattr(found, "__globals__", {}).get("__name__") == "torch._tensor"
