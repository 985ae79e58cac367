"""Backward passes inside the graph: which gradients exist, and what becomes of the history that they use up."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.autograd.function import BackwardCFunction
from torch.utils._pytree import tree_leaves

from tracer.ir.aliasing import storage_id
from tracer.ir.fake_tensors import fake_of, meta_of
from tracer.ir.tensor_meta import TensorMeta
from tracer.recording.graph import GraphBuilder
from tracer.recording.modes import ModeTracker, apply
from tracer.recording.shape_inference import ShapeInference
from tracer.recording.undo import UndoLog
from tracer.support.autograd import history_of
from tracer.support.backward_nodes import saved_by, saves_tensors
from tracer.variables import TensorVariable

Step = Any
"""A node of the autograd graph of the fake tensors."""


class Gradient(NamedTuple):
    meta: TensorMeta
    is_fresh: bool
    """Whether nothing else has its memory."""


class NeedsRealBackward(Exception):
    """Raised if a history that only the graph knows would outlive it. The trace starts over, with `must_be_real`."""


class Gradients:
    """Records backward passes in the graph.

    Only autograd itself knows what depends on what, so the graph is run on fake tensors to ask it.
    """

    def __init__(self, graph: GraphBuilder, inference: ShapeInference, modes: ModeTracker, undo: UndoLog) -> None:
        self._graph, self._inference, self._modes, self._undo = graph, inference, modes, undo
        self.must_be_real = False
        self.made_leaves: dict[fx.Node, TensorVariable] = {}
        """The leaves that the graph makes. Some stand for a tensor from outside, whose flag or data was changed."""
        self.retained: dict[TensorVariable, None] = {}
        """The tensors that keep their gradient though they aren't leaves, as after `retain_grad()`."""
        self.hooked: list[tuple[TensorVariable, fx.Node]] = []
        """The temporaries whose hook has become a step ahead of them, with that step's node."""
        self.wrapped: list[tuple[fx.Node, int]] = []
        """The values of the jagged tensors that have a history, each with how many users it had at its making."""
        self._passes: list[fx.Node] = []
        self._fakes: dict[fx.Node, Any] = {}
        self._starts: dict[Step, fx.Node] = {}
        """The inputs and leaves, at which the histories begin."""

    def leaves_behind(self, roots: list[fx.Node]) -> dict[fx.Node, TensorVariable]:
        """The inputs and leaves that a gradient can reach, in the order of their making."""
        self._run_on_fakes()
        reached = self._walk(self._steps(roots))
        nodes = [node for step, node in self._starts.items() if step in reached]
        return {node: self.made_leaves.get(node) or self._graph.inputs[node] for node in nodes}  # type: ignore[misc]

    def differentiate(
        self, roots: list[Any], inputs: list[Any], seeds: list[Any], retain: bool, create: bool
    ) -> tuple[fx.Node, list[Gradient | None]]:
        """Adds a call of `autograd.grad` to the graph. Returns its node, and each input's gradient if it has one."""
        options = {"retain_graph": retain, "create_graph": create, "allow_unused": True}
        node = self._graph.operator(torch.autograd.grad, (roots, inputs, seeds), options, None)
        self._undo.append(self._passes, node)
        self._run_on_fakes()
        if any(fake is not None and fake.layout != torch.strided for fake in self._fakes[node]):
            raise NotImplementedError("a gradient is sparse")
        earlier = (leaf for other, value in self._fakes.items() if other is not node for leaf in _tensors(value))
        taken = {storage_id(tensor) for tensor in earlier}
        gradients: list[Gradient | None] = []
        for fake in self._fakes[node]:
            gradients.append(None if fake is None else Gradient(meta_of(fake), storage_id(fake) not in taken))
            taken.update(map(storage_id, _tensors(fake)))
        node.meta["value"] = tuple(gradient and gradient.meta for gradient in gradients)
        node.meta["gives_fresh_gradients"] = all(gradient.is_fresh for gradient in gradients if gradient)
        return node, gradients

    def forget(self, lost: Collection[fx.Node]) -> None:
        """Forgets the backward passes, leaves and retained tensors among nodes that have moved to a subgraph."""
        kept = {
            "_passes": [node for node in self._passes if node not in lost],
            "made_leaves": {node: leaf for node, leaf in self.made_leaves.items() if node not in lost},
            "retained": {tensor: None for tensor in self.retained if tensor.node not in lost},
        }
        for name, value in kept.items():
            self._undo.assign(self, name, value)

    def is_saved_by_its_maker(self, node: fx.Node) -> bool:
        """Whether the operator may keep this result for its backward, as `tanh` does. Second derivatives use it."""
        try:
            self._run_on_fakes()
        except Exception:
            return True
        (step,) = self._steps([node])
        if isinstance(step, BackwardCFunction):  # Its forward has chosen what to keep.
            return saved_by(step) != () or any(map(torch.is_tensor, tree_leaves(vars(step))))
        return any(name.startswith("_raw_saved_result") for name in dir(step))

    def require_wrappers_on_their_paths(self, outputs: list[fx.Node]) -> None:
        """A jagged tensor is built after the graph, so gradients from uses inside the graph would go past it."""
        if any(node in outputs and len(node.users) > users for node, users in self.wrapped):
            raise NeedsRealBackward

    def require_private_hooks(self, outputs: list[fx.Node]) -> None:
        """The gradient of a hooked tensor itself should have been through its hook, so nobody may be able to ask."""
        asked = {*outputs, *(each for node in self._passes for each in node.args[1])}  # type: ignore[union-attr]
        if any(tensor in self.retained or {tensor.node, node} & asked for tensor, node in self.hooked):
            raise NeedsRealBackward

    def detach_outputs(self, outputs: list[fx.Node]) -> list[int]:
        """Detaches the outputs that are leaves made by the graph, or whose history a backward pass has used up.

        Returns the positions of the latter.
        """
        if not (self._passes or self.made_leaves or self.retained):
            return []
        owners = (tensor.storage.owner for tensor in self._graph.writes if tensor.storage.owner is not None)
        if self._passes and any(owner.meta.requires_grad and not owner.meta.is_leaf for owner in owners):
            raise NeedsRealBackward  # An input has been given a history, and takes it out of the graph.
        self._graph.set_modes({})
        later = [node for node in self._graph.graph.nodes if node not in self._fakes]
        # An optimizer's step, which is most of what follows a backward pass, adds to no history.
        if any(map(_adds_history, later)) or any(_requires_grad(node) for node in {*later} & {*outputs}):
            try:
                self._run_on_fakes()
            except Exception:
                raise NeedsRealBackward from None  # Autograd refuses something, and eager mode is to say what.
        freeing: list[Any] = [root for node in self._passes if not node.kwargs["retain_graph"] for root in node.args[0]]  # type: ignore[union-attr]
        spent = self._walk(self._steps(freeing)).difference(self._starts)
        saving = {step for step in spent if saves_tensors(step)}  # The others allow a second backward pass.
        used_up, escaping, live = [], set(), []
        for index, node in enumerate(outputs):
            for step in self._steps([node]):
                if step in self._starts and self._starts[step].op == "placeholder":
                    continue
                if step in self._starts:
                    escaping.add(self._starts[step])
                elif not saving.isdisjoint(self._walk([step])) and self._walk([step], spent).isdisjoint(self._starts):
                    used_up.append(index)
                else:
                    live.append(step)
                    continue
                outputs[index] = self._graph.call("detach", (node,), value=meta_of(self._fakes[node].detach()))
        is_whole = saving.isdisjoint(self._walk(live)) and all(self._can_outlive(step, escaping) for step in live)
        if live and (self.retained or not is_whole):
            raise NeedsRealBackward
        return used_up

    def _can_outlive(self, step: Step, escaping: set[fx.Node]) -> bool:
        """Whether this history may outlive the graph, whose compiled backward pass gives gradients to inputs alone."""
        starts = [self._starts[each] for each in self._walk([step]) if each in self._starts]
        made = [node for node in starts if node in self.made_leaves]
        is_seen = any(node in escaping or node.meta.get("stands_for_another") for node in made)
        return len(made) < len(starts) and not is_seen

    def _steps(self, nodes: Iterable[fx.Node]) -> list[Step]:
        return [history_of(fake) for node in nodes for fake in _tensors(self._fakes.get(node)) if fake.requires_grad]

    def _walk(self, steps: list[Step], without: Collection[Step] = ()) -> set[Step]:
        found: set[Step] = set()
        pending = list(steps)
        while pending:
            step = pending.pop()
            if step is not None and step not in found and step not in without:
                found.add(step)
                pending += [] if step in self._starts else [earlier for earlier, _ in step.next_functions]
        return found

    def _run_on_fakes(self) -> None:
        """Runs the graph on fake tensors, from where the last run left off."""
        inference, initial = self._inference, self._modes.initial
        with inference.faking(), inference.env.ignore_fresh_unbacked_symbols():
            apply(initial)
            torch.set_autocast_cache_enabled(False)
            try:
                for node in self._graph.graph.nodes:
                    if node not in self._fakes or node.meta.get("sets_mode"):
                        self._fakes[node] = self._run_node(node)
                        if node.op == "placeholder" or node in self.made_leaves:
                            self._starts.update(dict.fromkeys(self._steps([node]), node))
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
        return self._graph.callable_of(node)(*args, **kwargs)


def _requires_grad(node: fx.Node) -> bool:
    return isinstance(meta := node.meta["value"], TensorMeta) and meta.requires_grad


def _adds_history(node: fx.Node) -> bool:
    return node.meta.get("writes_with_grad") or (_requires_grad(node) and not node.meta["value"].is_leaf)


def _tensors(value: Any) -> list[torch.Tensor]:
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in _tensors(item)]
    return [value] if isinstance(value, torch.Tensor) else []
