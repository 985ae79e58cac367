"""Runs a graph on fake tensors, to learn from autograd which results each node's gradient comes from."""

from __future__ import annotations

import bisect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch._guards import active_fake_mode
from torch.fx import Interpreter, Node
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tracer.backends.job import Job
from tracer.ir.aliasing import storage_id
from tracer.ir.fake_tensors import fake_of, faked, meta_of
from tracer.ir.graph import backward_passes, is_tensor, placeholders, value_of
from tracer.ir.operator_facts import written_by
from tracer.support.backward_nodes import grad_fn_of, next_node_number
from tracer.torch_compat.modes import autocast_cache_off, modes_restored

Step = Any
"""A node of the fake tensors' autograd graph. It is called a step to tell it from an FX node."""
Edge = tuple[Step, int]
"""One output of a step."""


@dataclass(frozen=True)
class GradientFlow:
    """How gradients and writes flow through a graph, for deciding where to split it. Positions count all nodes."""

    fakes: dict[Node, Any]
    sources: dict[Node, set[frozenset[Edge]]]
    """For each edge that a node makes: the results whose gradients reach it, other than through another result."""
    gains_history: dict[Node, int]
    """For a tensor that needed no gradient at first: the position of the write that has changed that."""
    unreached: set[Node]
    """The tensors with a history that no gradient from outside can come to."""
    writes: dict[int, list[int]]
    """For each memory, the positions at which it is written to."""
    backward_spans: list[range]
    """For each backward pass inside the graph, the positions from the first node that it differentiates to itself."""
    is_used_up: bool
    """Whether the only gradients are those of a backward pass inside the graph, whose roots then count as results."""

    def is_written(self, memory: int, positions: range) -> bool:
        writes = self.writes.get(memory, [])
        return bisect.bisect_left(writes, positions.start) < bisect.bisect_left(writes, positions.stop)


def find_gradient_flow(job: Job, is_used_up: bool = False) -> GradientFlow:
    with modes_restored(), autocast_cache_off(), faked(job.inputs) as fakes:
        run = _FakeRun(job, is_used_up)
        with run.writes:
            results = run.run(*fakes)
        if is_used_up:
            results = [run.env[root] for root in backward_passes(job.module.graph)[0].args[0]]  # type: ignore[union-attr,index]
        else:
            results = [*results, *(fakes[position] for position in job.written)]
        reached_from = _reached_from(results, run)
        sources: dict[Node, set[frozenset[Edge]]] = {}
        for step, by_output in reached_from.items():
            if (position := run.position_of(step)) is not None:
                sources.setdefault(run.nodes[position], set()).update(by_output.values())
        inputs = set(placeholders(job.module.graph))
        unreached = {
            node
            for node, fake in run.env.items()
            if node not in inputs and grad_fn_of(fake) is not None
            if not reached_from.keys() & {run.first_steps.get(node), fake.grad_fn}
        }
    writes = run.writes.positions
    return GradientFlow(run.env, sources, run.gains_history, unreached, writes, run.backward_spans, is_used_up)


class _WriteLog(TorchDispatchMode):
    """Records, for each storage, the positions of the nodes that write to it."""

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self.now = 0
        self.positions: dict[int, list[int]] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(func, torch._ops.OpOverload):
            for tensor in written_by(func, args, kwargs or {}):
                self.positions.setdefault(storage_id(tensor), []).append(self.now)
        return func(*args, **kwargs or {})


