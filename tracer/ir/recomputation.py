"""The tags by which AOTAutograd learns what to compute again in a backward pass."""

from __future__ import annotations

from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from tracer.ir.graph import backward_passes
from tracer.ir.operator_facts import facts_of_node


def tag_for_recomputation(nodes: list[fx.Node], region: int) -> None:
    """Tags the nodes of a checkpointed region. Later regions must have higher numbers.

    Random operators are left out, since not all of torch's passes can draw their numbers again.
    """
    for node in nodes:
        if not facts_of_node(node).draws:
            node.meta.update(recompute=CheckpointPolicy.PREFER_RECOMPUTE, ac_graph_id=region)


def renumber_regions(graph: fx.Graph) -> None:
    """Numbers the checkpointed regions from 1 in their order, so that equal parts of a graph have equal tags."""
    tagged = [node for node in graph.nodes if "ac_graph_id" in node.meta]
    numbers = {old: new for new, old in enumerate(sorted({node.meta["ac_graph_id"] for node in tagged}), 1)}
    for node in tagged:
        node.meta["ac_graph_id"] = numbers[node.meta["ac_graph_id"]]


def forbid_recomputation(node: fx.Node) -> None:
    node.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def tag_backward_pass(graph: fx.Graph) -> None:
    """Tags a backward pass inside the graph, so that torch recomputes for it too. That works only for a single pass."""
    passes = backward_passes(graph)
    if len(passes) == 1:
        passes[0].meta["autograd_backward"] = True
