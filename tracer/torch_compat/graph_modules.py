"""Makes FX modules that generate their code only once they are called, and print nothing when they fail."""

from __future__ import annotations

from typing import Any

from torch.fx import Graph, GraphModule
from torch.fx._lazy_graph_module import _LazyGraphModule

from tracer.torch_compat.retention import forget_source_with


def quiet_module(root: Any, graph: Graph) -> GraphModule:
    """FX's own wrapper prints a graph's error, which the user's code may be about to handle."""
    module = _LazyGraphModule(root, graph)
    type(module)._wrapped_call = _call_forward  # type: ignore[attr-defined]
    type(module)._real_recompile = _generate_code  # type: ignore[assignment,method-assign]
    return module


def _call_forward(module: GraphModule, _: GraphModule, *inputs: Any) -> Any:
    return module.forward(*inputs)


def _generate_code(module: _LazyGraphModule) -> Any:
    code = _LazyGraphModule._real_recompile(module)
    forget_source_with(type(module).forward)
    return code
