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

from tracer import progress
from tracer.backends import eager, journal
from tracer.backends.calling import Run
from tracer.backends.job import CompiledGraph, Job, TrialRunFailed
from tracer.backends.passes.scalar_tensors import NO_FLOAT_RESULT
from tracer.backends.verify.bisection import first_wrong_operator
from tracer.backends.verify.comparison import Comparison, Difference
from tracer.backends.verify.memory import budget_for_check
from tracer.events import Stack
from tracer.ir.graph import facts_of_module

OnMismatch = Callable[[str, Stack], None]
"""A callback that is given a description of the difference, and the user's stack of the operator to blame."""

_MOST_OPERATORS_TO_BISECT = 200
"""Each step of bisection compiles part of the graph. In a larger graph, the wrong result's own operator is blamed."""


def checked(
    compiled: CompiledGraph, job: Job, compile_job: Callable[[Job], CompiledGraph], on_mismatch: OnMismatch
) -> CompiledGraph:
    """Checks `compiled` at once if it can, and otherwise at its first call, unless the check has to be skipped."""
    facts = facts_of_module(job.module)
    if facts.exchanges:
        return dataclasses.replace(compiled, check="skipped: the other ranks don't expect its collectives twice")
    budget = budget_for_check(job)
    if budget.needed > budget.allowed:
        why = f"it needs about {budget.needed >> 20:,} MB more, and may take {budget.allowed >> 20:,} MB"
        return dataclasses.replace(compiled, check=f"skipped: {why}")
    check = _Check(compiled, job, compile_job, on_mismatch, may_widen=budget.needed_in_float64 <= budget.allowed)
    progress.note("checking against eager's kernels")
    if not facts.is_custom:  # The effects of custom operators must happen in the real call.
        with contextlib.suppress(TrialRunFailed):
            return check.verdict(job.inputs)[0]
    return CompiledGraph(check.run, compiled.generated, check="left to the first call that succeeds")


class _Check:
    """Compares one compiled graph with the uncompiled one, and settles which of them runs from then on."""

    def __init__(
        self,
        compiled: CompiledGraph,
        job: Job,
        compile_job: Callable[[Job], CompiledGraph],
        on_mismatch: OnMismatch,
        may_widen: bool,
    ) -> None:
        self._compiled, self._job = compiled, dataclasses.replace(job, inputs=())
        self._compile_job, self._on_mismatch, self._may_widen = compile_job, on_mismatch, may_widen
        self._settled: Run | None = None

    def run(self, *inputs: Any) -> Sequence[Any]:
        if self._settled is not None:
            return self._settled(*inputs)
        graph, first_call = self.verdict(inputs)
        self._settled = graph.run
        with first_call:
            return graph.run(*inputs)

    def verdict(self, inputs: Sequence[Any]) -> tuple[CompiledGraph, Any]:
        """The graph to run, and the context for its first call. Raises TrialRunFailed if the call would fail."""
        job = dataclasses.replace(self._job, inputs=inputs)
        comparison = Comparison(job)
        found = self._difference(comparison)
        # Another thread may have changed an input, or drawn from the generator, between the two runs.
        if found and threading.active_count() > 1:
            found = self._difference(Comparison(job, custom_calls=comparison.custom_calls))
        if found is None:
            return dataclasses.replace(self._compiled, check="passed"), comparison.replay()
        self._on_mismatch(found.text, self._culprit(job, found).meta.get("stack") or ())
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
