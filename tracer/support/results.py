"""Repairs a compiled graph's results, so that their identity, views and history are as in eager mode.

`compilation/results.py` decides which repairs an epilogue makes.
"""

from __future__ import annotations

import torch

from tracer.ir.aliasing import storage_id
from tracer.support.backward_nodes import with_failing_history

_SPENT = (
    "Trying to backward through the graph a second time (or directly access saved tensors after they have already "
    "been freed). Saved intermediate values of the graph are freed when you call .backward() or autograd.grad(). "
    "Specify retain_graph=True if you need to backward through the graph a second time or if you need to access saved "
    "tensors after calling backward."
)


def spend_history(results: list[torch.Tensor], position: int) -> None:
    """Leaves a result as `backward()` does in eager mode: it requires grad, but its history has been freed."""
    with torch._C.DisableTorchFunction(), torch.enable_grad():
        results[position] = with_failing_history(results[position], _SPENT)


def separate_objects(results: list[torch.Tensor], position: int, earlier: int) -> None:
    """Gives the result at `position` a tensor object of its own, if it is the same object as an earlier result."""
    if results[position] is results[earlier]:
        with torch._C.DisableTorchFunction():
            results[position] = results[earlier].detach()


def make_inference_tensors(results: list[torch.Tensor], positions: list[int]) -> None:
    """Replaces the results at `positions` with inference tensors over the same memory."""
    with torch._C.DisableTorchFunction(), torch.inference_mode():
        for position in positions:
            if not (result := results[position]).is_inference():
                results[position] = tensor = result.new_empty(0).set_(result)  # type: ignore[call-overload]
                torch._C._set_conj(tensor, result.is_conj())
                torch._C._set_neg(tensor, result.is_neg())


def make_views_of_one_base(results: list[torch.Tensor], base_position: int | None, positions: list[int]) -> None:
    """Makes the results at `positions` views of one base, unless they are views already."""
    base = None if base_position is None else results[base_position]
    with torch._C.DisableTorchFunction(), torch.enable_grad():
        for position in positions:
            view = results[position]
            if type(view) is not torch.Tensor or view._is_view() or view.is_conj() or view.is_neg():
                continue
            if base is None:  # All of the memory, under the version counter of this result.
                base = view.as_strided((view.untyped_storage().nbytes() // view.itemsize,), (1,), 0).detach()
            if storage_id(view) == storage_id(base):
                results[position] = base.as_strided(view.shape, view.stride(), view.storage_offset())
