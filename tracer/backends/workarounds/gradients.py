"""Workarounds for faults in what a compiled forward saves for its backward, and in what the backward recomputes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decompositions
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.utils._pytree import tree_leaves

from tracer.backends.aot.aten_graphs import base_of, inputs_written_by_forward, is_backward, is_view, name_of
from tracer.backends.workarounds.table import Partition, Patch, Stage, workaround
from tracer.ir.recomputation import forbid_recomputation

aten = torch.ops.aten
_SAVED = "tracer_saved_by_eager"
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_SELECTIONS = (
    *("amax", "amin", "max", "min", "aminmax", "median", "nanmedian", "kthvalue", "mode", "topk", "sort", "cummax"),
    *("cummin", "scatter_reduce", "index_reduce", "max_pool2d_with_indices", "_low_memory_max_pool_with_offsets"),
)
_KEEP_VALUES = ("getitem", "clone", "convert_element_type", "abs", "gather", "index", "pow")


@workaround(Patch("torch._decomp.decompositions:select_one_layer_lstm_function"), issue=185163, for_aot_eager=True)
def trainable_lstm(choose: Callable[..., Any], input: torch.Tensor, state: Any, weights: Any) -> Any:
    """oneDNN's LSTM keeps nothing for a backward pass unless grad mode is on, which it never is in compiled code.

    Torch avoids that kernel if the input needs a gradient, and overlooks the weights.
    """
    trains = torch.is_grad_enabled() and any(each.requires_grad for each in tree_leaves((state, weights)))
    return decompositions.one_layer_lstm if trains else choose(input, state, weights)


@workaround(Patch("torch._subclasses.fake_tensor:FakeTensorMode.dispatch"), before="2.13")
def attention_saves_doubles(dispatch: Callable[..., Any], mode: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
    """The fake kernel of the CPU's fused attention says that its log-sum-exp is float32, also where it is float64."""
    results = dispatch(mode, op, *args, **kwargs)
    if op is not aten._scaled_dot_product_flash_attention_for_cpu.default or results is NotImplemented:
        return results
    with mode:
        return (results[0], results[1].double()) if results[0].dtype is torch.float64 else results


@workaround(Stage.BEFORE_PARTITION, issue=186799)
def compare_extremes_with_stored_values(graph: Graph) -> None:
    """The backward of `amax` finds the winners by `==`. Were their values computed anew, the last bit could differ."""
    for node in graph.nodes:
        operands = [_origin(each) for each in node.all_input_nodes] if name_of(node) in _COMPARISONS else []
        for selection in (each for each in operands if name_of(each) in _SELECTIONS):
            for source in {*operands, *map(_origin, selection.all_input_nodes)}:
                value = source.meta.get("val")
                if source.op == "call_function" and isinstance(value, torch.Tensor) and value.is_floating_point():
                    source.meta["inductor_realize_to_strides"] = True
                    if not is_backward(source):
                        forbid_recomputation(source)


def _origin(node: Node) -> Node:
    """The node that has computed the values of `node`, looking through views and `_KEEP_VALUES`."""
    while (is_view(node) or name_of(node) in _KEEP_VALUES) and node.all_input_nodes:
        if name_of(node) == "pow" and node.args[1] != 1:
            break
        node = node.all_input_nodes[0]
    return node


@workaround(Stage.JOINT, for_aot_eager=True)
def note_what_eager_saves(graph: Graph) -> None:
    """Marks the inputs and results that eager autograd saves, for `save_copies_of_what_may_change`.

    Until a pass has run, those are the operands of the backward's nodes.
    """
    readers = (node for node in graph.nodes if is_backward(node) or "recompute" in node.meta)
    saved = {base_of(each) for node in readers if not name_of(node).startswith("sym_") for each in node.all_input_nodes}
    for node in graph.find_nodes(op="placeholder"):
        node.meta[_SAVED] = node in saved
    results = tree_leaves(graph.output_node().args)
    graph.output_node().meta[_SAVED] = [isinstance(each, Node) and base_of(each) in saved for each in results]


@workaround(Partition(), for_aot_eager=True)
def save_copies_of_what_may_change(partition: Callable[[], Any], joint: GraphModule, count: int) -> Any:
    """The partitioner may save an input or a result that eager mode doesn't, and that the program goes on to change.

    It also saves an input that the forward graph itself overwrites.
    """
    written = {node.name for node in inputs_written_by_forward(joint.graph)}
    inputs = joint.graph.find_nodes(op="placeholder")
    steady = {node.name for node in inputs if node.meta.get(_SAVED)} - written
    are_saved = joint.graph.output_node().meta.get(_SAVED, [False] * count)
    forward, backward = partition()
    output = forward.graph.output_node()
    outputs = list(output.args[0])
    results = [
        (base_of(each), is_saved)
        for each, is_saved in zip(outputs[:count], are_saved, strict=False)
        if isinstance(each, Node)
    ]
    changing = {base for base, _ in results} - {base for base, is_saved in results if is_saved}
    receivers = {node.name: node for node in backward.graph.find_nodes(op="placeholder")}
    for position, saved in enumerate(outputs[count:], count):
        if isinstance(saved.meta.get("val"), torch.Tensor):
            base = base_of(saved)
            is_exposed = base.name not in steady if base.op == "placeholder" else base in changing
            if is_exposed or base.target is aten.copy_.default:
                outputs[position] = _copy_of(saved)
                if receiver := receivers.get(saved.name):
                    receiver.meta = {**receiver.meta, "val": outputs[position].meta["val"]}
    output.args = (tuple(outputs),)
    forward.recompile()
    return forward, backward


def _copy_of(node: Node) -> Node:
    """Adds a copy of `node` that has memory of its own, and no more of it than `node` has distinct elements."""
    graph, value = node.graph, node.meta["val"]
    repeats = isinstance(value, torch.Tensor) and any(type(step) is int and step == 0 for step in value.stride())
    if is_view(node) and (repeats or not isinstance(value, torch.Tensor)):
        source = _copy_of(node.all_input_nodes[0])
        with graph.inserting_before(graph.output_node()):
            copy = graph.call_function(node.target, (source, *node.args[1:]), node.kwargs)  # type: ignore[arg-type]
    else:
        later = node.next
        while later.op == "placeholder":
            later = later.next
        with graph.inserting_before(later):
            copy = graph.call_function(aten.clone.default, (node,))
    args, kwargs = map_arg((copy.args, copy.kwargs), lambda each: each.meta["val"])
    with tree_leaves(value)[0].fake_mode:
        copy.meta["val"] = copy.target(*args, **kwargs)  # type: ignore[operator]
    return copy
