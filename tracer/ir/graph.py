"""Makes, reads and copies the FX graphs of traces. `backends/job.py` says what their nodes carry."""

from __future__ import annotations

import copy
import linecache
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, graph_module
from torch.fx._lazy_graph_module import _LazyGraphModule

from tracer.ir.operator_facts import Facts, facts_of_node
from tracer.ir.tensor_meta import TensorMeta


def copy_module(module: GraphModule) -> GraphModule:
    """Copies a module with its nodes and subgraphs. The values in the nodes' `meta` are shared."""
    graph = Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    copied = make_graph_module(module, graph)
    for name, child in copied.named_children():
        if isinstance(child, HigherOrder):
            child = copy.copy(child)
            child._modules = {"subgraphs": torch.nn.ModuleList(map(copy_module, child.subgraphs))}  # type: ignore[arg-type]
            setattr(copied, name, child)
    return copied


def with_subgraphs(module: GraphModule) -> list[GraphModule]:
    return [each for each in module.modules() if isinstance(each, GraphModule)]


def all_nodes(module: GraphModule) -> Iterator[Node]:
    """The nodes of the module and of its subgraphs."""
    return (node for each in with_subgraphs(module) for node in each.graph.nodes)


def placeholders(graph: Graph) -> list[Node]:
    return list(graph.find_nodes(op="placeholder"))


def value_of(argument: Any) -> Any:
    """The `meta["value"]` of a node. Any other argument is returned as it is."""
    return argument.meta.get("value") if isinstance(argument, Node) else argument


def is_operator(node: Node) -> bool:
    """Whether reports count the node. Others unpack a result, set a mode or work out a size."""
    return "is_operator" in node.meta


def is_tensor(argument: Any) -> bool:
    return isinstance(value_of(argument), TensorMeta)


def requiring_grad(nodes: Sequence[Any]) -> tuple[int, ...]:
    return tuple(index for index, node in enumerate(nodes) if is_tensor(node) and value_of(node).requires_grad)


def ends_with_history(node: Any) -> bool:
    """Whether a result of the node has a `grad_fn` when the graph ends. A later write may have given it one."""
    return any(not meta.is_leaf or "gains_history" in node.meta for meta in tensors_in(value_of(node)))


def tensors_in(value: Any) -> Iterator[TensorMeta]:
    if isinstance(value, TensorMeta):
        yield value
    elif isinstance(value, (tuple, list)):
        for item in value:
            yield from tensors_in(item)


def devices_of(graph: Graph) -> set[torch.device]:
    return {meta.device for node in graph.nodes for meta in tensors_in(value_of(node))}


def rng_devices(module: GraphModule) -> tuple[torch.device, ...]:
    devices = devices_of(module.graph) if facts_of_module(module).draws else ()
    return tuple(device for device in devices if device.type != "meta")


def dtypes_of(module: GraphModule) -> set[torch.dtype]:
    return {meta.dtype for node in all_nodes(module) for meta in tensors_in(value_of(node))}


def forget_source_with(function: Callable[..., Any]) -> Callable[..., Any]:
    """Drops the source of a function that FX has generated from FX's cache and `linecache`, once the function dies."""
    for sources in (graph_module._loader.eval_cache, linecache.cache):
        weakref.finalize(function, sources.pop, function.__code__.co_filename, None).atexit = False
    return function


def make_graph_module(root: Any, graph: Graph) -> GraphModule:
    """Makes a GraphModule that doesn't print errors, as FX's own does. The user's code may be about to handle them."""
    module = _LazyGraphModule(root, graph)
    type(module)._wrapped_call = _call_forward  # type: ignore[attr-defined]
    type(module)._real_recompile = _generate_code  # type: ignore[assignment,method-assign]
    type(module)._generating = threading.RLock()  # type: ignore[attr-defined]
    return module


def _call_forward(module: GraphModule, _: GraphModule, *inputs: Any) -> Any:
    return module.forward(*inputs)


def _generate_code(module: _LazyGraphModule) -> Any:
    """Generates code under a lock. FX keeps names on the nodes meanwhile, so two threads would mix them up."""
    with type(module)._generating:  # type: ignore[attr-defined]
        code = _LazyGraphModule._real_recompile(module)
        forget_source_with(type(module).forward)
    return code


class HigherOrder(torch.nn.Module):
    """The base of higher-order operators: submodules that run subgraphs. See `support/higher_order.py`."""

    def __init__(self, *subgraphs: GraphModule) -> None:
        super().__init__()
        self.subgraphs = torch.nn.ModuleList(subgraphs)

    def __call__(self, *args: Any) -> Any:
        """Bypasses the hooks that a program may have put on all modules."""
        return self.forward(*args)

    def function(self, index: int = 0, captured: Sequence[Any] = ()) -> Callable[..., Any]:
        forward = self.subgraphs[index].forward
        return lambda *parameters: forward(*parameters, *captured)


def facts_of_module(module: GraphModule) -> Facts:
    """The combined operator facts of all nodes, in subgraphs too."""
    return Facts.of_all(map(facts_of_node, all_nodes(module)))


def backward_passes(graph: Graph) -> list[Node]:
    return graph.find_nodes(op="call_function", target=torch.autograd.grad)
