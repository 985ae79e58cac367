"""The functions that `trace` returns."""

from __future__ import annotations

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
    if type(target) is MethodType and target.__func__ is torch.nn.Module._call_impl:  # As from `Module.compile`.
        return MethodType(_wrapper(target.__func__, driver_of_module(target.__self__, settings)), target.__self__)
    cache = cache_for(_main_code(target), settings)
    driver = Driver(cache, settings.name or _name_of(target))
    if type(target) is FunctionType:
        driver = cache.drivers.setdefault(target, driver)
    if type(target) is MethodType:
        # Still a method, so that a copy of its object gets it bound anew, and schedulers can take `step` apart.
        return MethodType(_wrapper(target.__func__, driver), target.__self__)
    return _wrapper(target, driver)


def driver_of_module(module: Any, settings: Settings) -> Driver:
    return Driver(cache_for(_main_code(module), settings), settings.name or type(module).__qualname__, is_module=True)


def traced_call(driver: Driver) -> Callable[..., Any]:
    """A function that calls its first argument with the others, under the tracer."""
    return marks.traced(_call, driver.enter, functools.partial(driver.enter_with_care, driver.enter))


def _wrapper(target: Any, driver: Driver) -> Callable[..., Any]:
    run = driver.enter if _has_plain_frame(target) else functools.partial(_enter_with_frame, driver)
    wrapper = marks.traced(target, run, functools.partial(driver.enter_with_care, run))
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


def traced_class(cls: type, settings: Settings) -> type:
    """Traces the calls of the class's instances, as `torch.compile` does."""
    cls.__call__ = traced_function(cls.__call__, settings)  # type: ignore[method-assign]
    return cls


def is_traced(target: Any) -> bool:
    """Whether this is what `trace` returns, or a module that `Module.compile` has routed here."""
    if isinstance(target, torch.nn.Module):
        return hasattr(type(target), "_tracer_original") or is_traced(target._compiled_call_impl)
    return getattr(target, "__code__", None) is marks.TRACED_CODE


def original(target: Any) -> Any:
    """The function, method or module that was given to `trace`. Anything else is returned as it is."""
    if isinstance(target, torch.nn.Module):
        return getattr(target, "_tracer_original", target)
    if not is_traced(target):
        return target
    if type(target) is MethodType:
        return MethodType(original(target.__func__), target.__self__)
    return original(target.__wrapped__)
