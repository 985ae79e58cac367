"""Models for the places where torch's attention modules read a mask's values, or call `torch.compile` themselves."""

from __future__ import annotations

import torch
from torch.nn.modules import transformer

from tracer import reasons
from tracer.ir.modes import GRAD
from tracer.reasons import GraphBreak
from tracer.semantics.registry import Realised, models
from tracer.semantics.space import GraphSpace, ReadSpace
from tracer.variables import FALSE, NONE, TRUE, TensorVariable, VariableTracker, boolean


@models(transformer._detect_is_causal_mask)
def _detect_causal_mask(
    space: ReadSpace, /, mask: VariableTracker, is_causal: Realised = NONE, size: VariableTracker = NONE
) -> VariableTracker:
    """Answers without reading the mask. A yes only lets a kernel do without the mask, which gives the same result."""
    return boolean(is_causal is TRUE)


def _needs_history(encoder: torch.nn.TransformerEncoder) -> bool:
    return bool(encoder.layers[0].linear1.weight.requires_grad)


@models(torch._nested_tensor_from_mask_left_aligned)
def _is_left_aligned(space: GraphSpace, source: TensorVariable, mask: VariableTracker) -> VariableTracker:
    """Answers no for a `TransformerEncoder` that needs gradients, and breaks otherwise.

    The encoder asks whether it can use nested tensors before it finds that they would need a history.
    """
    frame = space.frames[-1]
    if frame.routine.code is torch.nn.TransformerEncoder.forward.__code__ and space.modes.read(GRAD):
        if source.meta.requires_grad or space.apply(_needs_history, frame.slots[0]) is TRUE:
            return FALSE
    raise GraphBreak(reasons.UNSUPPORTED_TENSOR, kind="nested")
