"""Models of the default device (`with torch.device(...)`), of `torch.cuda.device` and of queries about GPUs."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._device import DeviceContext, _device_constructors

from tracer import reasons
from tracer.reasons import GraphBreak
from tracer.semantics.builtins.callables import keywords_of
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.registry import Constant, Realised, models, models_each
from tracer.semantics.space import CallSpace, Outcome, ReadSpace
from tracer.semantics.tensors.settings import read_setting
from tracer.variables import NONE, ConstantVariable, FunctionVariable, SequenceVariable, VariableTracker


def _enter_device(device: torch.device) -> torch.device:
    torch._C._push_on_torch_function_stack(DeviceContext(device))
    return device


def _leave_device(device: torch.device, *exception: object) -> None:
    torch._C._pop_torch_function_stack()


@models(torch.device.__enter__)
def _enter(space: CallSpace, device: VariableTracker) -> Outcome:
    return space.tail_call(_enter_device, device)


@models(torch.device.__exit__)
def _leave(space: CallSpace, *args: VariableTracker) -> Outcome:
    return space.tail_call(_leave_device, *args)


@models(DeviceContext.__torch_function__)
def _with_default_device(
    space: CallSpace,
    mode: Realised,
    function: Realised,
    classes: VariableTracker,
    args: SequenceVariable,
    kwargs: Realised = NONE,
) -> Outcome:
    """Fills in the default device. This handler runs for every operator while one is set, so it is worth a model."""
    named = {} if kwargs is NONE else keywords_of(space, kwargs)  # type: ignore[arg-type]
    if isinstance(function, (ConstantVariable, FunctionVariable)) and function.value in _device_constructors():
        if space.realise(named.get("device", NONE)) is NONE:
            named["device"] = space.apply(getattr, mode, ConstantVariable("device"))
    return space.start_call(function, list(items_of(space, args)), named)


@models_each(
    *(torch.cuda.is_available, torch.cuda.device_count, torch.cuda.current_device, torch.cuda.is_bf16_supported),
    *(torch.cuda.get_device_capability, torch.cuda.get_device_name),
)
def _ask_cuda(space: ReadSpace, function: Any, *args: Constant) -> VariableTracker:
    return read_setting(space, function, *args)


@models_each(torch.cuda._exchange_device, torch.cuda._maybe_exchange_device)
def _exchange_device(space: ReadSpace, function: Any, index: int) -> VariableTracker:
    """Models what `torch.cuda.device` calls. Programs mostly ask for the current device, and any other is a break."""
    if index >= 0 and index != read_setting(space, torch.cuda.current_device).value:
        raise GraphBreak(reasons.MODE_CHANGE, function="torch.cuda.device", state="the current device")
    return ConstantVariable(max(index, -1))
