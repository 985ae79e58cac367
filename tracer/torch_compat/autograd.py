"""Looks at the autograd state of real tensors."""

from __future__ import annotations

from typing import Any

import torch

from tracer.torch_compat.kinds import memory_of


def attribute_of(tensor: torch.Tensor, name: str) -> Any:
    """Past any `__torch_function__`."""
    with torch._C.DisableTorchFunction():
        return getattr(tensor, name)


def set_data(tensor: torch.Tensor, values: torch.Tensor) -> None:
    with torch._C.DisableTorchFunction():
        tensor.data = values


def history_of(tensor: torch.Tensor) -> Any:
    """The node of the autograd graph that the tensor's gradient goes to."""
    if tensor.grad_fn is not None:
        return tensor.grad_fn
    with torch.inference_mode(False):
        return torch.autograd.graph.get_gradient_edge(tensor).node


def is_plain_leaf(tensor: Any) -> bool:
    """Whether all that a backward pass does at this tensor is to store its gradient."""
    if not tensor.is_leaf or tensor._backward_hooks or tensor._post_accumulate_grad_hooks:
        return False
    # A node that accumulates the gradient holds the tensor. So with one holder there is no node, and no hook on it.
    return not tensor.requires_grad or tensor._use_count() == 1 or not _may_have_hooked_accumulator(tensor)


def _may_have_hooked_accumulator(tensor: torch.Tensor) -> bool:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return True  # The hooks of DistributedDataParallel are in C++, where they can't be seen.
    node = history_of(tensor)
    for register in (node.register_hook, node.register_prehook):
        with register(print) as handle:
            if len(handle.hooks_dict_ref()) > 1:
                return True
    return False


_SPENT = (
    "Trying to backward through the graph a second time (or directly access saved tensors after they have already "
    "been freed). Saved intermediate values of the graph are freed when you call .backward() or autograd.grad(). "
    "Specify retain_graph=True if you need to backward through the graph a second time or if you need to access saved "
    "tensors after calling backward."
)


def with_spent_history(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor as eager mode leaves it after `backward()`: it requires grad, but its history has been freed."""
    with torch.enable_grad():
        return torch._C._functions.DelayedError(_SPENT, 1)(tensor.requires_grad_())  # type: ignore[attr-defined]


def separate(results: list[torch.Tensor], position: int, earlier: int) -> None:
    if results[position] is results[earlier]:
        with torch._C.DisableTorchFunction():
            results[position] = results[earlier].detach()


def make_inference_tensors(results: list[torch.Tensor], positions: list[int]) -> None:
    """Over the same memory."""
    with torch._C.DisableTorchFunction(), torch.inference_mode():
        for position in positions:
            if not (result := results[position]).is_inference():
                results[position] = tensor = result.new_empty(0).set_(result)  # type: ignore[call-overload]
                torch._C._set_conj(tensor, result.is_conj())
                torch._C._set_neg(tensor, result.is_neg())


def relate(results: list[torch.Tensor], base_position: int | None, positions: list[int]) -> None:
    """Makes the results at `positions` views of one base, unless they are views already."""
    base = None if base_position is None else results[base_position]
    with torch._C.DisableTorchFunction(), torch.enable_grad():
        for position in positions:
            view = results[position]
            if type(view) is not torch.Tensor or view._is_view() or view.is_conj() or view.is_neg():
                continue
            if base is None:  # All of the memory, under the version counter of this result.
                base = view.as_strided((view.untyped_storage().nbytes() // view.itemsize,), (1,), 0).detach()
            if memory_of(view) == memory_of(base):
                results[position] = base.as_strided(view.shape, view.stride(), view.storage_offset())


def ends_recomputation(error: BaseException) -> bool:
    """A checkpoint around the traced code raises this from inside an operator, once it has all that it needs."""
    return (type(error).__module__, type(error).__name__) == ("torch.utils.checkpoint", "_StopRecomputationError")
