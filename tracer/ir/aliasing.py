"""Which tensors share memory."""

from __future__ import annotations

import torch

from tracer.torch_compat.probes import memory_range


def storage_id(tensor: torch.Tensor) -> int:
    """Equal for live tensors that share a storage."""
    return tensor.untyped_storage()._cdata if tensor.layout == torch.strided else id(tensor)


def share_memory(written: tuple[torch.Tensor, ...], read: tuple[torch.Tensor, ...]) -> bool:
    """Whether a tensor in `written` has memory in common with any other."""
    spans = sorted((*memory_range(t), changes) for group, changes in ((written, True), (read, False)) for t in group)
    end_of_any = end_of_written = 0
    for start, end, changes in spans:
        if start < end and start < (end_of_any if changes else end_of_written):
            return True
        end_of_any = max(end_of_any, end)
        end_of_written = max(end_of_written, end) if changes else end_of_written
    return False
