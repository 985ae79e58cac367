"""Checks the user's choice of backend, and hands graphs to it."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import inspect
import warnings
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from tracer.backends import eager, journal
from tracer.backends.inductor.options import inductor_options, mode_options, uses_cuda_graphs
from tracer.backends.job import CompiledGraph, GraphCache, Job, no_cache
from tracer.backends.verify.first_run import OnMismatch, checked
from tracer.backends.verify.strict import verified
from tracer.ir.graph import copy_module, devices_of, facts_of_module, rng_devices
from tracer.settings import Settings
from tracer.support.lazy_modules import runs_only_once
from tracer.torch_compat.controls import registered_backend, size_rules_of
from tracer.torch_compat.modes import modes_restored
from tracer.torch_compat.versions import warn_if_untested

BACKENDS = ("inductor", "eager", "aot_eager")

_COMPILERS = {"inductor": "tracer.backends.inductor.backend", "aot_eager": "tracer.backends.aot.backend"}
"""Each of these modules has a `compile_jobs(jobs, settings)`. They take seconds to import, so they go by name."""


def resolve_backend(backend: Any) -> Any:
    """The backend that is registered with torch under this name, unless the name is one of ours."""
    return registered_backend(backend) or backend if isinstance(backend, str) and backend not in BACKENDS else backend


def check_settings(settings: Settings) -> None:
    """Raises a ValueError or TypeError that lists the choices if the backend, mode or options are invalid."""
    warn_if_untested()
    backend = settings.backend
    ours = ", ".join(map(repr, BACKENDS))
    choices = f"choose {ours} or a callable(graph_module, example_inputs), or a name that is registered with torch"
    if isinstance(backend, str):
        if backend not in BACKENDS:
            raise ValueError(f"unknown backend {backend!r}: {choices}")
    elif not callable(backend):
        raise TypeError(f"backend can't be {backend!r}: {choices}")
    if backend == "inductor":
        inductor_options(settings.mode, settings.options)
    else:
        mode_options(settings.mode)


def backend_name(settings: Settings) -> str:
    backend = settings.backend
    if isinstance(backend, str):
        return backend
    return str(getattr(backend, "__name__", type(backend).__name__))


def compile_graph(
    job: Job,
    settings: Settings,
    on_mismatch: OnMismatch = lambda difference, stack: None,
    cache: GraphCache = no_cache,
) -> CompiledGraph:
    """Compiles `job` with the chosen backend, and raises whatever that raises. Torch's modes are left as they were.

    `on_mismatch` is called if the compiled code turns out wrong, here or at its first call.
    """
    compile_job = functools.partial(_compile, settings=settings, cache=cache)
    compiled = compile_job(journal.with_notes(job))
    if facts_of_module(job.module).is_custom:
        compiled = dataclasses.replace(compiled, run=journal.journaled(compiled.run, rng_devices(job.module)))
    if settings.verify:
        return verified(compiled, job, compile_job)
    is_checked = settings.backend == "inductor" and not runs_only_once(job.module.graph)
    return checked(compiled, job, compile_job, on_mismatch) if is_checked else compiled


def _compile(job: Job, settings: Settings, cache: GraphCache) -> CompiledGraph:
    with modes_restored(), size_rules_of(job.shape_env):
        if isinstance(settings.backend, str):
            if settings.backend == "eager" or runs_only_once(job.module.graph):
                return eager.uncompiled(job, storable=False)
            return _compile_in_parts(job, settings, cache)
        if settings.verify:  # The backend may edit the graph that it is checked against.
            job = dataclasses.replace(job, module=copy_module(job.module))
        run = settings.backend(job.module, list(job.inputs), **_keywords(settings.backend, settings))
    if not callable(run):
        raise TypeError(f"the backend {backend_name(settings)} returned {run!r}, which can't be called")
    return CompiledGraph(run, has_eager_draws=False)


def _compile_in_parts(job: Job, settings: Settings, cache: GraphCache) -> CompiledGraph:
    from tracer.backends.parts.splitting import compile_in_parts  # It imports sympy, which a warm start does without.

    # A CUDA graph is recorded for the addresses of its parameters.
    may_share = not uses_cuda_graphs(settings, devices_of(job.module.graph))
    return compile_in_parts(
        job, lambda jobs: cache(jobs, functools.partial(compile_jobs, settings=settings)), may_share
    )


def compile_jobs(jobs: Sequence[Job], settings: Settings) -> list[CompiledGraph]:
    """Hands parts to the backend as they are: nothing is cut, looked up or checked."""
    return _backend_module(settings.backend).compile_jobs(jobs, settings)


@functools.cache
def _backend_module(name: str) -> ModuleType:
    with warnings.catch_warnings():  # Inductor imports parts of torch that torch has deprecated.
        warnings.simplefilter("ignore", DeprecationWarning)
        return importlib.import_module(_COMPILERS[name])


def _keywords(backend: Callable[..., Any], settings: Settings) -> dict[str, Any]:
    """The keywords for a user's backend: `mode` and `options`, if they were given and the backend takes them."""
    given = {name: value for name, value in (("mode", settings.mode), ("options", dict(settings.options))) if value}
    if not given:
        return given
    parameters = inspect.signature(backend).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return {name: value for name, value in given.items() if takes_any or name in parameters}
