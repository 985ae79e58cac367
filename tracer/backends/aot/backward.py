"""Gives a compiled graph's autograd node double backward, batched gradients and eager's checks on saved tensors.

For `create_graph=True`, and for seeds that kernels can't read, such as batched ones, a hook on the node runs the
uncompiled graph again, and returns the gradients of that run.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tracer.backends.aot.eager_graph import EagerGraph, InitialState
from tracer.backends.aot.saved_inputs import SavedInputs
from tracer.backends.aot.saved_views import SavedViews
from tracer.backends.calling import Run
from tracer.support import backward_nodes
from tracer.support.autograd import history_of
from tracer.support.random_state import RandomState
from tracer.support.tensors import has_python_dispatch

Gradients = tuple[Tensor | None, ...]

_CANNOT_REPEAT = (
    "A double backward or a batched one through a compiled graph runs that graph again, and this one would give other "
    "results: it uses Inductor's random numbers, involves other processes, or reads a tensor that has changed since "
    'the call. Trace it with backend="eager".'
)


class _Root(NamedTuple):
    """Locates an output of the autograd node among the results and then the inputs. It may be that tensor's base."""

    position: int
    is_base: bool = False

    def among(self, values: Sequence[Any]) -> Tensor:
        value = values[self.position]
        return value._base if self.is_base and value._base is not None else value


def with_eager_backward(run: Run, uncompiled: EagerGraph) -> Run:
    """Wraps `run` so that the autograd node of each call gets this module's hooks."""
    if not uncompiled.differentiable:
        return run
    saved_views = SavedViews()
    history_may_change = uncompiled.requiring_grad & {*uncompiled.written, *uncompiled.may_gain_history}

    def run_and_watch(*inputs: Any) -> Sequence[Any]:
        start = uncompiled.start(inputs)
        kept = SavedInputs(start.inputs, uncompiled.may_gain_history) if uncompiled.is_repeatable else None
        edges = {at: _edge_of(inputs[at]) for at in history_may_change}
        first_number = backward_nodes.next_node_number()
        results = run(*inputs)
        node, roots = None, {}
        for index in uncompiled.differentiable:
            for tensor, is_base in ((results[index], False), (results[index]._base, True)):
                if tensor is not None and backward_nodes.is_compiled_node(tensor.grad_fn, first_number):
                    node, roots[tensor.output_nr] = tensor.grad_fn, _Root(index, is_base)
        for index in uncompiled.written:  # Such an input gets its history from a copy out of the node's result.
            for step, number in getattr(inputs[index].grad_fn, "next_functions", ()):
                if backward_nodes.is_compiled_node(step, first_number):
                    node, roots[number] = step, _Root(len(results) + index)
        if node is not None:
            saved_views.watch(node, (*inputs, *results))
            call = _Call(uncompiled, kept, start.generators, node, roots, edges)
            node.register_prehook(call.before_backward)
            node.register_hook(call.after_backward)
        return results

    return run_and_watch


def _edge_of(tensor: Tensor) -> tuple[Any, int]:
    with torch.enable_grad():
        return history_of(tensor), tensor.output_nr


class _Call:
    """The backward hooks of one call. Outputs go by their numbers in the node, and inputs by their job positions."""

    def __init__(
        self,
        uncompiled: EagerGraph,
        kept: SavedInputs | None,
        generators: RandomState,
        node: Any,
        roots: dict[int, _Root],
        edges: dict[int, Any],
    ) -> None:
        self._uncompiled, self._roots, self._node = uncompiled, roots, weakref.ref(node)
        self._kept, self._generators = kept, generators
        self._edges = edges
        """The gradient edges, as of the call, of the inputs whose history may have changed since."""
        self._withheld_seeds: Gradients | None = None
        if kept is not None:
            kept.note_versions()

    def before_backward(self, seeds: Gradients) -> Gradients | None:
        """Swaps the seeds for zeros if the compiled backward can't serve, as under `jacobian(vectorize=True)`."""
        is_stricter = torch.are_deterministic_algorithms_enabled() and not self._uncompiled.is_deterministic
        self._withheld_seeds = seeds if is_stricter or any(map(_is_unreadable, seeds)) else None
        if self._withheld_seeds is None:
            return None
        return tuple(x if x is None else torch.zeros(x.shape, dtype=x.dtype, device=x.device) for x in seeds)

    def after_backward(self, gradients: Gradients, seeds: Gradients) -> Gradients:
        withheld, self._withheld_seeds = self._withheld_seeds, None
        given = {number: seed for number, seed in enumerate(withheld or seeds) if seed is not None}
        if given and (withheld or torch.is_grad_enabled()):
            if (better := self._uncompiled_gradients(given, create_graph=torch.is_grad_enabled())) is not None:
                gradients = self._replace(gradients, better)
            elif withheld:
                raise RuntimeError(_CANNOT_REPEAT)
            else:
                gradients = tuple(map(_refusing_derivatives, gradients))
        if not backward_nodes.backward_retains_graph():
            self._kept = None
        return gradients

    @torch.enable_grad()
    def _uncompiled_gradients(self, seeds: dict[int, Tensor], create_graph: bool) -> dict[Any, Tensor | None] | None:
        """The uncompiled graph's gradients, keyed by autograd edge, or None if the call can't be repeated."""
        uncompiled, kept = self._uncompiled, self._kept
        if kept is None or not seeds.keys() <= self._roots.keys() or kept.changed() - uncompiled.statistics:
            return None
        values = kept.values()
        # One input may be computed from another. With views in their place, no path between them is counted.
        wanted = {at: values[at] for at in uncompiled.requiring_grad if values[at].requires_grad}
        views = {at: tensor.view_as(tensor) for at, tensor in wanted.items()}
        results, inputs = uncompiled.repeat(
            InitialState([views.get(*each) for each in enumerate(values)], self._generators)
        )
        roots = [self._roots[number].among([*results, *inputs]) for number in seeds]
        found = torch.autograd.grad(
            roots, [*views.values()], [*seeds.values()], create_graph=create_graph, allow_unused=True
        )
        by_edge: dict[Any, Tensor | None] = {}
        for (at, tensor), gradient in zip(wanted.items(), found, strict=True):
            edge = self._edges.get(at) or _edge_of(tensor)
            earlier = by_edge.get(edge)  # The same tensor may be passed twice.
            by_edge[edge] = gradient if earlier is None else earlier if gradient is None else earlier + gradient
        return by_edge

    def _replace(self, gradients: Gradients, better: dict[Any, Tensor | None]) -> Gradients:
        edges = self._node().next_functions  # type: ignore[union-attr]
        return tuple(old if old is None else better.pop(edge, None) for edge, old in zip(edges, gradients, strict=True))


def _is_unreadable(seed: Tensor | None) -> bool:
    if seed is None:
        return False
    return seed.layout != torch.strided or has_python_dispatch(seed) or backward_nodes.is_batched(seed)


def _refusing_derivatives(gradient: Tensor | None) -> Tensor | None:
    """Makes differentiating `gradient` raise. Otherwise it could pass for a constant."""
    return None if gradient is None else backward_nodes.with_failing_history(gradient, _CANNOT_REPEAT)
