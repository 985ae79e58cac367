"""Runs a graph for a check: on stand-ins for its inputs, with no effect on the program, and in other precisions."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge
from torch.utils._pytree import tree_leaves, tree_map_only

from tracer.backends.calling import Run
from tracer.backends.copies import copy_tensors
from tracer.backends.journal import NOTE_CALL, CallRecord, Replay, copied, name_of
from tracer.ir.operator_facts import Facts, facts_of_call, family_of, written_by
from tracer.support.backward_nodes import grad_fn_of
from tracer.support.random_state import random_state_of, random_state_restored
from tracer.torch_compat.modes import autocast_cache_off, modes_restored, saved_tensor_hooks_hidden

_EXACT = frozenset(
    """clone copy _to_copy _unsafe_view lift_fresh_copy cat stack flip roll repeat constant_pad_nd index index_put
    gather scatter index_select embedding where masked_fill fill full full_like new_full scalar_tensor abs neg relu
    clamp clamp_min clamp_max maximum minimum max min amax amin aminmax sort topk median max_pool2d_with_indices tril
    triu threshold_backward slice_backward select_backward""".split()
)
"""Operators that only move values or choose among them, and so never round."""


@dataclass(frozen=True)
class GraphCall:
    """A graph's call, as far as a check needs to know it."""

    inputs: Sequence[Any]
    names: Sequence[str]
    written: Collection[int]
    """The inputs that a run gets copies of."""
    drawn_on: Sequence[torch.device]
    """The CPU and the graph's GPUs, if it draws random numbers."""
    facts: Facts


@dataclass(frozen=True)
class Outcome:
    """All that a check compares of one run."""

    results: list[Any]
    inputs: list[Any]
    """The inputs as the run has left them."""
    gradients: dict[int, Tensor]
    generators: list[bytes]


def observe(run: Run, graph_call: GraphCall, prepare: Callable[[Tensor], Tensor] | None = None) -> Outcome:
    """Runs forward and backward on stand-ins for the inputs. `prepare` replaces each floating-point input."""
    inputs = _stand_ins(graph_call, prepare)
    wanted = {at: x for at, x in enumerate(inputs) if isinstance(x, Tensor) and x.requires_grad}
    with torch.inference_mode(False):
        edges = {at: get_gradient_edge(x) for at, x in wanted.items()}
    with random_state_restored(graph_call.drawn_on), modes_restored(), _unwatched():
        results = list(run(*inputs))
        generators = [bytes(state.tolist()) for _, state in random_state_of(graph_call.drawn_on)]
        gradients = {}
        roots = [x for x in (*results, *(inputs[at] for at in graph_call.written)) if grad_fn_of(x)]
        if roots and edges and not graph_call.facts.is_custom:  # A custom backward would run once more than it should.
            # The program may never ask for gradients, and gets the error itself if it does.
            with contextlib.suppress(RuntimeError), torch._C._DisableAutocast():
                found = torch.autograd.grad(
                    roots, [*edges.values()], [*map(_fixed_grad_output, roots)], allow_unused=True
                )
                gradients = {at: each for at, each in zip(edges, found, strict=True) if each is not None}
    return Outcome(results, inputs, gradients, generators)


def _stand_ins(graph_call: GraphCall, prepare: Callable[[Tensor], Tensor] | None) -> list[Any]:
    """Stand-ins for the inputs. They have none of the program's hooks, and no gradient gets past them."""
    inputs = list(graph_call.inputs)
    for position, value in enumerate(inputs):
        if isinstance(value, Tensor) and value.requires_grad and position not in graph_call.written:
            inputs[position] = value.detach().requires_grad_()
        if isinstance(value, Tensor) and prepare and value.is_floating_point():
            with torch.inference_mode(value.is_inference()):
                other = prepare(value.detach()).requires_grad_(value.requires_grad)
                inputs[position] = other if value.is_leaf else other.clone()
    for position, copy in zip(graph_call.written, copy_tensors([inputs[at] for at in graph_call.written]), strict=True):
        inputs[position] = copy
    return inputs


