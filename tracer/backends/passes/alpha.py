"""Works around fusions that drop the factor of `add(x, y, alpha=c)`.

Inductor's patterns ignore keywords that they don't name, so `x.add(a @ b, alpha=c)` turns into `addmm(x, a, b)`.
`lerp`, `addcmul` and others are decomposed to such additions, so this runs on the ATen graph.
"""

from __future__ import annotations

import torch
from torch.fx import Graph, Node

aten = torch.ops.aten


def multiply_by_alpha(graph: Graph) -> None:
    for target in (aten.add.Tensor, aten.sub.Tensor):
        for node in graph.find_nodes(op="call_function", target=target):
            alpha, other, result = node.kwargs.get("alpha", 1), node.args[1], node.meta.get("val")
            if not isinstance(result, torch.Tensor) or result.dtype == torch.bool or alpha == 1:
                continue
            if not isinstance(other, Node) or not isinstance(value := other.meta.get("val"), torch.Tensor):
                continue
            with graph.inserting_before(node), value.fake_mode:  # type: ignore[attr-defined]
                if value.dtype != result.dtype:
                    if value.dim() == 0:
                        continue  # Converting it could round it, and it is no operand that a fusion takes.
                    other = graph.call_function(torch.ops.prims.convert_element_type.default, (other, result.dtype))
                    other.meta["val"] = value = value.to(result.dtype)
                if isinstance(alpha, int) and result.is_floating_point():
                    alpha = float(alpha)  # A product with the int 0 would be folded away.
                scaled = graph.call_function(aten.mul.Tensor, (other, alpha))
                scaled.meta["val"] = torch.empty_like(value)
            node.args, node.kwargs = (node.args[0], scaled), {}
