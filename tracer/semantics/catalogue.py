"""Loads all models, and finds the one for a callable. Every order that matters is written out here.

A model that was registered for the callable itself comes first. Otherwise the families are asked in turn. A family is a
function that gives a model, or None, for callables that are too many to list, such as torch's operators. Interceptors
then wrap the model of a native callable in steps of their own, such as `__torch_function__` dispatch.
"""

from __future__ import annotations

import functools
import importlib
import pkgutil
import sys
import types
from collections.abc import Callable
from typing import Any

import torch

from tracer import _native
from tracer.semantics.autograd.functions import bound_apply_model
from tracer.semantics.builtins.language import debugger_model
from tracer.semantics.builtins.numbers import pure_function_model
from tracer.semantics.builtins.text import repr_model
from tracer.semantics.higher_order.vmap import index_under_vmap
from tracer.semantics.protocol.attributes import attribute_method_model
from tracer.semantics.registry import GETTERS, SETTERS, adapt, listed_model
from tracer.semantics.space import Model
from tracer.semantics.stdlib.type_hints import subscript_model
from tracer.semantics.tensors import directives
from tracer.semantics.tensors.checks import assume_no_error
from tracer.semantics.tensors.jagged import jagged_model
from tracer.semantics.tensors.operators import torch_operator_model
from tracer.semantics.tensors.settings import setting_model
from tracer.semantics.tensors.torch_function import accessor_model, dispatch_torch_function
from tracer.semantics.tensors.wrapper_subclasses import accept_wrappers
from tracer.torch_compat import dynamo

_PACKAGES = ["protocol", "builtins", "stdlib", "tensors", "autograd", "higher_order"]
"""Every module in these is imported, which registers its models. A callable has one at most, so order is irrelevant."""

_FAMILIES: list[Callable[[Any], Model | None]] = [
    attribute_method_model,
    pure_function_model,
    repr_model,
    torch_operator_model,
    accessor_model,
    setting_model,
    subscript_model,
    bound_apply_model,
]
"""The families for native callables. The first that gives a model wins."""

_CODE_FAMILIES: list[Callable[[types.CodeType], Model | None]] = [debugger_model, jagged_model]
"""The families for Python functions that are recognised by their file, since importing them would take long."""

_MARKED: list[tuple[Callable[[Any], bool], Model]] = [
    (dynamo.is_disabled_for_dynamos_sake, adapt(directives.hidden_from_dynamo)),
    (dynamo.is_dynamos_patch, adapt(directives.skip_dynamo_patch)),
    (dynamo.is_assumed_constant, adapt(directives.assumed_constant)),
    (dynamo.is_allowed_in_graph, adapt(directives.allowed_in_graph)),
    (dynamo.is_dynamo_function, adapt(directives.call_into_dynamo)),
]
"""Tests and models for Python functions that are marked, as by `torch.compiler.allow_in_graph`. The first wins."""

_INTERCEPTORS: list[Callable[[Any, Model], Model]] = [accept_wrappers, dispatch_torch_function, assume_no_error]
"""The interceptors, innermost first. Each takes the callable and its model so far, and gives the model to use."""

# Torch imports NumPy wherever it is installed. Before version 2 its promotion depends on values, so every call breaks.
if int(getattr(sys.modules.get("numpy"), "__version__", "0").partition(".")[0]) >= 2:
    from tracer.semantics.numpy.calls import array_method_model
    from tracer.semantics.numpy.conversions import accept_numpy_values
    from tracer.semantics.numpy.randomness import random_method_model

    _PACKAGES.append("numpy")
    _FAMILIES += [array_method_model, random_method_model]
    _INTERCEPTORS.append(accept_numpy_values)

if torch.distributed.is_available():
    from tracer.semantics.distributed import collectives, dtensors, groups, wrappers

    _PACKAGES.append("distributed")
    _FAMILIES.append(groups.native_query_model)
    _CODE_FAMILIES += [
        collectives.collective_model,
        dtensors.dtensor_method_model,
        groups.query_model,
        wrappers.wrapper_step_model,
    ]
    _INTERCEPTORS += [collectives.run_just_once, dtensors.accept_dtensors, groups.make_placements]

_INTERCEPTORS.append(index_under_vmap)

for _package in (importlib.import_module(f"tracer.semantics.{name}") for name in _PACKAGES):
    for _module in pkgutil.iter_modules(_package.__path__, f"{_package.__name__}."):
        importlib.import_module(_module.name)

_found: dict[Any, Model] = {}


def model_of(target: Any) -> Model | None:
    """The model of a callable that isn't written in Python, or None if it has none."""
    model = _found.get(target)
    if model is None:
        model = listed_model(target) or _bound_class_method(target) or _first(_FAMILIES, target)
        if model is not None:
            model = _found[target] = _intercepted(target, model)
    return model


def model_of_function(code: types.CodeType, function: Any) -> Model | None:
    """The model of a Python function, or None if it has none. `function` is None if traced code has made it."""
    marked = (model for has_mark, model in _MARKED if function is not None and has_mark(function))
    return listed_model(code) or _first(_CODE_FAMILIES, code) or next(marked, None)


@functools.cache
def getter_of(descriptor: Any) -> Model:
    return _intercepted(descriptor.__get__, GETTERS[descriptor])


@functools.cache
def setter_of(descriptor: Any) -> Model:
    return _intercepted(descriptor.__set__, SETTERS[descriptor])


def _first(families: list[Callable[[Any], Model | None]], target: Any) -> Model | None:
    return next(filter(None, (family(target) for family in families)), None)


def _intercepted(target: Any, model: Model) -> Model:
    for interceptor in _INTERCEPTORS:
        model = interceptor(target, model)
    return model


def _bound_class_method(method: Any) -> Model | None:
    """The model of a native class method that is already bound, as by `flatten = chain.from_iterable`.

    It is the model of the method's descriptor, with the class as the first argument.
    """
    if type(method) is not types.BuiltinMethodType or not isinstance(cls := method.__self__, type):
        return None
    descriptor = _native.type_lookup(cls, method.__name__, None)
    if type(descriptor) is not types.ClassMethodDescriptorType or (model := model_of(descriptor)) is None:
        return None
    return lambda space, args, kwargs: model(space, (space.literal(cls), *args), kwargs)
