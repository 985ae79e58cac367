"""Models of the modes that a graph can change as it goes, such as grad mode, inference mode and autocast."""

from __future__ import annotations

from typing import Any

import torch

from tracer import reasons
from tracer.ir.modes import AUTOCAST_CACHE, AUTOCAST_NESTING, FUNCTION_STATE, GRAD, INFERENCE, ModeFlag
from tracer.reasons import GraphBreak
from tracer.semantics.protocol.attributes import find_on_class, missing
from tracer.semantics.protocol.scalars import wrap
from tracer.semantics.protocol.values import plain_value
from tracer.semantics.registry import models, models_each
from tracer.semantics.space import CallSpace, GraphSpace, NotModelled, ObjectSpace, Outcome, ReadSpace
from tracer.support.scopes import InferenceScope
from tracer.torch_compat.modes import ATTENTION_SETTINGS, AUTOCAST_DEVICES, attention_order
from tracer.variables import NONE, ClassVariable, ConstantVariable, VariableTracker

_WRITERS: dict[Any, Any] = {
    torch.is_autocast_enabled: torch.set_autocast_enabled,
    torch.get_autocast_dtype: torch.set_autocast_dtype,
}
_READERS = {write: read for read, write in _WRITERS.items()}
_FLAGS = [
    *(GRAD, AUTOCAST_CACHE, INFERENCE, FUNCTION_STATE),
    *(ModeFlag(read, write) for read, write in ATTENTION_SETTINGS),
]
_ATTENTION_ORDER = ModeFlag(attention_order, torch._C._set_sdp_priority_order)
_FLAG_OF_FUNCTION = {function: flag for flag in _FLAGS for function in (flag.read, flag.write)}
_SHORTHANDS = {
    torch.is_autocast_cpu_enabled: (torch.is_autocast_enabled, "cpu"),
    torch.get_autocast_cpu_dtype: (torch.get_autocast_dtype, "cpu"),
    torch.get_autocast_gpu_dtype: (torch.get_autocast_dtype, "cuda"),
}


@models_each(*_FLAG_OF_FUNCTION)
def _read_or_write_flag(space: GraphSpace, function: Any, *value: bool | int) -> VariableTracker:
    flag = _FLAG_OF_FUNCTION[function]
    if len(value) != (function is flag.write):
        raise NotModelled
    if flag is INFERENCE and value == (False,) and space.modes.at_entry.inference:
        # No graph that is compiled in inference mode has a backward pass.
        raise GraphBreak(reasons.MODE_CHANGE, function="inference_mode", state="whether tensors can have a history")
    if value:
        space.modes.write(flag, *value)
    return NONE if value else space.literal(space.modes.read(flag))


def _for_device(read: Any, device: str) -> ModeFlag:
    try:
        read(device)
    except RuntimeError:
        raise NotModelled from None
    return ModeFlag(read, _WRITERS[read], (device,))


@models_each(*_WRITERS)
def _read_autocast(space: GraphSpace, read: Any, /, device_type: str = "cuda") -> VariableTracker:
    return space.literal(space.modes.read(_for_device(read, device_type)))


@models_each(*_SHORTHANDS)
def _read_autocast_of_one_device(space: GraphSpace, function: Any) -> VariableTracker:
    return _read_autocast(space, *_SHORTHANDS[function])


@models_each(*_READERS)
def _write_autocast(space: GraphSpace, write: Any, device: str, value: bool | torch.dtype) -> VariableTracker:
    space.modes.write(_for_device(_READERS[write], device), value)
    return NONE


@models(torch._C._is_any_autocast_enabled)
def _is_any_autocast_enabled(space: GraphSpace) -> VariableTracker:
    """Leaves out MPS and MAIA devices, as torch does."""
    devices = (each for each in AUTOCAST_DEVICES if each not in ("mps", "maia"))
    return space.literal(any(space.modes.read(_for_device(torch.is_autocast_enabled, each)) for each in devices))


@models_each(torch.autocast_increment_nesting, torch.autocast_decrement_nesting)
def _nest_autocast(space: GraphSpace, function: Any) -> VariableTracker:
    depth = space.modes.read(AUTOCAST_NESTING) + (1 if function is torch.autocast_increment_nesting else -1)
    space.modes.write(AUTOCAST_NESTING, depth)
    return ConstantVariable(depth)


@models(torch.clear_autocast_cache)
def _clear_autocast_cache(space: GraphSpace) -> VariableTracker:
    if space.graph.operators:
        space.graph.call(torch.clear_autocast_cache, ())
    space.undo.assign(space.modes, "clears_autocast_cache", True)
    return NONE


@models(torch._C._get_sdp_priority_order)
def _read_attention_order(space: GraphSpace) -> VariableTracker:
    return wrap(space, list(space.modes.read(_ATTENTION_ORDER)))


@models(torch._C._set_sdp_priority_order)
def _write_attention_order(space: GraphSpace, order: VariableTracker) -> VariableTracker:
    space.modes.write(_ATTENTION_ORDER, tuple(plain_value(space, order)))
    return NONE


@models(type(torch._C._SDPBackend).__getattribute__)
def _find_on_native_class(space: ObjectSpace, cls: ClassVariable, name: str) -> Outcome:
    """Reads an attribute of a pybind11 class, as in `SDPBackend.MATH`."""
    if (found := find_on_class(space, cls, name)) is None:
        raise missing(space, cls, name)
    return found


def _enter_inference_mode(scope: Any) -> None:
    scope._inference_mode_context = InferenceScope(scope.mode)


@models(torch.inference_mode.__enter__)
def _enter_inference(space: CallSpace, scope: VariableTracker) -> Outcome:
    return space.tail_call(_enter_inference_mode, scope)


@models(torch._C._get_tracing_state, torch._C._log_api_usage_once)
def _nothing(space: ReadSpace, *args: VariableTracker) -> VariableTracker:
    """Gives None: we trace nothing while the JIT tracer is active, and torch logs no API usage unless built to."""
    return NONE
