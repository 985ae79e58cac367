"""The graph as it was traced, kept beside its compiled form for what only eager autograd can tell or do."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from tracer.backends.graphs import placeholders, requiring_grad
from tracer.backends.job import Job
from tracer.backends.passes.editing import operation
from tracer.backends.script import forward_source
from tracer.torch_compat.autograd import history_of
from tracer.torch_compat.backward_nodes import saves_tensors
from tracer.torch_compat.distributed import is_exchange
from tracer.torch_compat.fakes import faked
from tracer.torch_compat.isolation import generator_states, modes_restored, random_state_restored
from tracer.torch_compat.modes import AUTOCAST_DEVICES, current_modes

Histories = dict[tuple[int, bool], set[Any]]
"""For a result's position, and whether its base is meant: the steps behind it, and the positions of those inputs."""


@dataclass
class Uncompiled:
    forward: Callable[..., Sequence[Any]]
    differentiable: tuple[int, ...]
    """The results that have a history."""
    requiring_grad: frozenset[int]
    written: frozenset[int]
    is_repeatable: bool
    """Whether it involves no other process, and what it writes to its inputs has no bearing on its results."""
    grad: bool
    autocast: tuple[torch.dtype | None, ...]
    _histories: Histories | None = field(default=None, init=False)

    @classmethod
    def of(cls, job: Job) -> Uncompiled:
        """Under the modes of the call."""
        inputs, modes = placeholders(job.module.graph), current_modes()
        is_local = not any(is_exchange(node.target) for node in job.module.graph.nodes)
        return cls(
            job.module,
            requiring_grad(job.module.graph.output_node().args[0]),  # type: ignore[arg-type]
            frozenset(requiring_grad(inputs)),
            job.written,
            is_local and all(_only_keeps_statistics(inputs[position]) for position in job.written),
            modes.grad,
            modes.autocast,
        )

    def storable(self) -> Uncompiled:
        assert isinstance(self.forward, GraphModule)
        return dataclasses.replace(self, forward=_Source(forward_source(self.forward) if self.differentiable else ""))

    def repeat(self, inputs: Sequence[Any]) -> Sequence[Any] | None:
        """The results of an earlier call once more, with no effect. None if they would be other results."""
        if not self.is_repeatable:
            return None
        inputs = [value.clone() if position in self.written else value for position, value in enumerate(inputs)]
        gpus = list({value.device for value in inputs if isinstance(value, Tensor) and value.is_cuda})
        with random_state_restored(gpus), self._modes():
            before = generator_states(gpus)
            results = self.forward(*inputs)
            return results if generator_states(gpus) == before else None

    def histories(self, inputs: Sequence[Any]) -> Histories:
        """They are the same in every call, so they are found once, on fake tensors."""
        if self._histories is None:
            try:
                self._histories = self._find_histories(inputs)
            except Exception:  # Then every result counts as depending on everything.
                self._histories = defaultdict(lambda: {"everything", *self.requiring_grad})
        return self._histories

    def _find_histories(self, inputs: Sequence[Any]) -> Histories:
        with self._modes(), faked(inputs) as fakes:
            starts = {history_of(fakes[position]): position for position in self.requiring_grad}
            results = self.forward(*fakes)
            histories, numbers = {}, dict(starts)
            for index in self.differentiable:
                result = results[index]
                for tensor, is_base in ((result, False), (result if result._base is None else result._base, True)):
                    steps = _steps_behind(tensor, starts)
                    # Steps go by number, after the inputs, so that the fake tensors can be freed.
                    histories[index, is_base] = {numbers.setdefault(step, len(inputs) + len(numbers)) for step in steps}
        return histories

    @contextlib.contextmanager
    def _modes(self) -> Iterator[None]:
        with modes_restored():
            torch.set_grad_enabled(self.grad)
            for device, dtype in zip(AUTOCAST_DEVICES, self.autocast, strict=True):
                torch.set_autocast_enabled(device, dtype is not None)
                if dtype is not None:
                    torch.set_autocast_dtype(device, dtype)
            cached = torch.is_autocast_cache_enabled()
            torch.set_autocast_cache_enabled(False)
            try:
                yield
            finally:
                torch.set_autocast_cache_enabled(cached)


@dataclass
class _Source:
    """Python that defines `forward`. It is run when it is first needed, which is seldom."""

    text: str

    def __call__(self, *inputs: Any) -> Sequence[Any]:
        return self._forward(*inputs)

    @functools.cached_property
    def _forward(self) -> Callable[..., Sequence[Any]]:
        namespace: dict[str, Any] = {}
        exec(compile(self.text, "<stored graph>", "exec"), namespace)
        return namespace["forward"]


def _only_keeps_statistics(tensor: Node) -> bool:
    """Whether `tensor` is only updated, as the running mean and the counter of a batch norm are in training."""
    for user in tensor.users:
        name, in_place = operation(user)
        is_training_norm = name == "batch_norm" and user.args[5:6] == (True,)
        if not (is_training_norm or (in_place and user.args[0] is tensor and _only_keeps_statistics(user))):
            return False
    return True


def _steps_behind(tensor: Tensor, starts: dict[Any, int]) -> set[Any]:
    """The inputs, and the steps that a backward pass uses up."""
    found: set[Any] = set()
    pending = [tensor.grad_fn]
    while pending:
        step = pending.pop()
        if step is not None and step not in found:
            found.add(step)
            pending += [] if step in starts else [earlier for earlier, _ in step.next_functions]
    return {step for step in found if step in starts or saves_tensors(step)}
