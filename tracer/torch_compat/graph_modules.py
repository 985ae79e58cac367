"""Makes FX modules that generate their code only once they are called, and print nothing when they fail."""

from __future__ import annotations

import threading
from typing import Any

from torch.fx import Graph, GraphModule
from torch.fx._lazy_graph_module import _LazyGraphModule

from tracer.torch_compat.retention import forget_source_with


def quiet_module(root: Any, graph: Graph) -> GraphModule:
    """FX's own wrapper prints a graph's error, which the user's code may be about to handle."""
    module = _LazyGraphModule(root, graph)
    type(module)._wrapped_call = _call_forward  # type: ignore[attr-defined]
    type(module)._real_recompile = _generate_code  # type: ignore[assignment,method-assign]
    type(module)._generating = threading.RLock()  # type: ignore[attr-defined]
    return module


def _call_forward(module: GraphModule, _: GraphModule, *inputs: Any) -> Any:
    return module.forward(*inputs)


def _generate_code(module: _LazyGraphModule) -> Any:
    """FX keeps names on the nodes while it writes code, so two threads at once would mix them up."""
    with type(module)._generating:  # type: ignore[attr-defined]
        code = _LazyGraphModule._real_recompile(module)
        forget_source_with(type(module).forward)
    return code
