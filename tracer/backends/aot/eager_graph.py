"""The graph as it was traced, kept beside its compiled form, since only eager autograd gives second derivatives."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node

from tracer.backends.job import Job
from tracer.backends.passes.editing import operation
from tracer.backends.script import forward_source
from tracer.ir.graph import (
    ends_with_history,
    facts_of_module,
    is_tensor,
    placeholders,
    requiring_grad,
    rng_devices,
    value_of,
)
from tracer.ir.tensor_meta import TensorMeta
from tracer.support.random_state import RandomState, random_state_of, random_state_restored, restore_random_state
from tracer.torch_compat.modes import AUTOCAST_DEVICES, autocast_cache_off, current_modes, modes_restored


class InitialState(NamedTuple):
    """The inputs and random state that a call of the graph starts from, saved so that it can be repeated."""

    inputs: list[Any]
    """The inputs, with copies in the place of those that the graph reads and then overwrites."""
    generators: RandomState


@dataclass
class EagerGraph:
    """An uncompiled graph, with all that is needed to repeat one of its calls during the backward pass."""

    forward: Callable[..., Sequence[Any]]
    differentiable: tuple[int, ...]
    """The results that have a history which the program can reach."""
    requiring_grad: frozenset[int]
    written: frozenset[int]
    statistics: frozenset[int]
    """The written inputs that have no bearing on the results, such as a batch norm's running statistics."""
    copied: frozenset[int]
    """The inputs that are read, and then overwritten by this graph or by a later part."""
    may_gain_history: tuple[int, ...]
    """The inputs that the program may go on to write a result into. Parameters and buffers don't count."""
    drawn_on: tuple[torch.device, ...]
    is_repeatable: bool
    """Whether it involves no other process, and draws the numbers that its compiled form draws."""
    is_deterministic: bool
    grad: bool
    autocast: tuple[torch.dtype | None, ...]

    @classmethod
    def of(cls, job: Job, has_eager_draws: bool = True) -> EagerGraph:
        """Describes the graph of `job`. Torch's modes must be those that the graph is called under."""
        graph, modes, facts = job.module.graph, current_modes(), facts_of_module(job.module)
        inputs, results = placeholders(graph), graph.output_node().args[0]
        statistics = frozenset(position for position in job.written if _only_keeps_statistics(inputs[position]))
        overwritten = {at for at, node in enumerate(inputs) if at in job.written or "is_written_later" in node.meta}
        metas = {at: value_of(node) for at, node in enumerate(inputs) if is_tensor(node) and at not in job.static}
        with_history = (at for at, node in enumerate(results) if requiring_grad([node]) or ends_with_history(node))  # type: ignore[arg-type]
        return cls(
            job.module,
            tuple(with_history) if job.history_escapes else (),
            frozenset(requiring_grad(inputs)),
            job.written,
            statistics,
            frozenset(overwritten - statistics),
            tuple(at for at, meta in metas.items() if _may_gain_history(meta)),
            rng_devices(job.module),
            not facts.exchanges and (has_eager_draws or not facts.draws),
            torch.are_deterministic_algorithms_enabled(),
            modes.grad,
            modes.autocast,
        )

    def storable(self) -> EagerGraph:
        assert isinstance(self.forward, GraphModule)
        return dataclasses.replace(
            self, forward=GraphSource(forward_source(self.forward) if self.differentiable else "")
        )

    def start(self, inputs: Sequence[Any]) -> InitialState:
        """Saves, ahead of a call, what `repeat` will need."""
        inputs = list(inputs)
        for position in self.copied if self.is_repeatable else ():
            with torch.enable_grad():
                inputs[position] = inputs[position].clone()
        return InitialState(inputs, random_state_of(self.drawn_on))

    def repeat(self, start: InitialState) -> tuple[Sequence[Any], list[Any]]:
        """Repeats an earlier call with no side effects. Returns its results, and the inputs as it left them."""
        inputs = [value.clone() if position in self.written else value for position, value in enumerate(start.inputs)]
        with random_state_restored(self.drawn_on), self._modes():
            restore_random_state(start.generators)
            return self.forward(*inputs), inputs

    @contextlib.contextmanager
    def _modes(self) -> Iterator[None]:
        with modes_restored(), autocast_cache_off():
            torch.set_grad_enabled(self.grad)
            for device, dtype in zip(AUTOCAST_DEVICES, self.autocast, strict=True):
                torch.set_autocast_enabled(device, dtype is not None)
                if dtype is not None:
                    torch.set_autocast_dtype(device, dtype)
            yield


@dataclass
class GraphSource:
    """A graph stored as Python source that defines `forward`. The source is executed when it is first needed."""

    text: str

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        return self._forward(*inputs)

    def load(self) -> Callable[..., Sequence[Any]]:
        namespace: dict[str, Any] = {}
        exec(compile(self.text, "<stored graph>", "exec"), namespace)
        return namespace["forward"]

    _forward = functools.cached_property(load)


def _may_gain_history(meta: TensorMeta) -> bool:
    """Whether a write in place could give the tensor a history. A leaf that requires grad allows no such write."""
    return (meta.dtype.is_floating_point or meta.dtype.is_complex) and not (meta.requires_grad and meta.is_leaf)


def _only_keeps_statistics(tensor: Node) -> bool:
    """Whether `tensor` is only updated, as the running mean and the counter of a batch norm are in training."""
    for user in tensor.users:
        name, in_place = operation(user)
        running = user.args[1:3] if user.target is torch.nn.functional.batch_norm else user.args[3:5]
        is_training_norm = name == "batch_norm" and user.args[5:6] == (True,) and tensor in running
        is_update = in_place and user.args[0] is tensor and not requiring_grad([user]) and _only_keeps_statistics(user)
        if not (is_training_norm or is_update):
            return False
    return True
