"""Makes a compiled backward graph behave like the autograd nodes that it stands for.

To autograd, a whole compiled graph is one node. Left to itself, that node gives zeros to an input that no gradient has
reached, frees what all results need when one of them is differentiated, and can't be differentiated in its turn.
Hooks on the node mend these, with the help of the uncompiled graph.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tracer.backends.calling import Run
from tracer.backends.saved_views import MODIFIED, SavedViews
from tracer.backends.uncompiled import Uncompiled
from tracer.torch_compat import backward_nodes
from tracer.torch_compat.autograd import history_of
from tracer.torch_compat.backward_nodes import version_of

Gradients = tuple[Tensor | None, ...]

_NO_DOUBLE_BACKWARD = (
    "A double backward through a compiled graph runs that graph again, and this one would give other results: it draws "
    'random numbers, involves other processes, or reads a tensor that has changed. Trace it with backend="eager".'
)


class _Root(NamedTuple):
    """Where an output of the node is found: it is a result of the graph, or the tensor that a result is a view of."""

    result: int
    is_base: bool

    def among(self, results: Sequence[Any]) -> Tensor:
        result = results[self.result]
        return result._base if self.is_base and result._base is not None else result


def with_eager_backward(run: Run, uncompiled: Uncompiled) -> Run:
    if not uncompiled.differentiable:
        return run
    saved_views = SavedViews()

    def run_and_watch(*inputs: Any) -> Sequence[Any]:
        first_number = backward_nodes.next_node_number()
        results = run(*inputs)
        node, roots = None, {}
        for index in uncompiled.differentiable:
            for tensor, is_base in ((results[index], False), (results[index]._base, True)):
                if tensor is not None and backward_nodes.is_compiled_node(tensor.grad_fn, first_number):
                    node, roots[tensor.output_nr] = tensor.grad_fn, _Root(index, is_base)
        if node is None:
            return results
        saved_views.watch(node, (*inputs, *results))
        # The history of such an input leads to the node. If the node held the input, neither would ever be freed.
        if all(inputs[index].grad_fn is None for index in uncompiled.written):
            call = _Call(uncompiled, inputs, node, roots)
            node.register_prehook(call.before_backward)
            node.register_hook(call.after_backward)
        return results

    return run_and_watch


class _Call:
    """One call of the graph. Outputs go by their numbers in the node, and inputs by their positions in the job."""

    def __init__(self, uncompiled: Uncompiled, inputs: Sequence[Any], node: Any, roots: dict[int, _Root]) -> None:
        self._uncompiled, self._inputs, self._roots = uncompiled, inputs, roots
        self._node = weakref.ref(node)
        self._versions = list(map(version_of, inputs))
        self._unspent = set(roots)
        """The outputs that eager mode could still differentiate."""

    def before_backward(self, seeds: Gradients) -> None:
        node, seeded = self._node(), _defined(seeds)
        if not seeded <= self._unspent:
            backward_nodes.drop_kept_tensors(node)  # So autograd raises its error about a second backward pass.
            return
        is_later_pass = self._unspent != self._roots.keys()
        if is_later_pass and any(map(self._has_changed, self._behind(seeded) & self._uncompiled.requiring_grad)):
            raise RuntimeError(MODIFIED)
        if not backward_nodes.backward_retains_graph():
            others = self._unspent - seeded
            steps = self._behind(seeded) - self._uncompiled.requiring_grad if others else set()
            self._unspent = {number for number in others if steps.isdisjoint(self._behind({number}))}
            if self._unspent:
                backward_nodes.keep_saved_tensors(node)

    def after_backward(self, gradients: Gradients, seeds: Gradients) -> Gradients:
        seeded, better = _defined(seeds), {}
        if self._inputs and seeded <= self._roots.keys():
            if seeded != self._roots.keys():
                better = dict.fromkeys(self._uncompiled.requiring_grad - self._behind(seeded))
            if torch.is_grad_enabled() and seeded:
                again = self._differentiable_gradients({number: seeds[number] for number in seeded})
                gradients = gradients if again else tuple(map(_refusing_derivatives, gradients))
                better.update(again)
        replaced = self._replace(gradients, better) if better else gradients
        if not self._unspent:
            self._inputs = ()
            backward_nodes.drop_kept_tensors(self._node())
        return replaced

    def _behind(self, numbers: set[int]) -> set[Any]:
        """The steps and inputs that gradients of these outputs reach in eager mode."""
        histories = self._uncompiled.histories(self._inputs)
        return set().union(*(histories[self._roots[number]] for number in numbers))

    def _has_changed(self, position: int) -> bool:
        return version_of(self._inputs[position]) != self._versions[position]

    def _differentiable_gradients(self, seeds: dict[int, Any]) -> dict[int, Tensor | None]:
        """For `create_graph=True`. Empty if the call can't be repeated."""
        uncompiled = self._uncompiled
        if any(map(self._has_changed, set(range(len(self._inputs))) - uncompiled.written)):
            return {}
        # One input may be computed from another. With views in their place, no path between them is counted.
        views = {
            position: self._inputs[position].view_as(self._inputs[position]) for position in uncompiled.requiring_grad
        }
        results = uncompiled.repeat([views.get(position, value) for position, value in enumerate(self._inputs)])
        if results is None:
            return {}
        roots = [self._roots[number].among(results) for number in seeds]
        found = torch.autograd.grad(roots, [*views.values()], [*seeds.values()], create_graph=True, allow_unused=True)
        return dict(zip(views, found, strict=True))

    def _replace(self, gradients: Gradients, better: dict[int, Tensor | None]) -> Gradients:
        with torch.enable_grad():
            by_edge = {(history_of(self._inputs[at]), self._inputs[at].output_nr): better[at] for at in better}
        edges = self._node().next_functions  # type: ignore[union-attr]
        return tuple(old if old is None else by_edge.get(edge, old) for edge, old in zip(edges, gradients, strict=True))


def _refusing_derivatives(gradient: Tensor | None) -> Tensor | None:
    """Otherwise it could pass for a constant."""
    return None if gradient is None else backward_nodes.with_failing_history(gradient, _NO_DOUBLE_BACKWARD)


def _defined(gradients: Gradients) -> set[int]:
    return {number for number, gradient in enumerate(gradients) if gradient is not None}
