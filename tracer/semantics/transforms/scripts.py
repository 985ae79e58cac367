"""TorchScript functions and modules. Their translation into Python is traced in their place."""

from __future__ import annotations

import types
from typing import Any

import torch

from tracer import reasons
from tracer.reasons import GraphBreak
from tracer.semantics.descriptors import bound_method
from tracer.semantics.fields import looked_field
from tracer.semantics.registry import Looked, Model, adapt, family, models, models_each
from tracer.semantics.space import Mismatch, Raised, Space
from tracer.semantics.tensors.overrides import has_active_mode
from tracer.semantics.values import apply_outside
from tracer.torch_compat import script_runtime
from tracer.torch_compat.torchscript import translation_of
from tracer.variables import NONE, VariableTracker

_NATIVE_METHOD = type(vars(torch._C.Graph)["inputs"])


@models(_NATIVE_METHOD.__get__)
def _bind_native_method(space: Space, method: Looked, instance: Looked, cls: Looked = NONE) -> VariableTracker:
    """How each class that pybind11 has made holds its methods."""
    function = looked_field(space, method, "__func__")
    return function if instance is NONE else bound_method(function, instance)  # type: ignore[no-any-return]


@family
def _native_calls(function: Any) -> Model | None:
    """It isn't taken from the classes, where torch's test helpers may have wrapped it."""
    is_native = isinstance(function, types.BuiltinFunctionType) and function.__module__ == "torch._C"
    return adapt(_call) if is_native and function.__name__ == "__call__" else None


def _call(space: Space, script: Looked, /, *args: VariableTracker, **kwargs: VariableTracker) -> VariableTracker:
    if script.cls.value not in (torch._C.ScriptFunction, torch._C.ScriptMethod):
        raise Mismatch
    try:
        if has_active_mode(space):
            raise Mismatch
        return space.call(apply_outside(space, translation_of, script), script, *args, **kwargs)
    except (Raised, Mismatch):
        # TorchScript wraps its errors in its own way.
        raise GraphBreak(reasons.NATIVE_CALL, function=f"TorchScript's {script.value.name}") from None


@models_each(script_runtime.held_by)
def _held_by(space: Space, read: Any, *args: VariableTracker) -> VariableTracker:
    return apply_outside(space, read, *args)


@models(torch.jit.RecursiveScriptModule.__getattr__)
def _attribute(space: Space, module: Looked, name: Looked) -> VariableTracker:
    return apply_outside(space, script_runtime.attribute_of, module, name)
