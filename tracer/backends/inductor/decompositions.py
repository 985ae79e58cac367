"""Decides what becomes of each ATen operator on its way to Inductor: decomposed, checked first, or left to eager.

Inductor's decompositions and lowerings skip the checks that eager's kernels make. So it gets only the operators that
can't fail, and those that fail only on an index, which is checked apart. All others run on eager's own kernels.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._inductor import config, lowering
from torch._inductor.decomposition import select_decomp_table
from torch._ops import OpOverload
from torch._prims_common import is_contiguous_or_false
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing, get_proxy_mode
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only

from tracer.backends.passes.editing import operation
from tracer.backends.patching import patched
from tracer.backends.workarounds import Workarounds
from tracer.backends.workarounds.table import EagerKernel, Replacement
from tracer.ir import operator_facts
from tracer.ir.graph import all_nodes
from tracer.ir.strides import eager_dim_orders, fake_strides_may_differ, has_order, in_order, order_of
from tracer.torch_compat.user_kernels import overridden_operators

aten = torch.ops.aten
_ON_EAGER_KERNEL = "tracer_on_eager_kernel"
_BOOKKEEPING = ("_assert", "_functional_", "sym_")
"""Inductor must understand these, whether or not they fail."""
_in_flex_subgraph: list[None] = []
"""Not empty while the functions of a `flex_attention` are traced. They go into its kernel, which can hold no check."""


class Decomposer:
    """Builds the decomposition table that AOTAutograd traces one graph with."""

    def __init__(self, module: GraphModule, workarounds: Workarounds) -> None:
        called = {operation(node)[0] for node in all_nodes(module)}
        self._eager_rules: dict[str | None, list[Callable[..., bool]]] = {}
        self._replacements: dict[str, list[Callable[..., Any]]] = {}
        for each in workarounds.all:
            if isinstance(each.kind, EagerKernel):
                for name in each.kind.names.split() if each.kind.names else [None]:
                    if name in called or not each.kind.only_by_name:
                        self._eager_rules.setdefault(name, []).append(each.fix)
            elif isinstance(each.kind, Replacement):
                for name in each.kind.names.split():
                    self._replacements.setdefault(name, []).append(each.fix)
        self._overridden = overridden_operators()
        self._checked: dict[tuple[Any, ...], Tensor] = {}
        self._counts: dict[int, tuple[Tensor, Any]] = {}
        """By `id`, the results of `arange(n)` with their `n`."""
        self._depth = 0
        """How many decompositions are under way. At 0, an operator is one that eager mode would run."""
        self._undecomposed: OpOverload | None = None

    def table(self) -> dict[Any, Callable[..., Any]]:
        """The decomposition table. Call this with the compilation's Inductor options in force."""
        inductors = select_decomp_table()
        known = (
            op for op in (*inductors, *lowering.lowerings) if isinstance(op, OpOverload) and op.namespace == "aten"
        )
        # Autograd has taken a composite operator apart already, unless a decomposition calls it.
        basic = (op for op in known if torch._C._dispatch_has_kernel(op.name()) and not operator_facts.is_composite(op))
        ours = (op for op in basic if not op.is_view and not op._schema.is_mutable)
        return {**inductors, **{op: functools.partial(self._trace, op, inductors.get(op)) for op in ours}}

    def _trace(self, op: OpOverload, decomposition: Callable[..., Any] | None, /, *args: Any, **kwargs: Any) -> Any:
        if op is self._undecomposed:
            self._undecomposed = None
            return NotImplemented
        is_outermost = not self._depth
        is_forward = is_outermost and torch._C._current_graph_task_id() < 0
        self._depth += 1
        try:
            if self._needs_eager_kernel(op, args, kwargs, is_outermost):
                return self._on_eager_kernel(op, args, kwargs)
            if is_forward and not _in_flex_subgraph:
                self._check_indices(op, args, kwargs)
            result = NotImplemented
            for replace in self._replacements.get(op._opname, ()) if is_outermost else ():
                result = replace(op, *args, **kwargs) if result is NotImplemented else result
            if result is NotImplemented and decomposition is not None:
                result = decomposition(*args, **kwargs)
            if op is aten.arange.default and isinstance(result, Tensor) and result.dtype is torch.int64:
                self._counts[id(result)] = result, args[0]
            return self._in_eager_strides(op, args, kwargs, result) if is_forward else result
        finally:
            self._depth -= 1

    def _needs_eager_kernel(self, op: OpOverload, args: Any, kwargs: dict[str, Any], is_outermost: bool) -> bool:
        if op._opname.startswith(_BOOKKEEPING):
            return False
        if operator_facts.facts_of_call(op, args, kwargs).draws:
            return bool(config.fallback_random)
        if is_outermost and (op._opname in self._overridden or operator_facts.checks_values(op, args, kwargs)):
            return True
        rules = (*self._eager_rules.get(op._opname, ()), *self._eager_rules.get(None, ()))
        return any(applies(op, args, kwargs) for applies in rules)

    def _on_eager_kernel(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        if _is_misjudged(op, args, kwargs):  # Inductor would expect the fake kernel's strides of the real one.
            result = self._on_eager_kernel(op, tree_map_only(Tensor, Tensor.contiguous, args), kwargs)
            return self._in_eager_strides(op, args, kwargs, result)
        result = self._without_decomposing(op, args, kwargs)
        nodes = reversed(get_proxy_mode().tracer.graph.nodes)  # type: ignore[union-attr]
        if node := next((node for node in nodes if node.target is op), None):
            node.meta[_ON_EAGER_KERNEL] = True
        return result

    def _without_decomposing(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        self._undecomposed = op
        try:
            return op(*args, **kwargs)
        finally:
            self._undecomposed = None

    def _check_indices(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> None:
        """Adds bounds checks. Inductor's kernels check only the indices that they need, and wrap negative ones."""
        for indices, *bounds in operator_facts.index_ranges(op, args, kwargs):
            if id(indices) in self._counts and statically_known_true(self._counts[id(indices)][1] <= bounds[1]):
                continue
            key = (id(indices), *map(str, bounds))
            if key not in self._checked and indices.device.type != "meta":
                self._checked[key] = indices
                are_within = operator_facts.are_within(indices.long(), *bounds)
                aten._assert_async.msg(are_within, f"index out of bounds in {op._opname}")

    def _in_eager_strides(self, op: OpOverload, args: Any, kwargs: dict[str, Any], result: Any) -> Any:
        """Gives `result` eager's strides. A decomposition's last step may have followed another operand's layout."""
        if _are_contiguous(args) or torch.Tag.dynamic_output_shape in op.tags:
            return result
        if result is NotImplemented:
            if not _is_misjudged(op, args, kwargs):
                return result
            result = self._without_decomposing(op, args, kwargs)
        with disable_proxy_modes_tracing():
            expected = op(*args, **kwargs)
        orders = {at: order_of(x) for at, x in enumerate(tree_leaves(expected)) if isinstance(x, Tensor)}
        orders |= eager_dim_orders(op, args, kwargs, expected)
        leaves, structure = tree_flatten(result)
        for at, leaf in enumerate(leaves):
            if at in orders and isinstance(leaf, Tensor) and not has_order(leaf, orders[at]):
                leaves[at] = in_order(leaf, orders[at])
        return structure.unflatten(leaves)


def _are_contiguous(args: Sequence[Any]) -> bool:
    return all(is_contiguous_or_false(each) for each in tree_leaves(args) if isinstance(each, Tensor))


def _is_misjudged(op: OpOverload, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether the fake kernel lays the result out differently from the real one."""
    if not fake_strides_may_differ(op, args):
        return False
    with disable_proxy_modes_tracing():
        return bool(eager_dim_orders(op, args, kwargs, op(*args, **kwargs)))


@contextlib.contextmanager
def eager_kernels_called() -> Iterator[None]:
    """Makes Inductor call the kernel of each node that a Decomposer has marked, on operands in eager's strides."""

    def lower(original: Any, graph: Any, target: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        node = graph.current_node
        if _ON_EAGER_KERNEL not in node.meta or node.target is not target or not isinstance(target, OpOverload):
            return original(graph, target, args, kwargs)
        if target._schema.is_mutable or (target in lowering.fallbacks and lowering.maybe_layout_constraints(target)):
            return original(graph, target, args, kwargs)
        args, kwargs = lowering.constrain_to_fx_strides(node, *args, **kwargs)
        return lowering.fallback_handler(target, add_to_fallback_set=False)(*args, **kwargs)

    def trace_subgraphs(original: Any, *args: Any, **kwargs: Any) -> Any:
        _in_flex_subgraph.append(None)
        try:
            return original(*args, **kwargs)
        finally:
            _in_flex_subgraph.pop()

    with (
        patched("torch._inductor.graph:GraphLowering.call_function", lower),
        patched("torch._higher_order_ops.flex_attention:trace_flex_attention", trace_subgraphs),
    ):
        yield
