"""The modules that `trace` returns. Pickles name `traced_module` by this file, so it stays here."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable
from types import FunctionType, MemberDescriptorType
from typing import Any

import torch
from torch.utils._pytree import tree_any, tree_leaves

from tracer.libraries import is_torch_file
from tracer.runtime.functions import driver_of_module, traced_call, traced_function
from tracer.settings import Settings


class _TracedForward:
    """Makes `traced.forward(x)` compiled too. The class still shows the original's function, with its signature."""

    def __get__(self, traced: TracedModule | None, cls: Any) -> Any:
        if traced is None:
            return cls.__bases__[-1].forward
        forward = traced._tracer_original.forward
        plain, compiled = traced._tracer_forward
        return compiled if forward == plain else forward

    def __set__(self, traced: TracedModule, forward: Any) -> None:
        traced._tracer_original.forward = forward

    def __delete__(self, traced: TracedModule) -> None:
        del traced._tracer_original.forward


class TracedModule(torch.nn.Module):
    """The base of a traced module's class. It comes first among the bases, ahead of the original's class.

    The traced module has the very same `__dict__` as its original. So it has the same parameters, hooks, flags and
    `state_dict` keys, and a change through either is seen by both.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        """Does nothing, to keep the traced class out of any registry of subclasses that the original's bases keep."""

    # These are slots of the final class, since the original's class may have slots too.
    _tracer_call: Callable[..., Any]
    _tracer_forward: tuple[Any, Any]
    _tracer_methods: dict[Callable[..., Any], Callable[..., Any]]
    _tracer_original: torch.nn.Module
    _tracer_settings: Settings

    forward = _TracedForward()

    @property
    def _orig_mod(self) -> torch.nn.Module:
        """Code that was written for `torch.compile` reaches the original by this name."""
        return self._tracer_original

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Any:
        """Makes an untraced module, for methods that make another of their class, as slicing a Sequential does."""
        return cls.__bases__[-1](*args, **kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._tracer_call(self._tracer_original, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        """Asks the original, which may have slots, or have changed its class since, as under a parametrization."""
        return getattr(object.__getattribute__(self, "_tracer_original"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        """Refuses, or passes on to the original, what the shared `__dict__` doesn't hold."""
        original = self._tracer_original
        if name == "_orig_mod" or (name == "__class__" and value.forward is not type(self).forward):
            raise AttributeError(f"`{name}` of a traced module can't be replaced. Change the module, and then trace it")
        if name == "__dict__" or type(getattr(type(original), name, None)) is MemberDescriptorType:
            setattr(original, name, value)
            object.__setattr__(self, "__dict__", original.__dict__)
        else:
            super().__setattr__(name, value)

    # A copy is made empty and filled in later, since the original may refer back to it.

    def __reduce_ex__(self, protocol: Any) -> Any:
        state = self._tracer_original, self._tracer_settings
        return _empty, (type(self._tracer_original), self._tracer_method_names), state, None, None, _fill

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.nn.Module:
        traced = memo[id(self)] = _empty(type(self._tracer_original), self._tracer_method_names)
        return _fill(traced, (copy.deepcopy(self._tracer_original, memo), self._tracer_settings))

    def __copy__(self) -> torch.nn.Module:
        return traced_module(copy.copy(self._tracer_original), self._tracer_settings)

    def _replicate_for_data_parallel(self) -> torch.nn.Module:
        return traced_module(self._tracer_original._replicate_for_data_parallel(), self._tracer_settings)


def traced_module(module: torch.nn.Module, settings: Settings) -> torch.nn.Module:
    original = module._tracer_original if isinstance(module, TracedModule) else module
    return _fill(_empty(type(original), _methods_that_drive(original)), (original, settings))


def _empty(cls: type[torch.nn.Module], methods: frozenset[str]) -> Any:
    return object.__new__(_traced_class(cls, methods))


def _fill(traced: Any, parts: tuple[torch.nn.Module, Settings]) -> torch.nn.Module:
    original, settings = parts
    methods = [getattr(type(original), name) for name in traced._tracer_method_names]
    lenient = dataclasses.replace(settings, fullgraph=False)  # The user has vouched for `forward` alone.
    state = {
        "__dict__": original.__dict__,
        "_tracer_original": original,
        "_tracer_settings": settings,
        "_tracer_call": traced_call(driver_of_module(original, settings)),
        "_tracer_methods": {method: traced_function(method, lenient) for method in methods},
        "_tracer_forward": (original.forward, traced_function(original.forward, settings)),
    }
    for name, value in state.items():
        object.__setattr__(traced, name, value)
    return traced


def _methods_that_drive(module: torch.nn.Module) -> frozenset[str]:
    """The methods, other than `forward`, whose code names a submodule, as `training_step` or `encode` does.

    One that calls the module itself needs nothing, since `self` is the traced module.
    """
    names, members = set(), {name: each for cls in type(module).__mro__[::-1] for name, each in vars(cls).items()}
    for name, member in members.items():
        if type(member) is FunctionType and name != "forward" and not name.startswith("__"):
            code = getattr(inspect.unwrap(member), "__code__", member.__code__)
            if not is_torch_file(code.co_filename) and any(each in module._modules for each in code.co_names):
                names.add(name)
    return frozenset(names)


def _traced_method(cls: type, name: str) -> Callable[..., Any]:
    """Without a tensor among its arguments, a method such as `configure_optimizers` is taken to only set things up."""

    @functools.wraps(getattr(cls, name))
    def method(self: TracedModule, /, *args: Any, **kwargs: Any) -> Any:
        function = getattr(type(self._tracer_original), name)
        if not tree_any(_holds_tensor, (args, kwargs)):
            return function(self, *args, **kwargs)
        return self._tracer_methods.get(function, function)(self._tracer_original, *args, **kwargs)

    return method


def _holds_tensor(value: Any) -> bool:
    """A batch may also be an object, such as a dataclass or a tokenizer's result."""
    members = () if isinstance(value, torch.nn.Module) else tree_leaves(getattr(value, "__dict__", ()))
    return any(isinstance(each, torch.Tensor) for each in (value, *members))


def _traced_class(cls: type[torch.nn.Module], methods: frozenset[str]) -> Any:
    bases = TracedModule, cls
    for known in type.__subclasses__(cls):
        if known.__bases__ == bases and known._tracer_method_names == methods:  # type: ignore[attr-defined]
            return known
    namespace = {name: getattr(cls, name) for name in ("__module__", "__qualname__", "__doc__")}
    namespace |= {name: _traced_method(cls, name) for name in methods}
    namespace |= {"__slots__": tuple(TracedModule.__annotations__), "_tracer_method_names": methods}
    return type(cls)(cls.__name__, bases, namespace)  # type: ignore[misc]
