"""Workarounds for faults in how Inductor places buffers, and in which loops it fuses."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch._inductor import ir, lowering
from torch._inductor.dependencies import MemoryDep
from torch._inductor.virtualized import V
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._ordered_set import OrderedSet

from tracer.backends.aot.aten_graphs import base_of, is_written
from tracer.backends.workarounds.table import Options, Patch, workaround
from tracer.ir.graph import devices_of
from tracer.support.higher_order import FlexAttention

aten = torch.ops.aten
Original = Callable[..., Any]
_VIEWS_BY_KERNEL = (aten.view.dtype, aten.view_as_real.default, aten.view_as_complex.default)
_FOREACH = "torch._inductor.scheduler:ForeachKernelSchedulerNode"


@workaround(Patch("torch._inductor.lowering:mutate_to"), issue=198270)
def writes_in_order(mutate_to: Original, changed: Any, value: Any, unsafe_alias: bool = False) -> Any:
    """Fixes two faults in how Inductor overwrites a buffer.

    It points a temporary at new memory, which earlier operators then use too: `x.index_add_(...); x[mask] = 0`.
    And it works out a view of new values while it overwrites the old ones: `x.t().copy_(x.roll(1, 1))`.
    """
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


@workaround(Patch("torch._inductor.scheduler:Scheduler.fusable_weak_dep"), issue=198270)
def reads_before_second_writes(is_fusable: Original, scheduler: Any, dependency: Any, reader: Any, writer: Any) -> bool:
    """A write may join the loop of a reader only if that reads each element just where it is written.

    Inductor looks for the reads under the buffer's first name, but each write gives it a new one.
    """
    if not is_fusable(scheduler, dependency, reader, writer):
        return False
    first_names, written = scheduler.mutation_real_name, dependency.mutating_buf
    write = next(each for each in writer.read_writes.writes if each.name == written)
    reads = (each for each in reader.read_writes.reads if first_names.get(each.name) == first_names[written])
    return all(isinstance(each, MemoryDep) and (each.index, each.size) == (write.index, write.size) for each in reads)


@workaround(Patch("torch._inductor.scheduler:SchedulerNode.recompute_size_and_body"), before="2.14", issue=185509)
def reads_keep_waiting_for_writes(recompute: Original, node: Any, *args: Any, **kwargs: Any) -> None:
    """To fuse a loop, Inductor reshapes it and lists its reads anew. It forgets which writes they have to follow."""
    orderings = OrderedSet(each for each in node.read_writes.reads if not isinstance(each, MemoryDep))
    recompute(node, *args, **kwargs)
    node.set_read_writes(node.read_writes.with_read(orderings).rename(node.mutation_renames))


@workaround(Patch("torch._inductor.scheduler:Scheduler.can_fuse"), issue=191571)
def scatters_end_before_reads(
    can_fuse: Original, scheduler: Any, first: Any, second: Any, *args: Any, **kwargs: Any
) -> bool:
    """On a GPU, a reader may join the kernel of a scatter into a single row, and load that row too early."""
    scatters = (each for each in first.get_nodes() if isinstance(getattr(each.node, "data", None), ir.Scatter))
    written = {name for each in scatters for name in each.get_buffer_names()}
    if written and any(read.name in written for read in second.read_writes.reads):
        return False
    return can_fuse(scheduler, first, second, *args, **kwargs)


@workaround(Patch("torch._inductor.graph:GraphLowering.mark_buffer_mutated"), issue=198101)
def reads_through_other_dtypes_before_writes(mark: Original, graph: Any, name: str) -> None:
    """Ahead of a write, Inductor works out what still reads the buffer. It misses what reads a `view(dtype)` of it."""
    mark(graph, name)
    if any(graph.module.graph.find_nodes(op="call_function", target=view) for view in _VIEWS_BY_KERNEL):
        names = {name}
        for buffer in list(graph.buffers):
            if not names.isdisjoint(buffer.get_inputs_that_alias_output()):
                names.add(buffer.get_name())
                for reader in graph.name_to_users.get(buffer.get_name(), ()):
                    reader.realize()


@workaround(Patch("torch._inductor.ir:ConcatKernel.realize_into"))
def pieces_kept_apart(realize_into: Original, cls: Any, piece: Any, target: Any) -> Any:
    """Inductor computes the pieces of a `cat` straight into its result, which a write or a caller would notice.

    And if a scatter has made the piece, it reuses the result's memory while the piece is still needed.
    """
    node = V.graph.current_node
    if "tracer_may_show" not in node.meta:
        results, pieces = (
            set(map(base_of, V.graph.user_visible_output_strides)),
            set(map(base_of, node.all_input_nodes)),
        )
        node.meta["tracer_may_show"] = not results.isdisjoint(pieces) or any(map(is_written, {node, *pieces}))
    if isinstance(piece, ir.TensorBox) and (node.meta["tracer_may_show"] or _has_been_written(piece)):
        piece = lowering.clone(piece)
    return realize_into(cls, piece, target)


def _has_been_written(tensor: Any) -> bool:
    stored = tensor.data.data if isinstance(tensor.data, ir.StorageBox) else None
    return isinstance(stored, ir.Buffer) and stored.name in V.graph.mutated_buffers


@workaround(Patch("torch._inductor.graph:GraphLowering.run_node"))
def layouts_where_sizes_depend_on_data(lower: Original, graph: Any, node: Node) -> Any:
    """Inductor gives a result its strides only if it knows their values. Otherwise it follows an operand."""
    result, strides = lower(graph, node), graph.user_visible_output_strides.get(node)
    if not (isinstance(result, ir.TensorBox) and strides and free_unbacked_symbols(strides)):
        return result
    return _in_order_of(strides, result)


@workaround(Patch("torch._inductor.graph:GraphLowering.run_node"))
def results_keep_a_common_base(lower: Original, graph: Any, node: Node) -> Any:
    """Inductor lays a temporary out as it likes, and then copies each result that is a view of it into its strides."""
    if "tracer_result_bases" not in vars(graph):
        results = (each for each, strides in graph.user_visible_output_strides.items() if strides is not None)
        graph.tracer_result_bases = Counter(base_of(each) for each in results if isinstance(each, Node))
    result = lower(graph, node)
    if graph.tracer_result_bases[node] < 2 or node.op != "call_function" or not isinstance(result, ir.TensorBox):
        return result
    result.realize()
    return _in_order_of(node.meta["val"].stride(), result)


def _in_order_of(strides: Any, tensor: Any) -> Any:
    return ir.ExternKernel.require_stride_order(tensor, ir.get_stride_order(strides, V.graph.sizevars.shape_env))


@workaround(Options(), before="2.13")
def no_tiles_where_sizes_depend_on_data(module: GraphModule) -> dict[str, Any]:
    """On a GPU, launching a tiled kernel on no rows divides by zero."""
    symbols = (symbol for node in module.graph.nodes for symbol in node.meta.get("unbacked_bindings") or ())
    if any(symbol.is_integer for symbol in symbols) and any(each.type == "cuda" for each in devices_of(module.graph)):
        return {"triton.max_tiles": 1, "triton.coalesce_tiling_analysis": False}
    return {}


@workaround(Options())
def nothing_fused_into_flex_attention(module: GraphModule) -> dict[str, Any]:
    """Inductor fuses a pointwise user into the CPU's kernel for `flex_attention`, which then refuses it."""
    has_one = any(isinstance(each, FlexAttention) for each in module.modules())
    return (
        {"epilogue_fusion": False} if has_one and all(each.type == "cpu" for each in devices_of(module.graph)) else {}
    )


