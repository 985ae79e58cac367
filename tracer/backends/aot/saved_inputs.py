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
    def __init__(self, inputs: Sequence[Any], passing: Collection[int]) -> None:
        """`passing` are the positions of the tensors that are neither parameters nor buffers."""
        self._values, self._passing = list(inputs), passing
        self._saver = None
        self._watched = self._values.copy()
        """What has each input's version counter."""
        is_hooked = bool(passing) and has_saved_tensor_hooks()
        for at in passing:
            self._values[at] = _alias(inputs[at])
            self._watched[at] = None if is_hooked else inputs[at].detach()
        if is_hooked:  # A checkpoint or an offloader decides what becomes of them.
            with torch.enable_grad():
                self._saver = _Save.apply(torch.empty(0, requires_grad=True), *(self._values[at] for at in passing))
            for at in passing:
                self._values[at] = None
        self._versions: list[Any] = []

    def note_versions(self) -> None:
        """After the call."""
        self._versions = list(map(version_of, self._watched))

    def changed(self) -> set[int]:
        """The positions of those that have been written to since."""
        return {at for at, value in enumerate(self._watched) if version_of(value) != self._versions[at]}

    def values(self) -> list[Any]:
        """Gradients of these go where those of the inputs did."""
        saved = {} if self._saver is None else dict(zip(self._passing, self._saver.grad_fn.saved_tensors, strict=True))
        return [saved.get(at, value) for at, value in enumerate(self._values)]


def _alias(tensor: Tensor) -> Tensor:
    """It is no view, which would hold its base."""
    if not tensor.requires_grad:
        return tensor.detach()
    with torch.enable_grad():
        return torch.ops.aten._unsafe_view.default(tensor, tensor.shape)


class _Save(torch.autograd.Function):
    """Its node only holds tensors, by way of the hooks on saved tensors."""

    @staticmethod
    def forward(ctx: Any, anchor: Tensor, *tensors: Tensor) -> Tensor:
        ctx.save_for_backward(*tensors)
        return anchor.clone()
