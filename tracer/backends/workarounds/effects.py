"""Workarounds that stop the compilers dropping, merging or reordering operators that fail, draw or have effects."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch._inductor import ir
from torch.fx import Graph, GraphModule, Node

from tracer.backends.aot.aten_graphs import facts_of_aten_node, is_backward
from tracer.backends.workarounds.table import Options, Patch, workaround

Original = Callable[..., Any]
_ASSERTION = torch.ops.aten._assert_async.msg


def _has_effect(node: Node) -> bool:
    facts = facts_of_aten_node(node)
    return facts.may_fail or facts.is_custom or facts.draws


@workaround(Options(), issue=192635)
def eager_random_numbers(module: GraphModule) -> dict[str, Any]:
    """Inductor has a stream of random numbers of its own."""
    return {"fallback_random": True}


@workaround(Patch("torch.fx.node:Node.is_impure"), for_aot_eager=True)
def keep_operators_whose_result_is_unused(is_impure: Original, node: Node, *args: Any, **kwargs: Any) -> bool:
    """An unused operator may be there for its error alone, as `cholesky` is in a test for positive definiteness."""
    is_needed = not is_backward(node) and _has_effect(node)
    return is_impure(node, *args, **kwargs) or is_needed or facts_of_aten_node(node).exchanges


@workaround(Patch("torch._functorch.partitioners:fx_graph_cse"), before="2.14", for_aot_eager=True)
def keep_equal_calls_apart(merge: Original, graph: Graph, *args: Any, **kwargs: Any) -> Any:
    """Two collectives on equal operands become one, which the other ranks don't expect. So do two custom calls."""
    facts = map(facts_of_aten_node, graph.nodes)
    return (
        graph
        if any(each.exchanges or each.is_custom or each.draws for each in facts)
        else merge(graph, *args, **kwargs)
    )


@workaround(Patch("torch._inductor.fx_passes.post_grad:reorder_for_locality"))
def keep_the_order_of_nodes(reorder: Original, graph: Graph) -> None:
    """Inductor moves each operator down to its first user, past others whose effects should come later."""
    if not any(node.users and _has_effect(node) for node in graph.nodes):
        reorder(graph)


@workaround(Patch("torch._inductor.graph:GraphLowering.run_node"), issue=181136)
def keep_the_order_of_kernels(lower: Original, graph: Any, node: Node) -> Any:
    """The scheduler drops kernels whose result is unused, and orders the rest by their operands alone.

    Here each effect waits for the one before it. So does each write to an input, or it would outlast a failure.
    """
    first = len(graph.operations)
    result = lower(graph, node)
    for operation in graph.operations[first:]:
        is_kernel = isinstance(operation, ir.ExternKernel) and not isinstance(operation, ir.MultiOutput)
        is_check = isinstance(operation, ir.AssertScalar) or (
            node.target is _ASSERTION and operation is graph.operations[-1]
        )
        is_effect = is_check or (is_kernel and _has_effect(node))
        written = (name for output in operation.get_outputs() for name in output.get_mutation_names())
        previous = vars(graph).get("tracer_last_effect")
        if previous and (is_effect or any(name in graph.graph_inputs for name in written)):
            graph.additional_buffer_deps[operation.get_operation_name()].add(previous)
        if is_effect:
            graph.tracer_last_effect = operation.get_name()
            if is_kernel:
                object.__setattr__(operation, "has_side_effects", lambda: True)
    return result
