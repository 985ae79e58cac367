"""Notices a write to memory that a compiled graph has saved for its backward.

Autograd compares the versions of saved tensors. But what compiled code saves is often a view of an input or of a
result, with a version counter of its own, so a later write would change the gradients unseen.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from tracer.ir.aliasing import storage_id
from tracer.support.backward_nodes import saved_by
from tracer.support.tensors import PLAIN_TENSORS

MODIFIED = "one of the variables needed for gradient computation has been modified by an inplace operation"


class SavedViews:
    """Makes one graph's backward raise if an input or result that shares a saved tensor's memory has changed."""

    def __init__(self) -> None:
        self._positions: list[int] | None = None

    def watch(self, node: Any, values: Sequence[Any]) -> None:
        """`values` are the inputs and results of the call that has just made `node`."""
        if self._positions is None:
            self._positions = _behind_saved_views(node, values)
        if self._positions:
            tensors = (values[position] for position in self._positions)
            # Any tensor but a parameter may come to have the node in its history, and would then keep it alive.
            watched = [
                (each if each.is_leaf and each.requires_grad else each.detach(), each._version) for each in tensors
            ]
            node.register_prehook(functools.partial(_check_once, watched))


def _behind_saved_views(node: Any, values: Sequence[Any]) -> list[int] | None:
    if (saved := saved_by(node)) is None:
        return None
    holders: dict[int, set[int]] = {}
    for tensor in saved:
        if type(tensor) in PLAIN_TENSORS:
            holders.setdefault(storage_id(tensor), set()).add(id(tensor))
    plain = {at: value for at, value in enumerate(values) if type(value) in PLAIN_TENSORS and not value.is_inference()}
    return [at for at, tensor in plain.items() if holders.get(storage_id(tensor), set()) - {id(tensor)}]


def _check_once(watched: list[tuple[Tensor, int]], seeds: Any) -> None:
    if any(tensor._version != version for tensor, version in watched):
        raise RuntimeError(MODIFIED)
    watched.clear()
