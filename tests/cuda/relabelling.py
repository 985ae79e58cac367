"""Turns a job that was traced on the CPU into the one that the same program gives on a GPU."""

import dataclasses

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Graph, GraphModule, map_arg
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_aggregate

from tracer.ir.fake_tensors import fake_of, meta_of
from tracer.ir.graph import copy_module, placeholders, tensors_in, value_of
from tracer.ir.tensor_meta import TensorMeta

GPU = torch.device("cuda", 0)


def on_gpu(job):
    """All inputs move but the step counters, which `torch.optim` keeps on the CPU. Results follow their operands."""
    module = copy_module(job.module)
    for node in module.graph.find_nodes(op="call_function", target=torch.autograd.grad)[-1:]:
        _spell_out_backward(node)
    for node in module.graph.nodes:
        node.args, node.kwargs = map_aggregate((node.args, node.kwargs), _moved_device)
        if node.op == "placeholder":
            moves = not node.name.rstrip("_0123456789").endswith("step")
        else:
            operands = [meta.device for source in node.all_input_nodes for meta in tensors_in(value_of(source))]
            moves = GPU in (*operands, node.kwargs.get("device"))
        if moves and "value" in node.meta:
            node.meta["value"] = _moved_value(node.meta["value"])
    return dataclasses.replace(job, module=module)


def _moved_device(argument):
    """A device object comes from `tensor.device`. A program that means the CPU writes "cpu"."""
    return GPU if isinstance(argument, torch.device) else argument


def _moved_value(value):
    if isinstance(value, TensorMeta):
        return value._replace(device=GPU)
    return type(value)(map(_moved_value, value)) if isinstance(value, (list, tuple)) else value


def _spell_out_backward(gradients):
    """Autograd's engine needs a real device. So the graph up to here becomes ATen operators, traced on the CPU."""
    graph = gradients.graph
    early = [node for node in graph.nodes if node.op != "placeholder" and node <= gradients]
    inputs = [node for node in placeholders(graph) if any(user <= gradients for user in node.users)]
    results = [node for node in early if any(user > gradients for user in node.users)]
    part, copies = Graph(), {}
    for node in (*inputs, *early):
        copies[node] = part.node_copy(node, copies.__getitem__)
    part.output([copies[node] for node in results])
    with FakeTensorMode() as mode:
        traced = make_fx(GraphModule({}, part))(*(fake_of(value_of(node), mode) for node in inputs)).graph
    for node in traced.nodes:
        fake = node.meta.get("val")
        node.meta = {"value": torch.utils._pytree.tree_map_only(torch.Tensor, meta_of, fake)}
    later = gradients.next
    with graph.inserting_before(later):
        copies = dict(zip(placeholders(traced), inputs, strict=True))
        made = graph.graph_copy(traced, copies)
    replacements = dict(zip(results, made, strict=True))
    for node in graph.nodes:
        if node >= later:
            node.args, node.kwargs = map_arg((node.args, node.kwargs), lambda old: replacements.get(old, old))
    for node in reversed(early):
        graph.erase_node(node)
    for node in placeholders(graph):  # Or AOTAutograd would look for a backward pass of its own.
        if isinstance(value_of(node), TensorMeta):
            node.meta["value"] = value_of(node)._replace(requires_grad=False)
