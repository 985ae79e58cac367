"""Keeps compiled graphs by their structure, so that a part which an edit hasn't touched isn't compiled again.

An entry has no verdict: the whole graph that it becomes a part of is checked anew. No fault is reported from here,
since storing the segment meets the same one.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tracer.backends.artifacts import OtherGpus
from tracer.backends.job import Artifact, CompiledGraph, CompileJobs, Job
from tracer.backends.parts.structure import structure_of
from tracer.disk_cache import artifacts, storage
from tracer.disk_cache.names import name_for
from tracer.disk_cache.portability import check_graph
from tracer.disk_cache.storage import Kind
from tracer.events import GeneratedCode
from tracer.torch_compat.modes import current_modes


class Missing(NamedTuple):
    """The parts of one graph that the cache doesn't have. They share their symbolic sizes."""

    jobs: list[Job]
    keys: list[str | None]
    """None stands for a job that can't be stored."""
    known: list[Any]
    """The assumptions on sizes that the keys cover."""


class _Entry(NamedTuple):
    artifact: Artifact
    generated: Sequence[GeneratedCode]
    has_eager_draws: bool
    assumptions: list[Any]
    """What the backend has assumed of the sizes, beyond what the key covers."""


def load_or_compile(
    environment: str,
    jobs: Sequence[Job],
    compile_jobs: CompileJobs,
    before_compiling: Callable[[Missing], None] = lambda missing: None,
) -> list[CompiledGraph]:
    """The `GraphCache` for an `environment_key`."""
    known = _assumptions(jobs[0]) if jobs else []
    keys = [_key_for(environment, job, known) for job in jobs]
    graphs = [_load(key, job) if key else None for key, job in zip(keys, jobs, strict=True)]
    absent = [at for at, graph in enumerate(graphs) if graph is None]
    missing = Missing([jobs[at] for at in absent], [keys[at] for at in absent], known)
    if absent:
        before_compiling(missing)
    compiled = iter(compile_and_store(missing, compile_jobs) if absent else ())
    return [graph or next(compiled) for graph in graphs]


def compile_and_store(missing: Missing, compile_jobs: CompileJobs) -> list[CompiledGraph]:
    graphs = compile_jobs(missing.jobs)
    added = [each for each in _assumptions(missing.jobs[0]) if each not in missing.known]
    for key, graph in zip(missing.keys, graphs, strict=True):
        if key is not None and graph.save is not None:
            with contextlib.suppress(Exception):
                entry = _Entry(graph.save(), graph.generated(), graph.has_eager_draws, added)
                storage.write(key, 0, artifacts.dumps(entry), Kind.GRAPHS)
    return graphs


def _key_for(environment: str, job: Job, known: list[Any]) -> str | None:
    modes, env = current_modes(), job.shape_env
    depends_on_data = env and any(each.is_integer and each not in env.backed_var_to_val for each in env.var_to_range)
    if modes.has_user_kernels or depends_on_data:
        return None
    try:
        check_graph(job.module, ())
        structure = structure_of(job, _name_of)
    except Exception:
        return None
    return hashlib.sha256(ascii((environment, modes, structure, list(map(str, known)))).encode()).hexdigest()[:40]


def _name_of(value: Any) -> str:
    """A fingerprint alone won't do: torch makes `max_pool2d` and a dozen others out of one nested function."""
    name = name_for(value)
    return f"{name.arguments} {name.fingerprint}"


def _assumptions(job: Job) -> list[Any]:
    if (env := job.shape_env) is None:
        return []
    claims = importlib.import_module("tracer.ir.symbols").assumptions_in(env)  # A warm start does without sympy.
    return [each for each in claims if each.free_symbols <= env.backed_var_to_val.keys()]


def _load(key: str, job: Job) -> CompiledGraph | None:
    env: Any = job.shape_env
    with contextlib.suppress(OSError):
        for path in storage.entries(key, Kind.GRAPHS):
            try:
                entry: _Entry = artifacts.loads(storage.read(path))
                if not all(each.xreplace(env.backed_var_to_val) for each in entry.assumptions):
                    continue
                run = entry.artifact.load()
            except OtherGpus:
                continue
            except Exception:
                storage.remove(path)
                continue
            storage.mark_used(path)
            for assumption in entry.assumptions:
                env.evaluate_expr(assumption)
            return _as_graph(entry, run)
    return None


def _as_graph(entry: _Entry, run: Any) -> CompiledGraph:
    return CompiledGraph(run, lambda: entry.generated, lambda: entry.artifact, entry.has_eager_draws)