class _FakeRun(Interpreter):
    """Interprets the graph on fake tensors, and tracks which FX node makes each autograd step."""

    def __init__(self, job: Job, is_used_up: bool) -> None:
        super().__init__(job.module, garbage_collect_values=False)
        self._is_used_up, self._mode = is_used_up, active_fake_mode()
        self.extra_traceback = False
        self.nodes = list(job.module.graph.nodes)
        self.writes = _WriteLog()
        self.first_steps: dict[Node, Step] = {}
        self.gains_history: dict[Node, int] = {}
        self.backward_spans: list[range] = []
        self._first_numbers: list[int] = []
        self._without_history: dict[int, list[Node]] = {}

    def run_node(self, node: Node) -> Any:
        position = self.writes.now = len(self._first_numbers)
        self._first_numbers.append(next_node_number())
        if node.target is torch.autograd.grad:
            made = map(self.position_of, self.behind(_steps_of([self.env[each] for each in node.all_input_nodes])))
            self.backward_spans.append(
                range(min((at for at in made if at is not None), default=position), position + 1)
            )
        if node.target is torch.set_autocast_cache_enabled:
            return None
        if node.op != "placeholder" and isinstance(value_of(node), torch.SymFloat):
            return 1.0
        result = self._as_recorded(node)
        if result is None:
            result = super().run_node(node)
        for operand in (self.env[each] for each in node.all_input_nodes):
            if isinstance(operand, Tensor) and self.writes.positions.get(storage_id(operand), [-1])[-1] == position:
                for earlier in self._without_history.get(storage_id(operand), ()):
                    if self.env[earlier].requires_grad:
                        self.gains_history.setdefault(earlier, position)
        if isinstance(result, Tensor) and result.requires_grad:
            self.first_steps[node] = grad_fn_of(result)
        elif isinstance(result, Tensor):
            self._without_history.setdefault(storage_id(result), []).append(node)
        return result

    def _as_recorded(self, node: Node) -> Any:
        """The node's result, if autograd has no part in it and the recording says enough. That is ten times quicker."""
        value, mode = value_of(node), self._mode
        assert mode is not None
        if self._is_used_up and node.target is torch.autograd.grad:
            return [meta and fake_of(meta, mode) for meta in value]
        if not is_tensor(node) or not value.is_static or node.meta.get("writes_with_grad"):
            return None
        if "only_allocates" in node.meta and not value.requires_grad:
            return fake_of(value, mode)
        if "is_alias" in node.meta and node.meta.get("written") == (0,) and "resizes" not in node.meta:
            written = self.env[node.all_input_nodes[0]]
            if meta_of(written) == value and value.is_leaf:
                self.writes.positions.setdefault(storage_id(written), []).append(self.writes.now)
                return written
        return None

    def position_of(self, step: Step) -> int | None:
        """The position of the node that has made the step, or None if the step belongs to an input."""
        position = bisect.bisect_right(self._first_numbers, step._sequence_nr()) - 1
        is_input = position < 0 or self.nodes[position].op == "placeholder" or hasattr(step, "variable")
        return None if is_input else position

    def behind(self, ends: Iterable[Step]) -> set[Step]:
        found: set[Step] = set()
        pending = list(ends)
        while pending:
            step = pending.pop()
            if step is not None and step not in found and self.position_of(step) is not None:
                found.add(step)
                pending += [earlier for earlier, _ in step.next_functions]
        return found


def _steps_of(values: Any) -> set[Step]:
    return set(map(grad_fn_of, tree_leaves(values))) - {None}


def _reached_from(results: Any, run: _FakeRun) -> dict[Step, dict[int, frozenset[Edge]]]:
    """For each step and each of its outputs by number: the results whose gradients reach it."""
    ends = {(step, each.output_nr) for each in tree_leaves(results) if (step := grad_fn_of(each)) is not None}
    found: dict[Step, dict[int, frozenset[Edge]]] = {step: {} for step in run.behind(step for step, _ in ends)}
    for step, number in (end for end in ends if end[0] in found):
        found[step][number] = frozenset([(step, number)])
    for step in sorted(found, key=lambda step: step._sequence_nr(), reverse=True):
        mine = frozenset().union(*found[step].values())
        for earlier, number in step.next_functions:
            if earlier in found and (earlier, number) not in ends:
                found[earlier][number] = found[earlier].get(number, frozenset()) | mine
    return found
