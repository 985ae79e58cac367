"""The functions and modules that `trace` returns."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable
from types import CodeType
from typing import Any

import torch

from tracer import marks
from tracer.runtime.driver import Driver
from tracer.settings import Settings


def traced_function(target: Callable[..., Any], settings: Settings) -> Callable[..., Any]:
    name = getattr(target, "__qualname__", type(target).__qualname__)
    wrapper = marks.traced(target, Driver(_main_code(target), name, settings).call)
    return functools.update_wrapper(wrapper, target, updated=("__dict__",) if inspect.isroutine(target) else ())


def _main_code(target: Any) -> CodeType:
    """The code that tells this callable from others, past decorators that many share."""
    while isinstance(target, functools.partial):
        target = target.func
    if isinstance(target, torch.nn.Module):
        target = target.forward
    for candidate in (target, type(target).__call__, _main_code):
        if isinstance(code := getattr(inspect.unwrap(candidate), "__code__", None), CodeType):
            break
    return code  # type: ignore[return-value]


def _call_module(self: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    return self(*args, **kwargs)


class TracedModule(torch.nn.Module):
    """Comes first among the bases of a traced module's class, ahead of the original's class.

    The traced module has the very same `__dict__` as its original. So it has the same parameters, hooks, flags and
    `state_dict` keys, and a change through either is seen by both.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        """The original's bases may keep a register of their subclasses, which this one must stay out of."""

    __slots__ = ("_tracer_call", "_tracer_original", "_tracer_settings")
    _tracer_call: Callable[..., Any]
    _tracer_original: torch.nn.Module
    _tracer_settings: Settings

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._tracer_call(self._tracer_original, *args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return traced_module, (self._tracer_original, self._tracer_settings)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.nn.Module:
        return traced_module(copy.deepcopy(self._tracer_original, memo), self._tracer_settings)

    def __copy__(self) -> torch.nn.Module:
        return traced_module(copy.copy(self._tracer_original), self._tracer_settings)


def traced_module(module: torch.nn.Module, settings: Settings) -> torch.nn.Module:
    original = module._tracer_original if isinstance(module, TracedModule) else module
    traced = object.__new__(_traced_class(type(original)))
    driver = Driver(_main_code(original), type(original).__qualname__, settings, original)
    state = {
        "__dict__": original.__dict__,
        "_tracer_original": original,
        "_tracer_settings": settings,
        "_tracer_call": marks.traced(_call_module, driver.call),
    }
    for name, value in state.items():
        object.__setattr__(traced, name, value)
    return traced


def _traced_class(cls: type[torch.nn.Module]) -> type[TracedModule]:
    known = (each for each in type.__subclasses__(cls) if each.__bases__ == (TracedModule, cls))
    bases = (TracedModule,) if cls is torch.nn.Module else (TracedModule, cls)
    namespace = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, "__doc__": cls.__doc__}
    return next(known, None) or type(cls)(cls.__name__, bases, namespace)  # type: ignore[misc]


def is_traced(target: Any) -> bool:
    return isinstance(target, TracedModule) or getattr(target, "__code__", None) is marks.TRACED_CODE
