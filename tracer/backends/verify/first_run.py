"""The check that each graph from Inductor gets once, on the inputs of its first call.

If the compiled code is wrong, the graph runs uncompiled from then on. The verdict is stored with the graph.
"""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from collections.abc import Callable, Sequence
from typing import Any

from torch.fx import Node

from tracer.backends import eager, journal
from tracer.backends.calling import Run
from tracer.backends.job import CompiledGraph, Job, TrialRunFailed
from tracer.backends.passes.scalar_tensors import NO_FLOAT_RESULT
from tracer.backends.verify.bisection import first_wrong_operator
from tracer.backends.verify.comparison import Comparison, Difference
from tracer.backends.verify.memory import room_for_check
from tracer.events import Stack
from tracer.ir.graph import facts_of_module

Complain = Callable[[str, Stack], None]
"""Takes what differs, and where the operator that is to blame comes from."""

_MOST_OPERATORS_TO_BISECT = 200
"""Each step compiles a part of the graph. In a larger one, the operator that gives the wrong result is named."""


def checked(
    compiled: CompiledGraph, job: Job, compile_job: Callable[[Job], CompiledGraph], complain: Complain
) -> CompiledGraph:
    facts = facts_of_module(job.module)
    if facts.exchanges:
        return dataclasses.replace(compiled, check="skipped: the other ranks don't expect its collectives twice")
    room = room_for_check(job)
    if room.needed > room.allowed:
        why = f"it needs about {room.needed >> 20:,} MB more, and may take {room.allowed >> 20:,} MB"
        return dataclasses.replace(compiled, check=f"skipped: {why}")
    check = _Check(compiled, job, compile_job, complain, may_widen=room.needed_in_float64 <= room.allowed)
    if not facts.is_custom:  # Their effects belong to the call itself.
        with contextlib.suppress(TrialRunFailed):
            return check.verdict(job.inputs)[0]
    return CompiledGraph(check.run, compiled.code, check="left to the first call that succeeds")


class _Check:
    def __init__(
        self,
        compiled: CompiledGraph,
        job: Job,
        compile_job: Callable[[Job], CompiledGraph],
        complain: Complain,
        may_widen: bool,
    ) -> None:
        self._compiled, self._job = compiled, dataclasses.replace(job, inputs=())
        self._compile_job, self._complain, self._may_widen = compile_job, complain, may_widen
        self._settled: Run | None = None

    def run(self, *inputs: Any) -> Sequence[Any]:
        if self._settled is not None:
            return self._settled(*inputs)
        graph, first_call = self.verdict(inputs)
        self._settled = graph.run
        with first_call:
            return graph.run(*inputs)

    def verdict(self, inputs: Sequence[Any]) -> tuple[CompiledGraph, Any]:
        """The graph to run, and the context for its first call. Raises NothingHasRun if the call would fail."""
        job = dataclasses.replace(self._job, inputs=inputs)
        comparison = Comparison(job)
        found = self._difference(comparison)
        # Another thread may have changed an input, or drawn from the generator, between the two runs.
        if found and threading.active_count() > 1:
            found = self._difference(Comparison(job, custom_calls=comparison.custom_calls))
        if found is None:
            return dataclasses.replace(self._compiled, check="passed"), comparison.replay()
        self._complain(found.text, self._culprit(job, found).meta.get("stack") or ())
        uncompiled = eager.uncompiled(job, storable=self._compiled.save is not None)
        return dataclasses.replace(uncompiled, check=f"failed: {found.text}"), comparison.replay()

    def _difference(self, comparison: Comparison) -> Difference | None:
        try:
            return comparison.difference(self._compiled.run, self._compiled.has_eager_draws, self._may_widen)
        except Exception as error:
            if NO_FLOAT_RESULT not in str(error):
                return Difference(f"it raises {type(error).__name__}: {str(error).strip()[:200]}")
            journal.note_failure(comparison.custom_calls)
            raise TrialRunFailed(NO_FLOAT_RESULT) from None  # Such arithmetic is left to plain Python on purpose.

    def _culprit(self, job: Job, found: Difference) -> Node:
        graph = job.module.graph
        can_bisect = len(graph.nodes) <= _MOST_OPERATORS_TO_BISECT and not facts_of_module(job.module).is_custom
        if can_bisect and (node := first_wrong_operator(job, self._compile_job)) is not None:
            return node
        result = None if found.result is None else graph.output_node().args[0][found.result]  # type: ignore[index]
        return result if isinstance(result, Node) else graph.output_node().prev
