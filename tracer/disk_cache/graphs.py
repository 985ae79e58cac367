"""Keeps compiled graphs by their structure, so that a part which an edit hasn't touched isn't compiled again.

An entry has no verdict: the whole graph that it becomes a part of is checked anew. No fault is reported from here,
since storing the segment meets the same one.
"""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from tracer.backends.artifacts import OtherGpus
from tracer.backends.job import Artifact, CompiledGraph, CompileJobs, Job
from tracer.backends.parts.structure import structure_of
from tracer.disk_cache import artifacts, storage
from tracer.disk_cache.names import name_for
from tracer.disk_cache.portability import check_graph
from tracer.disk_cache.storage import Kind
from tracer.torch_compat.modes import current_modes


class _Entry(NamedTuple):
    artifact: Artifact
    code: str
    has_eager_draws: bool
    assumptions: list[Any]
    """What the backend has assumed of the symbolic sizes, as sympy expressions."""


def load_or_compile(environment: str, jobs: Sequence[Job], compile_jobs: CompileJobs) -> list[CompiledGraph]:
    """The `GraphCache` for an `environment_key`. The jobs are parts of one graph, and so share their symbols."""
    env = jobs[0].shape_env if jobs else None
    earlier = len(env.guards) if env else 0
    keys = [_key_for(environment, job) for job in jobs]
    graphs = [_load(key, job) if key else None for key, job in zip(keys, jobs, strict=True)]
    missing = [at for at, graph in enumerate(graphs) if graph is None]
    for at, graph in zip(missing, compile_jobs([jobs[at] for at in missing]) if missing else [], strict=True):
        graphs[at] = graph
        if (key := keys[at]) and graph.save is not None:
            assumptions = [guard.expr for guard in env.guards[earlier:]] if env else []
            with contextlib.suppress(Exception):
                entry = _Entry(graph.save(), graph.code(), graph.has_eager_draws, assumptions)
                storage.write(key, 0, artifacts.dumps(entry), Kind.GRAPHS)
    return list(filter(None, graphs))


def _key_for(environment: str, job: Job) -> str | None:
    modes = current_modes()
    try:
        check_graph(job.module, ())
        structure = structure_of(job, lambda value: name_for(value).fingerprint)
        known = _known_of_sizes(job)
    except Exception:
        return None
    if modes.has_user_kernels or known is None:
        return None
    return hashlib.sha256(ascii((environment, modes, structure, known)).encode()).hexdigest()[:40]


def _known_of_sizes(job: Job) -> list[str] | None:
    """What the backend may take for granted about symbolic sizes. None if some depend on data."""
    if (env := job.shape_env) is None:
        return []
    if any(symbol.is_integer and symbol not in env.backed_var_to_val for symbol in env.var_to_range):
        return None
    ranges = (f"{symbol} in {env.var_to_range[symbol]}" for symbol in env.backed_var_to_val)
    return [*ranges, *(str(guard.expr) for guard in env.guards)]


def _load(key: str, job: Job) -> CompiledGraph | None:
    with contextlib.suppress(OSError):
        for path in storage.entries(key, Kind.GRAPHS):
            try:
                entry: _Entry = artifacts.loads(storage.read(path))
                if not all(_holds(each, job) for each in entry.assumptions):
                    continue
                run = entry.artifact.load()
            except OtherGpus:
                continue
            except Exception:
                storage.remove(path)
                continue
            storage.mark_used(path)
            for assumption in entry.assumptions:
                job.shape_env.evaluate_expr(assumption)  # type: ignore[union-attr]
            return _as_graph(entry, run)
    return None


def _holds(assumption: Any, job: Job) -> bool:
    return job.shape_env is not None and bool(assumption.xreplace(job.shape_env.backed_var_to_val))


def _as_graph(entry: _Entry, run: Any) -> CompiledGraph:
    return CompiledGraph(run, lambda: entry.code, lambda: entry.artifact, entry.has_eager_draws)
