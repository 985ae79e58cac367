"""Grad mode, autocast, the profiler's ranges, and torch's other global settings."""

from __future__ import annotations

import re
import types
from typing import Any

import torch

from tracer.recording.lifting import is_constant
from tracer.recording.modes import AUTOCAST_CACHE, AUTOCAST_NESTING, GRAD, Switch
from tracer.semantics.registry import Constant, adapt, family, models, models_each
from tracer.semantics.space import Mismatch, Space
from tracer.variables import NONE, ConstantVariable, ObjectVariable, VariableTracker

_WRITERS = {torch.is_autocast_enabled: torch.set_autocast_enabled, torch.get_autocast_dtype: torch.set_autocast_dtype}
_READERS = {write: read for read, write in _WRITERS.items()}
_PLAIN = {function: switch for switch in (GRAD, AUTOCAST_CACHE) for function in (switch.read, switch.write)}
_SHORTHANDS = {
    torch.is_autocast_cpu_enabled: (torch.is_autocast_enabled, "cpu"),
    torch.get_autocast_cpu_dtype: (torch.get_autocast_dtype, "cpu"),
    torch.get_autocast_gpu_dtype: (torch.get_autocast_dtype, "cuda"),
}
# Whatever changes what these report is a graph break, so their answer at the start of a segment holds throughout.
_ASKS_FOR_A_SETTING = re.compile(
    r"_?(get|is|has|are)_\w+|_\w+_(enabled|available)|_len_torch_\w+_stack|_autocast_supported_devices"
    r"|_(cuda|xpu|accelerator)_(getDeviceCount|getAccelerator|isCurrentStreamCapturing|getDevice)"
)


@models_each(*_PLAIN)
def _plain_switch(space: Space, function: Any, *value: bool) -> VariableTracker:
    switch = _PLAIN[function]
    if len(value) != (function is switch.write):
        raise Mismatch
    if value:
        space.modes.write(switch, *value)
    return NONE if value else space.literal(space.modes.read(switch))


def _for_device(read: Any, device: str) -> Switch:
    try:
        read(device)
    except RuntimeError:
        raise Mismatch from None
    return Switch(read, _WRITERS[read], (device,))


@models_each(*_WRITERS)
def _read_autocast(space: Space, read: Any, /, device_type: str = "cuda") -> VariableTracker:
    return space.literal(space.modes.read(_for_device(read, device_type)))


@models_each(*_SHORTHANDS)
def _read_autocast_of_one_device(space: Space, function: Any) -> VariableTracker:
    return _read_autocast(space, *_SHORTHANDS[function])


@models_each(*_READERS)
def _write_autocast(space: Space, write: Any, device: str, value: bool | torch.dtype) -> VariableTracker:
    space.modes.write(_for_device(_READERS[write], device), value)
    return NONE


@models(torch._C._is_any_autocast_enabled)
def _is_any_autocast_enabled(space: Space) -> VariableTracker:
    return space.literal(
        any(space.modes.read(_for_device(torch.is_autocast_enabled, each)) for each in ("cpu", "cuda"))
    )


@models_each(torch.autocast_increment_nesting, torch.autocast_decrement_nesting)
def _nest_autocast(space: Space, function: Any) -> VariableTracker:
    depth = space.modes.read(AUTOCAST_NESTING) + (1 if function is torch.autocast_increment_nesting else -1)
    space.modes.write(AUTOCAST_NESTING, depth)
    return ConstantVariable(depth)


@models(torch.clear_autocast_cache)
def _clear_autocast_cache(space: Space) -> VariableTracker:
    if space.graph.operators:
        space.graph.call(torch.clear_autocast_cache, ())
    space.builder.effect(torch.clear_autocast_cache)
    return NONE


@models(torch._C._get_tracing_state, torch._C._log_api_usage_once)
def _nothing(space: Space, *args: VariableTracker) -> VariableTracker:
    """Nothing is traced while the JIT tracer is active, and torch's count of uses is off unless one builds it in."""
    return NONE


def _read_setting(space: Space, function: Any, *args: Constant) -> VariableTracker:
    try:
        is_plain = is_constant(function(*args))
    except Exception:
        is_plain = False
    if not is_plain:
        raise Mismatch
    return space.literal(space.guards.fact(function, *map(ConstantVariable, args)))


@family
def _settings(function: Any) -> Any:
    is_torchs = isinstance(function, types.BuiltinFunctionType) and str(function.__module__).split(".")[0] == "torch"
    return adapt(_read_setting, function) if is_torchs and _ASKS_FOR_A_SETTING.fullmatch(function.__name__) else None


_RANGE = torch.autograd.profiler.record_function


@models(_RANGE.__enter__)
def _enter_range(space: Space, scope: ObjectVariable) -> VariableTracker:
    """A compiled graph has no place for the range, so it is really entered only if it outlasts the segment."""
    if space.epilogue.is_real(scope):
        space.builder.effect(_RANGE.__enter__, scope)
    else:
        space.undo.assign(scope, "on_escape", _RANGE.__enter__)
    return scope


@models(_RANGE.__exit__)
def _leave_range(space: Space, scope: ObjectVariable, *exception: VariableTracker) -> VariableTracker:
    if space.epilogue.is_real(scope):
        space.builder.effect(_RANGE.__exit__, scope, NONE, NONE, NONE)
    else:
        space.undo.assign(scope, "on_escape", None)
    return NONE
