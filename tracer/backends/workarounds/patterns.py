"""Workarounds for pattern rewrites that Inductor applies even where they change the result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch._inductor.pattern_matcher import FailedMatch
from torch.fx import Graph, GraphModule, Node

from tracer.backends.aot.aten_graphs import is_backward
from tracer.backends.workarounds.table import Options, Patch, Stage, workaround

aten = torch.ops.aten
_CONVERT = torch.ops.prims.convert_element_type.default
_MATCH = Patch(
    "torch._inductor.pattern_matcher:PatternExpr.match torch._inductor.pattern_matcher:MultiOutputPattern.match"
)
_INPUTS = ("query", "key", "value")
_BETWEEN_PRODUCTS = (
    aten.view,
    aten.expand,
    aten.clone,
    aten.permute,
    aten.bmm,
    aten.amax,
    aten.sub,
    aten.exp,
    aten.sum,
)


@workaround(Options(), issue=189799)
def no_folding_of_constants(module: GraphModule) -> dict[str, Any]:
    """Inductor takes `x * 0` for zeros, which loses NaN, and `x + zeros` for `x` itself, with its memory and its -0.0.

    Its kernels have the constants in them all the same.
    """
    return {"joint_graph_constant_folding": False}


@workaround(Options(), issue=194558)
def no_padding_in_place(module: GraphModule) -> dict[str, Any]:
    """Ahead of a product, Inductor pads a buffer by making it wider. It does so for negative padding too."""
    return {"inplace_padding": False}


@workaround(Stage.JOINT)
def multiply_by_alpha(graph: Graph) -> None:
    """Patterns ignore keywords that they don't name, so `x.add(a @ b, alpha=c)` turns into `addmm(x, a, b)`."""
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
                    other = graph.call_function(_CONVERT, (other, result.dtype))
                    other.meta["val"] = value = value.to(result.dtype)
                scaled = graph.call_function(aten.mul.Tensor, (other, alpha))
                scaled.meta.update(val=torch.empty_like(value), partitioner_tag=node.meta.get("partitioner_tag"))
            node.args, node.kwargs = (node.args[0], scaled), {}


def _unless(is_unsound: Callable[[Any], bool], found: Any) -> Any:
    return FailedMatch("the rewrite would change the result") if found and is_unsound(found) else found


@workaround(_MATCH, issue=189518)
def keep_running_sums(match: Callable[..., Any], pattern: Any, node: Node) -> Any:
    """The rule for `full(...).cumsum(...)` ignores `dtype=`, and gives a tensor whose rows share memory."""
    return _unless(lambda found: node.target is aten.cumsum.default, match(pattern, node))


@workaround(_MATCH, before="2.13")
def keep_casts_that_round(match: Callable[..., Any], pattern: Any, node: Node) -> Any:
    """Two casts in a row become one, though the first may round on purpose, as in `x.half().float()`."""

    def rounds(found: Any) -> bool:
        if node.target is not _CONVERT or not {"arg", "dtype1"} <= found.kwargs.keys():
            return False
        before, between = found.kwargs["arg"].meta["val"].dtype, found.kwargs["dtype1"]
        return between.itemsize <= before.itemsize and between != before

    return _unless(rounds, match(pattern, node))


@workaround(_MATCH, before="2.14", issue=183988)
def keep_shuffles(match: Callable[..., Any], pattern: Any, node: Node) -> Any:
    """The rules for `x[torch.randperm(n)]` take `n` for the length of `x`, whatever it is."""
    return _unless(
        lambda found: any(each.target is aten.randperm.default for each in found.nodes), match(pattern, node)
    )


@workaround(_MATCH, issue=196468)
def fuse_only_plain_attention(match: Callable[..., Any], pattern: Any, node: Node) -> Any:
    """The patterns for attention match any axis, permutation and constant, and their masks mean other things."""
    return _unless(lambda found: "query" in found.kwargs and not _is_plain_attention(found), match(pattern, node))


def _is_plain_attention(match: Any) -> bool:
    """Whether the match is `softmax(q @ k.mT * scale, -1) @ v`. All three may have dimensions 1 and 2 swapped."""
    scales = [match.kwargs[name] for name in match.kwargs if "scale" in name]
    for node in (each for each in match.nodes if not is_backward(each)):
        packet, shape = getattr(node.target, "overloadpacket", None), node.meta["val"].shape
        if packet in (aten.mul, aten.div):
            factor = node.args[1]
            is_sound = factor.target is aten.sum.dim_IntList if isinstance(factor, Node) else factor in scales
        elif packet in (aten.amax, aten.sum):
            is_sound = list(node.args[1]) in ([-1], [len(shape) - 1])
        elif packet in (aten.view, aten.expand):
            is_sound = list(map(str, shape[-2:])) == list(map(str, node.args[0].meta["val"].shape[-2:]))
        else:
            is_sound = packet in _BETWEEN_PRODUCTS or node.target is _CONVERT
        if not is_sound:
            return False
    heads_first, transposed = [[0, 2, 1, 3]], [[0, 1, 3, 2]]
    query, key, value = (_permutations_of(match.kwargs[name], match) for name in _INPUTS)
    batches = {str(match.kwargs[name].meta["val"].shape[: 3 if query else 2][:: 2 if query else 1]) for name in _INPUTS}
    return len(batches) == 1 and query == value and query in ([], heads_first) and key == query + transposed


def _permutations_of(tensor: Node, match: Any) -> list[list[int]] | None:
    """The permutations between an input of the pattern and its product, or None if the input goes several ways."""
    permutations: list[list[int]] = []
    while tensor.target is not aten.bmm.default or tensor not in match.nodes:
        users = [user for user in tensor.users if user in match.nodes and not is_backward(user)]
        if len(users) != 1:
            return None
        (tensor,) = users
        if tensor.target is aten.permute.default:
            permutations.append(list(tensor.args[1]))  # type: ignore[arg-type]
    return permutations
