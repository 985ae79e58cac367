"""A polyfill for the native helper by which optimizers and gradient clipping group tensors for `_foreach` operators."""

from __future__ import annotations

from typing import Any

import torch

from tracer.semantics.registry import replaces


@replaces(torch._C._group_tensors_by_device_and_dtype)
def _group_tensors(lists: list[list[Any]], with_indices: bool = False) -> dict[Any, Any]:
    groups: dict[Any, Any] = {}
    for index, first in enumerate(lists[0]):
        key = first.device, first.dtype
        if key not in groups:
            groups[key] = [[] for _ in lists], []
        for group, tensors in zip(groups[key][0], lists, strict=True):
            if tensors:
                group.append(tensors[index])
        if with_indices:
            groups[key][1].append(index)
    return groups
