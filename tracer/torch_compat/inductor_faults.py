"""Turns off some of Inductor's optimisations where they fail or give wrong code, and no graph pass can prevent it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch._inductor import ir, lowering
from torch._inductor.dependencies import MemoryDep
from torch._inductor.fx_passes import post_grad
from torch._inductor.scheduler import ForeachKernelSchedulerNode, Scheduler
from torch._inductor.virtualized import V
from torch.fx import Node

from tracer.torch_compat.aten_graphs import base_of, is_written

_UNTILED = {"triton.max_tiles": 1, "triton.coalesce_tiling_analysis": False}
OPTIONS_FOR_EMPTY_TENSORS: dict[str, Any] = _UNTILED if torch.__version__ < "2.13" else {}
"""For a graph whose sizes depend on data. Before 2.13, launching a tiled kernel on no rows divides by zero."""


@contextlib.contextmanager
def avoided() -> Iterator[None]:
    with (
        _writes_in_order(),
        _reads_before_second_writes(),
        _pieces_kept_apart(),
        _inputs_left_on_cpu(),
        _foreach_loops_in_order(),
        _independent_foreach_items(),
    ):
        yield


def _writes_in_order() -> Any:
    """Mends two faults in how Inductor overwrites a buffer.

    It points a temporary at new memory, which earlier operators then use too: `x.index_add_(...); x[mask] = 0`.
    And it works out a view of new values while it overwrites the old ones: `x.t().copy_(x.roll(1, 1))`.
    """
    mutate_to = lowering.mutate_to

    def mutate_in_order(changed: Any, value: Any, unsafe_alias: bool = False) -> Any:
        box = changed.data if isinstance(changed, ir.TensorBox) else changed
        stored = box.unwrap_view() if isinstance(box, ir.BaseView) else box
        if isinstance(stored, ir.StorageBox) and isinstance(stored.data, ir.Buffer):
            is_view = isinstance(value, ir.TensorBox) and isinstance(value.data, ir.BaseView)
            if is_view and stored.get_name() in value.get_read_names():
                value.realize()
            if box is stored:
                ir.MutationLayoutSHOULDREMOVE.realize_into(value, box, unsafe_alias=unsafe_alias)
                return changed
        return mutate_to(changed, value, unsafe_alias)

    return mock.patch.object(lowering, "mutate_to", mutate_in_order)


def _reads_before_second_writes() -> Any:
    """A write may join the loop of a reader only if that reads each element just where it is written.

    Inductor looks for the reads under the buffer's first name, but each write gives it a new one.
    """
    is_fusable = Scheduler.fusable_weak_dep

    def is_fusable_under_any_name(scheduler: Any, dependency: Any, reader: Any, writer: Any) -> bool:
        if not is_fusable(scheduler, dependency, reader, writer):
            return False
        first_names, written = scheduler.mutation_real_name, dependency.mutating_buf
        write = next(each for each in writer.read_writes.writes if each.name == written)
        reads = (each for each in reader.read_writes.reads if first_names.get(each.name) == first_names[written])
        return all(
            isinstance(each, MemoryDep) and (each.index, each.size) == (write.index, write.size) for each in reads
        )

    return mock.patch.object(Scheduler, "fusable_weak_dep", is_fusable_under_any_name)


def _pieces_kept_apart() -> Any:
    """Inductor computes the pieces of a `cat` straight into its result, which a write or a caller would notice."""
    realize_into = ir.ConcatKernel.realize_into

    @functools.cache
    def may_show(node: Node) -> bool:
        results = set(map(base_of, V.graph.user_visible_output_strides))
        pieces = set(map(base_of, node.all_input_nodes))
        return not results.isdisjoint(pieces) or any(map(is_written, {node, *pieces}))

    def copy_into(piece: Any, target: Any) -> Any:
        if isinstance(piece, ir.TensorBox) and may_show(V.graph.current_node):
            piece = lowering.clone(piece)
        return realize_into(piece, target)

    return mock.patch.object(ir.ConcatKernel, "realize_into", copy_into)


def _inputs_left_on_cpu() -> Any:
    """For a CUDA graph, Inductor moves the work on CPU numbers to the GPU.

    It then hands a kernel the address of our packed floats on the CPU, and waits to copy each step counter back.
    """
    mover = post_grad.ConstructorMoverPass
    return mock.patch.object(post_grad, "ConstructorMoverPass", lambda target, **allowances: mover(target))


def _foreach_loops_in_order() -> Any:
    """Inductor fails on an assertion when it tries to reorder the loops of a foreach kernel that has fused items."""
    return mock.patch.object(ForeachKernelSchedulerNode, "reorder_loops_by_dep_pair", lambda *nodes: False)


def _independent_foreach_items() -> Any:
    """The items of a foreach kernel run side by side.

    Inductor fuses a producer into one item that reads its result, even if other items read that result too, as all do
    in `_foreach_sub_(steps, [found_inf] * n)`.
    """
    can_fuse = ForeachKernelSchedulerNode.can_fuse

    def can_fuse_safely(producer: Any, consumer: Any) -> bool:
        return can_fuse(producer, consumer) and not (consumer.is_foreach() and _would_race(producer, consumer))

    return mock.patch.object(ForeachKernelSchedulerNode, "can_fuse", staticmethod(can_fuse_safely))


def _would_race(producer: Any, consumer: Any) -> bool:
    """Whether an item of `consumer` would read what another item writes."""
    if producer.is_foreach():  # Their items are joined in pairs.
        pairs = zip(producer.snodes, consumer.snodes, strict=True)
        writers = {name: item for earlier, item in pairs for name in earlier.get_buffer_names()}
    else:
        writers = dict.fromkeys(producer.get_buffer_names(), consumer.get_consumer_subnode_for(producer))
    return any(writers.get(read.name, item) is not item for item in consumer.snodes for read in item.read_writes.reads)
