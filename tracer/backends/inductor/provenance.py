"""Has Inductor say, in a comment ahead of each kernel's call, which of a job's nodes that kernel computes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from torch._inductor.virtualized import V
from torch.fx import Graph, Node

from tracer.backends.aot.aten_graphs import is_view
from tracer.backends.passes.editing import operation
from tracer.backends.patching import patched
from tracer.events import KERNEL_COMMENT

_NUMBER = "tracer_node"


def number_nodes(graph: Graph) -> None:
    """Torch hands `meta["custom"]` on to the ATen nodes that a node becomes, and to those of its backward."""
    for number, node in enumerate(graph.nodes):
        if node.op not in ("placeholder", "output"):
            node.meta["custom"] = {**node.meta.get("custom", {}), _NUMBER: number}


def numbering_of(graph: Graph) -> list[str]:
    """What the keys of torch's caches must cover, since two graphs may differ here and have the same ATen graph."""
    return [operation(node)[0] if node.op.startswith("call") else "" for node in graph.nodes]


@contextlib.contextmanager
def kernels_commented() -> Iterator[None]:
    with (
        patched("torch._inductor.codegen.cpp:CppScheduling.codegen_comment", _comment_on_generated),
        patched("torch._inductor.codegen.triton:TritonScheduling.codegen_comment", _comment_on_generated),
        patched("torch._inductor.ir:ExternKernel.codegen_comment", _comment_on_external),
    ):
        yield


def _comment_on_generated(original: Callable[..., None], backend: Any, schedule: Any, kernel_name: Any = None) -> None:
    original(backend, schedule, kernel_name)
    fused = [each for step in schedule if hasattr(step, "get_nodes") for each in step.get_nodes()]
    origins = [origin for each in fused if each.node for origin in each.node.origins]
    # A view costs nothing, and one of a product's result would lead from that product's line to this kernel.
    _comment(V.graph.wrapper_code, kernel_name, [origin for origin in origins if not is_view(origin)] or origins)


def _comment_on_external(original: Callable[..., None], kernel: Any, wrapper: Any, kernel_name: Any = None) -> None:
    original(kernel, wrapper, kernel_name)
    numbered = [origin for origin in kernel.origins if _number_of(origin) is not None]
    # Its own node is the last of its origins. The others have made its inputs.
    _comment(wrapper, kernel_name or kernel.try_get_kernel_name(), sorted(numbered)[-1:])


def _number_of(origin: Node) -> int | None:
    number: int | None = origin.meta.get("custom", {}).get(_NUMBER)
    return number


def _comment(wrapper: Any, name: str | None, origins: list[Node]) -> None:
    if name and not V.graph.cpp_wrapper:
        numbers = sorted({number for number in map(_number_of, origins) if number is not None})
        wrapper.writeline(KERNEL_COMMENT.format(name=name, numbers=numbers))
