"""Backward passes inside the graph: which gradients exist, and what becomes of the history that they use up."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import fx

from tracer.recording.graph import GraphBuilder
from tracer.recording.inference import ShapeInference
from tracer.recording.modes import ModeTracker, apply
from tracer.recording.undo import UndoLog
from tracer.torch_compat.fakes import fake_of, meta_of
from tracer.torch_compat.metadata import TensorMeta
from tracer.variables import TensorVariable


class Gradient(NamedTuple):
    meta: TensorMeta
    is_fresh: bool
    """Whether nothing else has its memory."""


class NeedsRealBackward(Exception):  # noqa: N818
    """A tensor with a live history leaves a graph that has a backward pass in it. The trace must start over."""


class Gradients:
    """Only autograd itself knows which inputs get a gradient, so the graph is run on fake tensors to ask it."""

    def __init__(self, graph: GraphBuilder, inference: ShapeInference, modes: ModeTracker, undo: UndoLog) -> None:
        self._graph, self._inference, self._modes, self._undo = graph, inference, modes, undo
        self.must_be_real = False
        self._passes: list[fx.Node] = []
        self._fakes: dict[fx.Node, Any] = {}

    def inputs_behind(self, roots: list[fx.Node]) -> list[TensorVariable]:
        """A superset of the inputs that a gradient can reach. What was written in place may reach any later node."""
        behind = _ancestors([*roots, *(node for node in self._graph.graph.nodes if _writes_with_grad(node))])
        return [variable for node, variable in self._graph.inputs.items() if node in behind]  # type: ignore[misc]

    def differentiate(
        self, roots: list[Any], inputs: list[Any], seeds: list[Any], retain: bool, create: bool
    ) -> tuple[fx.Node, list[Gradient | None]]:
        options = {"retain_graph": retain, "create_graph": create, "allow_unused": True}
        node = self._graph.operator(torch.autograd.grad, (roots, inputs, seeds), options, None)
        self._undo.append(self._passes, node)
        self._run_on_fakes()
        earlier = (leaf for other, value in self._fakes.items() if other is not node for leaf in _tensors(value))
        taken = {_memory(tensor) for tensor in earlier}
        memories = [_memory(fake) for fake in _tensors(self._fakes[node])]
        gradients = [
            None
            if fake is None
            else Gradient(meta_of(fake), _memory(fake) not in taken and memories.count(_memory(fake)) == 1)
            for fake in self._fakes[node]
        ]
        node.meta["value"] = tuple(gradient and gradient.meta for gradient in gradients)
        return node, gradients

    def _run_on_fakes(self) -> None:
        """Carries on from where the last pass left off."""
        inference, initial = self._inference, self._modes.initial
        with inference.faking(), inference.env.ignore_fresh_unbacked_symbols():
            apply(initial)
            torch.set_autocast_cache_enabled(False)
            try:
                for node in self._graph.graph.nodes:
                    if node not in self._fakes or node.meta.get("sets_mode"):
                        self._fakes[node] = self._run_node(node)
            finally:
                apply(initial)

    def _run_node(self, node: fx.Node) -> Any:
        value = node.meta["value"]
        if isinstance(value, torch.SymFloat):
            return 1.0
        if node.op == "placeholder":
            return fake_of(value, self._inference.mode) if isinstance(value, TensorMeta) else value
        if node.target is torch.set_autocast_cache_enabled:
            return None
        args, kwargs = fx.map_arg((node.args, node.kwargs), self._fakes.__getitem__)
        if node.op == "call_method":
            return getattr(args[0], node.target)(*args[1:], **kwargs)  # type: ignore[arg-type]
        return node.target(*args, **kwargs)  # type: ignore[operator]

    def detach_outputs(self, outputs: list[fx.Node]) -> list[int]:
        """A graph with a backward pass must give detached tensors. Tells which of them had required grad."""
        if not self._passes:
            return []
        self._graph.set_modes({})
        self._run_on_fakes()
        live = [i for i, node in enumerate(outputs) if any(fake.requires_grad for fake in _tensors(self._fakes[node]))]
        roots = [root for node in self._passes if not node.kwargs["retain_graph"] for root in node.args[0]]  # type: ignore[union-attr]
        spent = {node for node in _ancestors(roots) if node.op != "placeholder"}
        for index in live:
            node = outputs[index]
            if spent.isdisjoint(_ancestors([node])):
                raise NeedsRealBackward
            outputs[index] = self._graph.call("detach", (node,), value=meta_of(self._fakes[node].detach()))
        return live


def _requires_grad(value: Any) -> bool:
    if isinstance(value, TensorMeta):
        return value.requires_grad
    return isinstance(value, (list, tuple)) and any(map(_requires_grad, value))


def _writes_with_grad(node: fx.Node) -> bool:
    return bool(node.meta.get("writes_with_grad"))


def _ancestors(roots: Iterable[fx.Node]) -> set[fx.Node]:
    """The roots, and the nodes that require grad behind them."""
    found = set(roots)
    pending = list(found)
    while pending:
        for parent in pending.pop().all_input_nodes:
            if parent not in found and _requires_grad(parent.meta["value"]):
                found.add(parent)
                pending.append(parent)
    return found


def _tensors(value: Any) -> list[torch.Tensor]:
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []


def _memory(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage()._cdata
