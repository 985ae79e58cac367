"""Models of hooks on tensors.

A hook on a temporary that only computes becomes the backward of an `autograd.Function`. Any other is a break, so that
it is put on a real tensor between two graphs, and torch's own engine calls it.
"""

from __future__ import annotations

import contextlib
from typing import Any, NoReturn

import torch

from tracer import reasons
from tracer.cpython.instructions import Op
from tracer.reasons import GraphBreak
from tracer.semantics.registry import Realised, models
from tracer.semantics.space import GraphSpace, NotModelled, Raised, ReadSpace
from tracer.variables import NONE, TensorVariable, VariableTracker


def _stop(method: str) -> GraphBreak:
    return GraphBreak(reasons.TENSOR_STATE, action=f"`{method}` puts a hook on the real autograd graph")


@models(torch.Tensor.register_post_accumulate_grad_hook)
def _register_on_leaf(space: ReadSpace, /, *args: VariableTracker, **kwargs: VariableTracker) -> NoReturn:
    raise _stop("register_post_accumulate_grad_hook")


@models(torch.Tensor.register_hook)
def _register(space: GraphSpace, tensor: Realised, /, hook: VariableTracker) -> VariableTracker:
    if isinstance(tensor, TensorVariable) and _is_untouched_temporary(space, tensor) and _drops_result(space):
        with contextlib.suppress(GraphBreak, NotModelled, Raised):
            hooked: Any = space.apply(_with_hook, tensor, hook)
            if hooked.meta.requires_grad:
                space.undo.assign(tensor, "node", hooked.node)
                space.undo.append(space.gradients.hooked, (tensor, hooked.node))
                return NONE
    raise _stop("register_hook")


def _is_untouched_temporary(space: GraphSpace, tensor: TensorVariable) -> bool:
    """Whether all of the tensor's gradient will come through its uses from here on."""
    if tensor.source is not None or tensor.meta.is_leaf or tensor.base is not None or tensor.views:
        return False
    if any(tensor is other for other, _ in space.gradients.hooked):
        return False  # A second step would run ahead of the first.
    is_private = not (space.gradients.must_be_real or space.side_effects.is_materialised(tensor))
    node = space.graph.node_of(tensor)
    is_unused = is_private and tensor.cls.value is torch.Tensor and not node.users
    return is_unused and not space.gradients.is_saved_by_its_maker(node)


def _drops_result(space: GraphSpace) -> bool:
    """Whether the caller ignores the handle, and so can't remove the hook."""
    frame = space.frames[-1]
    return frame.routine.instructions[frame.pc + 1].op is Op.POP


def _with_hook(tensor: Any, hook: Any) -> Any:
    return _Hooked.apply(tensor, hook)


class _Hooked(torch.autograd.Function):
    """The identity, whose gradient goes through a hook."""

    @staticmethod
    def forward(ctx: Any, tensor: Any, hook: Any) -> Any:
        ctx.hook = hook
        return tensor.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        changed = ctx.hook(gradient)
        if changed is not None and (changed.shape != gradient.shape or changed.dtype != gradient.dtype):
            raise RuntimeError("torch's engine refuses such a hook, and has its own words for that")
        return gradient if changed is None else changed, None
