"""Lets a whole training step be cut at its repeats, though it has its backward pass inside the graph.

The parts of the forward become autograd nodes, and the real `autograd.grad` runs between them and the optimizer's.
"""

from __future__ import annotations

from typing import Any

from torch.fx import Graph, Node

from tracer.backends.job import Job
from tracer.backends.passes.editing import replace_later_uses
from tracer.ir.graph import backward_passes, ends_with_history, placeholders, requiring_grad, tensors_in, value_of
from tracer.support.autograd import in_strides


def can_cut_before_backward(job: Job) -> bool:
    """Whether the graph has no backward pass, or a single plain one that ends at its inputs and leaves no history."""
    graph = job.module.graph
    if not (passes := backward_passes(graph)):
        return True
    inputs, wanted = placeholders(graph), passes[0].args[1]
    return (
        len(passes) == 1
        and not passes[0].kwargs.get("create_graph")
        and passes[0].meta.get("gives_fresh_gradients", False)  # Compiled parts might not share memory as eager does.
        and all(node.op == "placeholder" for node in wanted)  # type: ignore[union-attr]
        and all(value_of(inputs[at]).is_leaf for at in requiring_grad(inputs))
        and all(meta.is_static and not _overlaps_itself(meta) for meta in tensors_in(value_of(passes[0])))
        and not any(map(ends_with_history, graph.output_node().all_input_nodes))
    )


def lay_out_gradients(graph: Graph) -> list[Node]:
    """Gives the gradients the strides and the memory of their own that they had when traced. Returns the nodes."""
    nodes = []
    for node in backward_passes(graph):
        with graph.inserting_after(node):
            laid_out = graph.call_function(in_strides, (node, [each and each.stride for each in value_of(node)]))
        laid_out.meta["value"] = value_of(node)
        replace_later_uses(node, laid_out)
        nodes += [node, laid_out]
    return nodes


def _overlaps_itself(meta: Any) -> bool:
    return any(step == 0 and size > 1 for size, step in zip(meta.shape, meta.stride, strict=True))