@contextlib.contextmanager
def _unwatched() -> Iterator[None]:
    """Turns off saved-tensor hooks (the program's code), anomaly detection (it warns) and autocast's tensor cache."""
    with autocast_cache_off(), saved_tensor_hooks_hidden(), torch.autograd.set_detect_anomaly(False):
        yield


def _fixed_grad_output(like: Tensor) -> Tensor:
    """Values between -1 and 1 that look random, are the same every time, and are exact in any precision."""
    with torch._C._DisableTorchDispatch():
        generator = torch.Generator().manual_seed(0)
        steps = torch.randint(-64, 65, like.shape, generator=generator, dtype=torch.int8, device="cpu")
        return steps.to(like.device).to(like.dtype).div_(64)


class Recorder(Replay):
    """Records, for a Replay, the calls of the operators that `chooses` picks by their facts."""

    def __init__(self, chooses: Callable[[Facts], bool], graph_call: GraphCall, replayed: Sequence[CallRecord]) -> None:
        super().__init__(replayed)
        self._chooses = chooses
        self._drawn_on = graph_call.drawn_on
        self.entries: list[CallRecord] = []

    def call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if not _is_operator(func) or func is NOTE_CALL or not self._chooses(facts_of_call(func, args, kwargs)):
            return func(*args, **kwargs)
        try:
            result = func(*args, **kwargs)
        except Exception as error:
            self.entries.append(CallRecord(name_of(func), error=error))
            raise
        outcome = copied((result, written_by(func, args, kwargs)))
        self.entries.append(CallRecord(name_of(func), outcome, generators=random_state_of(self._drawn_on)))
        return result


class Perturbed(Replay):
    """A dispatch mode that moves each rounded result by up to a relative `noise`, and computes in `dtype` if given.

    How far the results then move shows how far they can be trusted. Uninitialised memory is changed too.
    """

    def __init__(
        self, entries: Sequence[CallRecord], dtype: torch.dtype | None, noise: float = 0, phase: float = 0
    ) -> None:
        super().__init__(entries)
        self._dtype, self._noise, self._phase = dtype, noise, phase

    def prepare(self, tensor: Tensor) -> Tensor:
        return self._perturb(tensor.to(self._dtype, copy=True))

    def replayed(self, func: Any, args: Any, result: Any) -> Any:
        return tree_map_only(Tensor, self._widened, super().replayed(func, args, result))

    def call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if not _is_operator(func):
            return func(*args, **kwargs)
        if self._dtype is not None:
            args, kwargs = tree_map_only(torch.dtype, self._wider, (args, kwargs))
        result = func(*args, **kwargs)
        if func.is_view or torch.Tag.inplace_view in func.tags:
            return result
        changed = written_by(func, args, kwargs)
        if not changed:
            result = tree_map_only(Tensor, self._widened, result)
        for tensor in changed or (each for each in tree_leaves(result) if isinstance(each, Tensor)):
            if "empty" in func._opname or func._opname.startswith("resize"):
                tensor.fill_(torch.nan if tensor.is_floating_point() else self._noise > 0)
            elif family_of(func) not in _EXACT:
                self._perturb(tensor)
        return result

    def _wider(self, dtype: torch.dtype) -> torch.dtype:
        return self._dtype if self._dtype is not None and dtype.is_floating_point else dtype

    def _widened(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._wider(tensor.dtype))

    def _perturb(self, tensor: Tensor) -> Tensor:
        """Adds noise in place. Equal values move alike, so ties stay ties. Whole numbers are taken to be exact."""
        if self._noise and tensor.is_floating_point() and tensor.layout == torch.strided:
            wide = tensor.to(torch.promote_types(tensor.dtype, torch.float32))
            shares = wide.frexp().mantissa.mul_(54321.0).add_(self._phase).sin_().nan_to_num_(0).mul_(self._noise)
            tensor.mul_(shares.masked_fill_(wide == wide.round(), 0).add_(1))
        return tensor


def _is_operator(func: Any) -> bool:
    """Whether `func` is a plain operator rather than a higher-order one, whose body isn't looked into."""
    return isinstance(func, torch._ops.OpOverload)
