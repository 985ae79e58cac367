"""The functions and modules that `trace` returns."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import Any

import torch

from tracer import marks
from tracer.events import is_own_file
from tracer.libraries import is_torch_file
from tracer.runtime.code_cache import cache_for
from tracer.runtime.driver import Driver
from tracer.settings import Settings

_NOT_PLAIN = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def traced_function(target: Callable[..., Any], settings: Settings) -> Callable[..., Any]:
    cache = cache_for(_main_code(target), settings)
    driver = Driver(cache, _name_of(target))
    if type(target) is FunctionType:
        driver = cache.drivers.setdefault(target, driver)
    if type(target) is MethodType:
        # Still a method, so that a copy of its object gets it bound anew, and schedulers can take `step` apart.
        return MethodType(_wrapper(target.__func__, driver), target.__self__)
    return _wrapper(target, driver)


def _wrapper(target: Any, driver: Driver) -> Callable[..., Any]:
    run = driver.enter if _has_plain_frame(target) else functools.partial(_enter_with_frame, driver)
    wrapper = marks.traced(target, run)
    return functools.update_wrapper(wrapper, target, updated=("__dict__",) if inspect.isroutine(target) else ())


def _has_plain_frame(target: Any) -> bool:
    """Whether a trace can start at the target's own frame. Many of torch's functions and ours are modelled as calls."""
    if type(target) is not FunctionType:
        return False
    code = target.__code__
    return not (code.co_flags & _NOT_PLAIN or is_own_file(code.co_filename) or is_torch_file(code.co_filename))


def _enter_with_frame(driver: Driver, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return driver.enter(_call, (target, *args), kwargs)


def _call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Gives a frame to a callable that has no plain one of its own."""
    return self(*args, **kwargs)


def _without_partial(target: Any) -> Any:
    while isinstance(target, functools.partial):
        target = target.func
    return target


def _name_of(target: Any) -> str:
    target = _without_partial(target)
    name = getattr(target, "__qualname__", None)
    return name if isinstance(name, str) else type(target).__qualname__


def _main_code(target: Any) -> CodeType:
    """The code that tells this callable from others, past decorators that many share."""
    target = _without_partial(target)
    if isinstance(target, torch.nn.Module):
        target = target.forward
    for candidate in (target, type(target).__call__):
        if isinstance(code := getattr(inspect.unwrap(candidate), "__code__", None), CodeType):
            return code
    return _call.__code__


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
    _tracer_original: torch.nn.Module
    _tracer_settings: Settings

    forward = _TracedForward()

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Any:
        """Makes an untraced module, for methods that make another of their class, as slicing a Sequential does."""
        return cls.__bases__[-1](*args, **kwargs)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._tracer_call(self._tracer_original, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        """Asks the original, which may have slots, or have changed its class since, as under a parametrization."""
        return getattr(object.__getattribute__(self, "_tracer_original"), name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return traced_module, (self._tracer_original, self._tracer_settings)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.nn.Module:
        return traced_module(copy.deepcopy(self._tracer_original, memo), self._tracer_settings)

    def __copy__(self) -> torch.nn.Module:
        return traced_module(copy.copy(self._tracer_original), self._tracer_settings)

    def _replicate_for_data_parallel(self) -> torch.nn.Module:
        return traced_module(self._tracer_original._replicate_for_data_parallel(), self._tracer_settings)


def traced_module(module: torch.nn.Module, settings: Settings) -> torch.nn.Module:
    original = module._tracer_original if isinstance(module, TracedModule) else module
    traced: TracedModule = object.__new__(_traced_class(type(original)))
    driver = Driver(cache_for(_main_code(original), settings), type(original).__qualname__, is_module=True)
    state = {
        "__dict__": original.__dict__,
        "_tracer_original": original,
        "_tracer_settings": settings,
        "_tracer_call": marks.traced(_call, driver.enter),
        "_tracer_forward": (original.forward, traced_function(original.forward, settings)),
    }
    for name, value in state.items():
        object.__setattr__(traced, name, value)
    return traced


def _traced_class(cls: type[torch.nn.Module]) -> Any:
    bases = TracedModule, cls
    known = (each for each in type.__subclasses__(cls) if each.__bases__ == bases)
    namespace = {name: getattr(cls, name) for name in ("__module__", "__qualname__", "__doc__")}
    namespace["__slots__"] = tuple(TracedModule.__annotations__)
    return next(known, None) or type(cls)(cls.__name__, bases, namespace)  # type: ignore[misc]


def traced_class(cls: type, settings: Settings) -> type:
    """Traces the calls of the class's instances, as `torch.compile` does."""
    cls.__call__ = traced_function(cls.__call__, settings)  # type: ignore[method-assign]
    return cls


def is_traced(target: Any) -> bool:
    return isinstance(target, TracedModule) or getattr(target, "__code__", None) is marks.TRACED_CODE