@workaround(Patch("torch._inductor.fx_passes.post_grad:ConstructorMoverPass"))
def inputs_left_on_cpu(mover: Original, target: str, **allowances: Any) -> Any:
    """For a CUDA graph, Inductor moves the work on CPU numbers to the GPU.

    It then hands a kernel the address of our packed floats on the CPU, and waits to copy each step counter back.
    """
    return mover(target)


@workaround(Patch(f"{_FOREACH}.reorder_loops_by_dep_pair"))
def foreach_loops_in_order(reorder: Original, *nodes: Any) -> bool:
    """Inductor fails on an assertion when it tries to reorder the loops of a foreach kernel that has fused items."""
    return False


@workaround(Patch(f"{_FOREACH}.can_fuse"))
def independent_foreach_items(can_fuse: Original, cls: Any, producer: Any, consumer: Any) -> bool:
    """The items of a foreach kernel run side by side.

    Inductor fuses a producer into one item that reads its result, even if other items read that result too, as all do
    in `_foreach_sub_(steps, [found_inf] * n)`.
    """
    return can_fuse(cls, producer, consumer) and not (consumer.is_foreach() and _would_race(producer, consumer))


def _would_race(producer: Any, consumer: Any) -> bool:
    """Whether an item of `consumer` would read what another item writes."""
    if producer.is_foreach():  # Their items are joined in pairs.
        pairs = zip(producer.snodes, consumer.snodes, strict=True)
        writers = {name: item for earlier, item in pairs for name in earlier.get_buffer_names()}
    else:
        writers = dict.fromkeys(producer.get_buffer_names(), consumer.get_consumer_subnode_for(producer))
    return any(writers.get(read.name, item) is not item for item in consumer.snodes for read in item.read_writes.reads)
