"""Estimates whether a check fits its memory budget: it may raise the process's peak memory by a quarter."""

from __future__ import annotations

import contextlib
import mmap
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from tracer.backends.job import Job
from tracer.ir.graph import ends_with_history, placeholders, tensors_in, value_of

_SHARE = 1 / 4
_MIN_BUDGET = 32 << 20
"""The bytes that a check may always take. A process that has imported torch is more than four times as large."""


class MemoryBudget(NamedTuple):
    """The extra bytes that a check needs, and those that it may take."""

    needed: int
    """The bytes that a check takes beyond what the call itself would."""
    needed_in_float64: int
    allowed: int


def budget_for_check(job: Job) -> MemoryBudget:
    graph, tensors = job.module.graph, [each for each in job.inputs if isinstance(each, torch.Tensor)]
    pairs = zip(map(value_of, placeholders(graph)), job.inputs, strict=True)
    hints = {size.node._expr: value for size, value in pairs if isinstance(size, torch.SymInt)}
    sizes: dict[Node, int] = {}
    for node in graph.nodes:
        sizes[node] = _bytes_of(node, hints, sizes)
    sizes = {node: size for node, size in sizes.items() if node.op.startswith("call")}
    results = sum(sizes.get(node, 0) for node in graph.output_node().all_input_nodes)
    written = sum(job.inputs[position].untyped_storage().nbytes() for position in job.written)
    saved = sum(size for node, size in sizes.items() if ends_with_history(node))
    has_history = any(map(ends_with_history, graph.output_node().all_input_nodes))
    gradients = _total(each for each in tensors if each.requires_grad) if has_history else 0
    largest = max(sizes.values(), default=0)
    one_run = _peak(sizes) + saved + largest + written + gradients
    the_call = results + saved // 2 + gradients
    needed = one_run + results + written + gradients - the_call
    allowed = max(_MIN_BUDGET, int(_SHARE * (max(_in_use(tensors), _total(tensors)) + the_call)))
    widening = 8 // min((each.itemsize for each in tensors if each.is_floating_point()), default=4)
    return MemoryBudget(needed, needed + widening * (2 * one_run + _total(tensors)), allowed)


def _total(tensors: Iterable[torch.Tensor]) -> int:
    return sum(each.numel() * each.itemsize for each in tensors)


def _bytes_of(node: Node, hints: dict[Any, int], earlier: dict[Node, int]) -> int:
    """The bytes that `node` allocates. A size that depends on data is taken to be that of its largest operand."""
    total = 0
    for meta in () if node.meta.get("is_alias") else tensors_in([value_of(node), node.meta.get("scratch")]):
        count: Any = meta.dtype.itemsize
        for size in meta.shape:
            count = count * size
        count = count if type(count) is int else count.xreplace(hints)
        if not isinstance(count, int) and not count.is_number:
            count = max(map(earlier.__getitem__, node.all_input_nodes), default=0)
        total += int(count)
    return total


def _peak(sizes: dict[Node, int]) -> int:
    """The most bytes of results that are alive together when the nodes run in order."""
    owners: dict[Node, Node] = {}
    last_uses: dict[Node, Node] = {}
    for node in sizes:
        is_alias = node.meta.get("is_alias") and node.all_input_nodes
        owners[node] = owners.get(node.all_input_nodes[0], node) if is_alias else node
        last_uses.update({owners[each]: node for each in (node, *node.all_input_nodes) if each in owners})
    kept = {owners[node] for node in sizes if any(user.op == "output" for user in node.users)}
    freed: dict[Node, int] = {}
    for owner, user in last_uses.items():
        freed[user] = freed.get(user, 0) + (0 if owner in kept else sizes[owner])
    alive = peak = 0
    for node, size in sizes.items():
        peak = max(peak, alive + size)
        alive += size - freed.get(node, 0)
    return peak


def _in_use(tensors: list[torch.Tensor]) -> int:
    """The bytes in use on the device that the graph works on, or 0 if that isn't known."""
    if gpus := {each.device for each in tensors if each.is_cuda}:
        return min(map(torch.cuda.memory_allocated, gpus))
    with contextlib.suppress(OSError):
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE
    return 0
