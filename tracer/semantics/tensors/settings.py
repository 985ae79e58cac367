"""Models of torch's global settings and random state. Reading a setting adds a guard, and changing one is a break."""

from __future__ import annotations

import contextlib
import inspect
import re
import types
from typing import Any, NoReturn

import torch

from tracer import reasons
from tracer.reasons import GraphBreak, title_of
from tracer.recording.variable_builder import is_constant
from tracer.semantics.per_trace import PerTrace
from tracer.semantics.protocol.scalars import constant_of
from tracer.semantics.registry import Constant, adapt, models_each
from tracer.semantics.space import NotModelled, ReadSpace, WriteSpace
from tracer.variables import NONE, ConstantVariable, VariableTracker

_CHANGES_A_SETTING = re.compile(r"(_\w+)?_?set[_A-Z]\w+")
_ASKS_FOR_A_SETTING = re.compile(
    r"_?(get|is|has|are)_\w+|_\w+_(enabled|available)|_len_torch_\w+_stack|_autocast_supported_devices"
    r"|_(cuda|xpu|mtia|accelerator)_(isBuilt|getDeviceCount|getAccelerator|isCurrentStreamCapturing|getDevice)"
)

CUDNN_SCOPES = PerTrace[list[VariableTracker]](list)
"""The `cudnn.flags` blocks that traced code has entered or left. The real settings don't show that."""


def read_setting(space: ReadSpace, function: Any, *args: Constant) -> VariableTracker:
    """Reads a setting and guards it. Nothing changes it within a segment, so its first value holds throughout."""
    if CUDNN_SCOPES.of(space) and re.search("cudnn|fp32_precision", function.__name__):
        raise GraphBreak(reasons.MODE_CHANGE, function="torch.backends.cudnn.flags", state="a setting that is read")
    try:
        answer = function(*args)
    except Exception:
        raise NotModelled from None
    if not all(map(is_constant, answer if type(answer) is tuple else [answer])):
        raise NotModelled
    return space.literal(space.guards.guarded_call(function, *map(ConstantVariable, args)))


def _refuse(function: Any, state: str) -> NoReturn:
    stop = GraphBreak(reasons.MODE_CHANGE, function=title_of(function), state=state)
    stop.skips_callees = True
    raise stop


@models_each(torch.use_deterministic_algorithms)
def _change_setting(space: ReadSpace, function: Any, /, *args: VariableTracker, **kwargs: VariableTracker) -> NoReturn:
    _refuse(function, "one of torch's global settings")


@models_each(
    *(inspect.unwrap(torch.manual_seed), torch.seed, torch.cuda.manual_seed, torch.cuda.manual_seed_all),
    *(torch.Generator.manual_seed, torch.Generator.seed, torch.Generator.set_state, torch.Generator.get_state),
)
def _touch_generator(space: ReadSpace, function: Any, /, *args: VariableTracker, **kwargs: VariableTracker) -> NoReturn:
    _refuse(function, "or reads the state of a random number generator")


def _set_flag(space: WriteSpace, function: Any, *args: VariableTracker) -> VariableTracker:
    """Breaks only if the setter changes the setting. Programs often set a flag to the same value on every call."""
    read = getattr(torch._C, function.__name__.replace("_set_", "_get_", 1), None)
    read = torch.get_default_dtype if function is torch._C._set_default_dtype else read
    with contextlib.suppress(NotModelled):
        if read not in (None, function) and len(args) == 1:
            if read_setting(space, read).value == constant_of(space, args[0]):
                space.side_effects.effect(function, *args)
                return NONE
    _change_setting(space, function)


def setting_model(function: Any) -> Any:
    if not isinstance(function, types.BuiltinFunctionType) or str(function.__module__).split(".")[0] != "torch":
        return None
    if getattr(torch._C._VariableFunctions, function.__name__, None) is function:
        return None  # An operator, such as `is_complex`.
    if _CHANGES_A_SETTING.fullmatch(function.__name__):
        return adapt(_set_flag, function)
    return adapt(read_setting, function) if _ASKS_FOR_A_SETTING.fullmatch(function.__name__) else None
