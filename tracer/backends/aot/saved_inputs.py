"""Holds the inputs of a call until its backward, in case the uncompiled graph has to run again.

The program may go on to write a result into an input. If the node held that very tensor, the two would keep each other
alive through C++, where no collector looks. So it holds other tensors over the same memory.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from tracer.support.backward_nodes import version_of
from tracer.torch_compat.modes import has_saved_tensor_hooks


class SavedInputs:
    """The inputs of one call, with their versions, so that backward can tell whether they have changed."""

    def __init__(self, inputs: Sequence[Any], may_gain_history: Collection[int]) -> None:
        """`may_gain_history` has the positions of the tensors that the program may write a result into."""
        self._values, self._may_gain_history = list(inputs), may_gain_history
        self._saver = None
        self._watched = self._values.copy()
        """For each input, a tensor that shares its version counter."""
        is_hooked = bool(may_gain_history) and has_saved_tensor_hooks()
        for at in may_gain_history:
            self._values[at] = _alias(inputs[at])
            self._watched[at] = None if is_hooked else inputs[at].detach()
        if is_hooked:  # A checkpoint or an offloader decides what becomes of them.
            with torch.enable_grad():
                self._saver = _Save.apply(
                    torch.empty(0, requires_grad=True), *(self._values[at] for at in may_gain_history)
                )
            for at in may_gain_history:
                self._values[at] = None
        self._versions: list[Any] = []

    def note_versions(self) -> None:
        """Records the inputs' versions. Call it after the graph has run."""
        self._versions = list(map(version_of, self._watched))

    def changed(self) -> set[int]:
        """The positions of the inputs that have been written to since `note_versions`."""
        return {at for at, value in enumerate(self._watched) if version_of(value) != self._versions[at]}

    def values(self) -> list[Any]:
        """The saved inputs. Their gradients go where those of the original inputs did."""
        saved = (
            {}
            if self._saver is None
            else dict(zip(self._may_gain_history, self._saver.grad_fn.saved_tensors, strict=True))
        )
        return [saved.get(at, value) for at, value in enumerate(self._values)]


def _alias(tensor: Tensor) -> Tensor:
    """Another tensor over the same memory. Autograd doesn't count it as a view, which would hold its base."""
    if not tensor.requires_grad:
        return tensor.detach()
    with torch.enable_grad():
        return torch.ops.aten._unsafe_view.default(tensor, tensor.shape)


class _Save(torch.autograd.Function):
    """An autograd node that only holds tensors, so that they go through the saved-tensor hooks."""

    @staticmethod
    def forward(ctx: Any, anchor: Tensor, *tensors: Tensor) -> Tensor:
        ctx.save_for_backward(*tensors)
        return anchor.clone()
