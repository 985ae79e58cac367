"""Models of TorchScript functions and modules. Their translation into Python is traced in their place."""

from __future__ import annotations

from typing import Any

import torch

from tracer import reasons
from tracer.reasons import GraphBreak
from tracer.semantics.protocol.classes import lookup
from tracer.semantics.protocol.descriptors import bound_method
from tracer.semantics.protocol.fields import realised_field
from tracer.semantics.protocol.values import call_in_guards
from tracer.semantics.registry import Realised, models, models_each
from tracer.semantics.space import GraphSpace, NotModelled, Raised, ReadSpace
from tracer.semantics.tensors.torch_function import has_active_mode
from tracer.support import script_runtime
from tracer.support.script_translation import translation_of
from tracer.variables import NONE, VariableTracker

_SCRIPTS = (torch._C.ScriptFunction, torch._C.ScriptMethod)
_NATIVE_METHOD = type(vars(torch._C.Graph)["inputs"])


@models(_NATIVE_METHOD.__get__)
def _bind_native_method(
    space: ReadSpace, method: Realised, instance: Realised, cls: Realised = NONE
) -> VariableTracker:
    """Models the descriptor in which each pybind11 class holds its methods."""
    if instance.cls.value in _SCRIPTS and method is lookup(space, instance.cls, "__call__"):
        # Another process could find this function, and so a stored segment may refer to it.
        return bound_method(space.literal(script_runtime.call), instance)
    function = realised_field(space, method, "__func__")
    return function if instance is NONE else bound_method(function, instance)


@models(script_runtime.call)
def _call(space: GraphSpace, script: Realised, /, *args: VariableTracker, **kwargs: VariableTracker) -> VariableTracker:
    try:
        if has_active_mode(space):
            raise NotModelled
        return space.call(call_in_guards(space, translation_of, script), script, *args, **kwargs)
    except (Raised, NotModelled):  # TorchScript wraps its errors in its own way.
        raise GraphBreak(reasons.NATIVE_CALL, function=f"{script.value.name} (TorchScript)") from None


@models_each(script_runtime.held_by)
def _held_by(space: ReadSpace, read: Any, *args: VariableTracker) -> VariableTracker:
    return call_in_guards(space, read, *args)


@models(torch.jit.RecursiveScriptModule.__getattr__)
def _attribute(space: ReadSpace, module: Realised, name: Realised) -> VariableTracker:
    return call_in_guards(space, script_runtime.attribute_of, module, name)
