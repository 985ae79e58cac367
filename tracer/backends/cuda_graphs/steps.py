"""Gives the program copies of a CUDA graph's results, since each replay overwrites those of the last."""

from __future__ import annotations

import functools
import weakref
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch._inductor import cudagraph_trees

from tracer.backends.calling import Run
from tracer.backends.copies import copy_tensors
from tracer.ir.aliasing import storage_id
from tracer.support import backward_nodes
from tracer.torch_compat.cuda_graphs import prepare_thread_for_cuda_graphs

_awaiting_backward: weakref.WeakSet[Any] = weakref.WeakSet()
"""The compiled nodes whose saved tensors lie in a CUDA graph's memory. Torch keeps one flag for all of them."""


def in_steps(run: Run) -> Run:
    """Wraps `run` so that each call is a CUDA graph step, after which the memory of its results may be reused."""
    copier = _Copier()

    def step(*inputs: Any) -> Sequence[Any]:
        prepare_thread_for_cuda_graphs()
        if not _awaiting_backward:
            cudagraph_trees.mark_step_begin()
        first_number = backward_nodes.next_node_number()
        results = run(*inputs)
        # An input that was written to may be the only way to the node.
        for node in backward_nodes.compiled_nodes_behind((*results, *inputs), first_number):
            _awaiting_backward.add(node)
            node.register_hook(functools.partial(_after_backward, weakref.ref(node)))
        return copier.copy(results, inputs)

    return step


def _after_backward(node: weakref.ref[Any], gradients: Sequence[Any], seeds: Sequence[Any]) -> Any:
    """Copies the gradients, since one may become a `.grad`, which outlives the step."""
    if not backward_nodes.backward_retains_graph():
        _awaiting_backward.discard(node())
    return tuple(_Copier().copy(gradients, seeds))


class _Copier:
    """Copies the results that aren't views of inputs. Most go in one launch: training has one for each parameter."""

    def __init__(self) -> None:
        self._groups: tuple[list[int], list[int]] | None = None
        """The positions of the plain results and of the other tensors. They are the same in every call."""

    def copy(self, results: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
        self._groups = plain, others = self._groups or _group(results, inputs)
        copies = list(results)
        for position in plain:
            copies[position] = torch.empty_like(results[position])
        if plain:
            torch._foreach_copy_([copies[position] for position in plain], [results[position] for position in plain])
        for position, copy in zip(
            others, copy_tensors([results[each] for each in others], keep_history=True), strict=True
        ):
            copies[position] = copy
        return copies


def _group(results: Sequence[Any], inputs: Sequence[Any]) -> tuple[list[int], list[int]]:
    """The positions of the plain results (contiguous, unaliased, with no history) and of the others to copy."""
    given = {storage_id(value) for value in inputs if isinstance(value, torch.Tensor)}
    memories = {
        position: storage_id(value) for position, value in enumerate(results) if isinstance(value, torch.Tensor)
    }
    owners = Counter(memories.values())
    plain: list[int] = []
    others: list[int] = []
    for position, memory in memories.items():
        if memory not in given:
            result = results[position]
            is_plain = owners[memory] == 1 and not result.requires_grad and result.is_contiguous()
            (plain if is_plain else others).append(position)
    return plain, others
