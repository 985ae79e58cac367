"""The public functions that trace code and report on it: `trace`, `reset`, `record` and `explain`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar, overload

import torch

from tracer import backends, events
from tracer.report import Report
from tracer.report.log import enable_from_environment
from tracer.runtime import code_cache
from tracer.runtime.functions import is_traced, traced_class, traced_function
from tracer.runtime.observation import measuring_gain
from tracer.runtime.wrappers import traced_module
from tracer.settings import Settings
from tracer.torch_compat.controls import disabled_by

Target = TypeVar("Target", bound=Callable[..., Any])
Backend = str | Callable[..., Any]

_backend_overrides: list[Backend] = []
enable_from_environment()


@overload
def trace(
    target: Target,
    /,
    *,
    backend: Backend = ...,
    fullgraph: bool = ...,
    dynamic: bool | None = ...,
    mode: str | None = ...,
    options: Mapping[str, Any] | None = ...,
    verify: bool = ...,
    background: bool = ...,
    disable: bool = ...,
    name: str | None = ...,
    recompile_limit: int | None = ...,
) -> Target: ...


@overload
def trace(
    *,
    backend: Backend = ...,
    fullgraph: bool = ...,
    dynamic: bool | None = ...,
    mode: str | None = ...,
    options: Mapping[str, Any] | None = ...,
    verify: bool = ...,
    background: bool = ...,
    disable: bool = ...,
    name: str | None = ...,
    recompile_limit: int | None = ...,
) -> Callable[[Target], Target]: ...


def trace(
    target: Any = ...,
    /,
    *,
    backend: Backend = "inductor",
    fullgraph: bool = False,
    dynamic: bool | None = None,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    verify: bool = False,
    background: bool = False,
    disable: bool = False,
    name: str | None = None,
    recompile_limit: int | None = None,
) -> Any:
    """Compiles a function, a method or an `nn.Module` on its first call, without changing what it does.

    Args:
        backend: "inductor", "aot_eager", "eager", or `callable(graph_module, example_inputs) -> callable`.
        fullgraph: Raise GraphBreakError where the code needs more than one graph.
        dynamic: None makes a size symbolic once it changes, True makes all symbolic at once, False none.
        mode: One of Inductor's modes, such as "reduce-overhead" or "max-autotune".
        options: Inductor's options.
        verify: Check the first runs of each compiled graph against the uncompiled one.
        background: Compile in another process, and run on eager's kernels until that is done.
        disable: Give the target back as it is.
        name: What reports, logs and profilers call it.
        recompile_limit: The most segments that are compiled from one place.
    """
    flags = {"fullgraph": fullgraph, "verify": verify, "background": background, "disable": disable}
    for label, flag in {**flags, "dynamic": dynamic is not None and dynamic}.items():
        if not isinstance(flag, bool):
            raise TypeError(f"{label} must be {'None, ' * (label == 'dynamic')}True or False, not {flag!r}")
    if options is not None and not isinstance(options, Mapping):
        raise TypeError(f"options must be a dict of Inductor's options, not a {type(options).__name__}")
    if name is not None and not isinstance(name, str):
        raise TypeError(f"name must be a string, not {name!r}")
    if recompile_limit is not None and (type(recompile_limit) is not int or recompile_limit < 1):
        raise ValueError(f"recompile_limit must be a positive whole number, not {recompile_limit!r}")
    backend, pairs = backends.resolve_backend(backend), tuple((options or {}).items())
    settings = Settings(backend, fullgraph, dynamic, mode, pairs, verify, background, name, recompile_limit)
    backends.check_settings(settings)
    wrap = functools.partial(_wrap, settings=None if disable else settings)
    return wrap if target is ... else wrap(target)


def _wrap(target: Any, settings: Settings | None) -> Any:
    if isinstance(target, (staticmethod, classmethod)):
        return type(target)(_wrap(target.__func__, settings))
    if not callable(target):
        choices = "a function, a method, an nn.Module or another callable"
        hint = f" To choose a backend, write trace(backend={target!r})." if isinstance(target, str) else ""
        raise TypeError(f"trace takes {choices}, not a value of type {type(target).__name__}.{hint}")
    if settings is None or disabled_by():
        return target
    if _backend_overrides:
        settings = dataclasses.replace(
            settings, backend=_backend_overrides[-1], mode=None, options=(), background=False
        )
    if isinstance(target, torch.nn.Module):
        return traced_module(target, settings)
    if isinstance(target, type) and any("__call__" in vars(cls) for cls in target.__mro__):
        return traced_class(target, settings)
    return traced_function(target, settings)


def reset() -> None:
    """Forgets all that was compiled in this process. The cache on disk stays."""
    code_cache.clear_all()
    if (inference := sys.modules.get("tracer.recording.shape_inference")) is not None:
        inference.forget()


@contextlib.contextmanager
def record(*, measure_gain: bool = False) -> Iterator[Report]:
    """Gives a Report of all that traced functions do inside the `with` block, on any thread.

    With `measure_gain`, some of the calls run as plain Python, so that the report has eager's time too.
    """
    report = Report()
    with events.listening(report.add), measuring_gain() if measure_gain else contextlib.nullcontext():
        yield report


def explain(target: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Calls the target once under the tracer, and reports its graphs and breaks.

    A target that isn't traced yet is traced with the "eager" backend, so that the answer takes seconds.
    """
    traced = target if is_traced(target) else trace(target, backend="eager")
    with record() as report:
        traced(*args, **kwargs)
    return report


@contextlib.contextmanager
def override_backend(backend: Backend) -> Iterator[None]:
    """Makes everything that is decorated inside the block use this backend, whichever one it asks for."""
    backends.check_settings(Settings(backend))
    _backend_overrides.append(backend)
    try:
        yield
    finally:
        _backend_overrides.pop()
