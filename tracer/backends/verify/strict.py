"""`verify=True`: checks the first runs of a compiled graph against the graph itself, on copies of the inputs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from tracer.backends.job import CompiledGraph, Job
from tracer.backends.script import node_code, save_script, users_line
from tracer.backends.verify.bisection import first_wrong_operator
from tracer.backends.verify.comparison import Comparison
from tracer.errors import VerificationError
from tracer.ir.graph import facts_of_module

CHECKED_RUNS = 3


def verified(compiled: CompiledGraph, job: Job, compile_job: Callable[[Job], CompiledGraph]) -> CompiledGraph:
    """Wraps `compiled` so that its first calls raise on a mismatch, before the real inputs are touched.

    The result has no `save`, since a stored graph would skip the checks.
    """
    if facts_of_module(job.module).exchanges:
        return dataclasses.replace(compiled, check="skipped: the other ranks don't expect its collectives twice")
    job = dataclasses.replace(job, inputs=())
    remaining = CHECKED_RUNS

    def run(*inputs: Any) -> Sequence[Any]:
        nonlocal remaining
        if remaining <= 0:
            return compiled.run(*inputs)
        call = dataclasses.replace(job, inputs=inputs)
        comparison = Comparison(call, copies_all=True)
        if found := comparison.difference(compiled.run, compiled.has_eager_draws):
            raise VerificationError(_explain(found.text, call, compile_job))
        remaining -= 1
        with comparison.replay():
            return compiled.run(*inputs)

    return CompiledGraph(run, compiled.generated, check=f"left to the first {CHECKED_RUNS} calls, by `verify=True`")


def _explain(found: str, job: Job, compile_job: Callable[[Job], CompiledGraph]) -> str:
    lines = [f"The compiled graph differs from the graph that was traced: {found}."]
    if (node := first_wrong_operator(job, compile_job)) is not None:
        lines.append(f"The first operator that differs is `{node.name} = {node_code(node)}`")
        if line := users_line(node):
            lines.append(f"  from {line}")
    try:
        lines.append(f"The graph is saved as a script: {save_script(job.module, job.inputs)}")
    except OSError as error:
        lines.append(f"The graph could not be saved as a script: {error}")
    return "\n".join(lines)
