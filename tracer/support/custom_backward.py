"""The higher-order operator that attaches an `autograd.Function`'s backward pass to its results."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.fx import GraphModule

from tracer.ir.graph import HigherOrder
from tracer.support.higher_order import Tensors


class BackwardCase(NamedTuple):
    """What Python code in a backward pass may branch on, though it isn't known until that pass runs."""

    creates_graph: bool
    given: tuple[bool, ...]
    """For each output, whether it has a gradient rather than None."""


class Marks(NamedTuple):
    """What an `autograd.Function`'s `forward` has told its `ctx`."""

    dirty: tuple[int, ...]
    """Positions among the outputs."""
    non_differentiable: tuple[int, ...]
    """Positions among the outputs."""
    saved: tuple[int, ...]
    """Positions among the captured values. The other values were plain attributes of `ctx`."""
    materializes: bool
    only_once: bool
    """Whether the backward pass is `once_differentiable`."""


class CustomBackward(HigherOrder):
    """Makes `outputs`, which were computed from `inputs` with grad mode off, the results of an `autograd.Function`."""

    def __init__(self, subgraphs: Sequence[GraphModule], cases: dict[BackwardCase, int], marks: Marks) -> None:
        super().__init__(*subgraphs)
        self.cases, self.marks = cases, marks

    def forward(self, inputs: Tensors, outputs: Tensors, captured: Sequence[Any]) -> Any:
        function = _AttachOnce if self.marks.only_once else _Attach
        return function.apply((self, tuple(outputs), tuple(captured)), *inputs)

    def differentiate(self, gradients: Sequence[Tensor | None], captured: Sequence[Any]) -> Sequence[Tensor | None]:
        given = tuple(gradient is not None for gradient in gradients)
        body = self.function(self.cases[BackwardCase(torch.is_grad_enabled(), given)], captured)
        # The subgraph was traced for dense gradients.
        return body(*(gradient.contiguous() for gradient in gradients if gradient is not None))


class _Attach(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, work: tuple[CustomBackward, Tensors, Sequence[Any]], *inputs: Tensor) -> Any:
        ctx.node, outputs, captured = work
        marks = ctx.node.marks
        ctx.kept = [None if position in marks.saved else value for position, value in enumerate(captured)]
        ctx.save_for_backward(*(captured[position] for position in marks.saved))
        ctx.mark_dirty(*(outputs[position] for position in marks.dirty))
        ctx.mark_non_differentiable(*(outputs[position] for position in marks.non_differentiable))
        ctx.set_materialize_grads(marks.materializes)
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        captured = list(ctx.kept)
        for position, tensor in zip(ctx.node.marks.saved, ctx.saved_tensors, strict=True):
            captured[position] = tensor
        if all(gradient is None for gradient in gradients):
            return (None,) * len(ctx.needs_input_grad)
        return None, *ctx.node.differentiate(gradients, captured)


class _AttachOnce(_Attach):
    backward = staticmethod(once_differentiable(_Attach.backward))  # type: ignore[assignment]


class TransformedBackward(CustomBackward):
    """The variant for use inside `torch.func`, which needs each tensor as an argument, and new tensors as results."""

    def forward(self, inputs: Tensors, outputs: Tensors, captured: Sequence[Any]) -> Any:
        tensors = [value for value in captured if isinstance(value, Tensor)]
        sizes = [None if isinstance(value, Tensor) else value for value in captured]
        # A saved output is saved as it is returned, so that higher derivatives pass through it.
        saved_as = [next((index for index, output in enumerate(outputs) if output is each), None) for each in tensors]
        return _AttachInTransform.apply(
            _Work(self, len(inputs), len(outputs), sizes, saved_as), *inputs, *outputs, *tensors
        )


@dataclass
class _Work:
    """The arguments of `_AttachInTransform` that aren't tensors. It is no pytree, so transforms don't look inside."""

    node: CustomBackward
    inputs: int
    outputs: int
    sizes: list[Any]
    """The captured values, with None for each tensor."""
    saved_as: list[int | None]


class _AttachInTransform(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(work: _Work, *tensors: Tensor) -> Any:
        return tuple(output.clone() for output in tensors[work.inputs : work.inputs + work.outputs])

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, outputs: Any) -> None:
        ctx.work = work = inputs[0]
        captured = zip(inputs[1 + work.inputs + work.outputs :], work.saved_as, strict=True)
        ctx.save_for_backward(*(tensor if index is None else outputs[index] for tensor, index in captured))
        ctx.mark_non_differentiable(*(outputs[position] for position in work.node.marks.non_differentiable))
        ctx.set_materialize_grads(work.node.marks.materializes)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> Any:
        work, saved = ctx.work, iter(ctx.saved_tensors)
        captured = [next(saved) if size is None else size for size in work.sizes]
        return None, *work.node.differentiate(gradients, captured), *[None] * (work.outputs + len(work.saved_as))
