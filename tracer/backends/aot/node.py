"""The autograd node of a compiled forward and backward. Unlike AOTAutograd's own, it needs no compiler imported."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

BoxedCall = Callable[[list[Any]], Sequence[Any]]
"""Generated code, which takes its inputs in a list and empties that list."""


class Seed(NamedTuple):
    """Says which result's gradient the backward takes, and in which layout: a memory format, or else strides."""

    result: int
    memory_format: torch.memory_format | None
    stride: tuple[int, ...]


@dataclass(frozen=True)
class NodeSignature:
    """What a forward and its backward pass to each other.

    The forward returns its results, the tensors that it saves, and the numbers that it saves. The backward takes those
    numbers, those tensors and the seeds, and returns a gradient or None for each input of the forward.
    """

    results: int
    saved_numbers: int
    seeds: tuple[Seed, ...]
    without_history: tuple[int, ...]
    """The results that need no gradient."""
    views: tuple[int, ...]
    """The results that may be views of a temporary. Autograd would allow no write to them."""
    unreached_inputs: tuple[int, ...]
    """The inputs that require a gradient and get none, so that backward must not visit their history."""


class _Halves(NamedTuple):
    forward: BoxedCall
    backward: BoxedCall
    signature: NodeSignature


def differentiable(forward: BoxedCall, backward: BoxedCall, signature: NodeSignature) -> BoxedCall:
    """Joins the two halves into one function whose results have a history."""
    halves, apply = _Halves(forward, backward, signature), super(torch.autograd.Function, CompiledFunction).apply  # type: ignore[misc]

    def call(inputs: list[Any]) -> Sequence[Any]:
        for position in signature.unreached_inputs:
            inputs[position] = inputs[position].detach()
        return apply(halves, *inputs)

    return call


class CompiledFunction(torch.autograd.Function):
    """Runs generated code in both directions. The hooks in `backward.py` see to all that this code can't do."""

    is_compiled_graph = True

    @staticmethod
    def forward(ctx: Any, halves: _Halves, *inputs: Any) -> tuple[Any, ...]:
        signature, outputs = halves.signature, halves.forward(list(inputs))
        results, first_number = list(outputs[: signature.results]), len(outputs) - signature.saved_numbers
        # A saved view would keep its base, and with it this node, alive.
        ctx.save_for_backward(*(x.detach() if x._is_view() else x for x in outputs[signature.results : first_number]))
        ctx.halves, ctx.numbers = halves, outputs[first_number:]
        for at in signature.views:
            results[at] = torch.ops.aten._unsafe_view.default(results[at], results[at].shape)
        if signature.without_history:
            ctx.mark_non_differentiable(*(results[at] for at in signature.without_history))
            ctx._materialize_non_diff_grads = False
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        with torch.no_grad(), torch._C._DisableAutocast():
            given = [_laid_out(seeds[seed.result], seed) for seed in ctx.halves.signature.seeds]
            inputs = [*ctx.numbers, *ctx.saved_tensors, *given]
            del given
            ctx.maybe_clear_saved_tensors()  # So that the backward frees each one after its last use.
            return None, *ctx.halves.backward(inputs)


def _laid_out(gradient: Tensor, seed: Seed) -> Tensor:
    """The gradient in memory that a kernel can read as it is."""
    if gradient.is_conj() or gradient.is_neg() or gradient._is_zerotensor():
        gradient = gradient.clone()
    if seed.memory_format is not None:
        return gradient.contiguous(memory_format=seed.memory_format)
    if gradient.stride() == seed.stride:
        return gradient
    return gradient.new_empty_strided(gradient.shape, seed.stride).copy_(gradient)
