"""Decides which tensors of a trace share memory. Nothing else changes a tensor's `storage`, `base` or `views`.

Tensors that the graph makes alias just if they have the same `Storage`. Those from outside have one each, and may
alias all the same: `ir/aliasing.py` has the guard that rules this out where it matters.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from torch import fx

from tracer.ir.aliasing import Aliasing, ResultAlias, ViewBase, share_memory
from tracer.ir.guards.predicates import Unshared
from tracer.recording.guard_log import GuardLog, source_of
from tracer.recording.undo import UndoLog
from tracer.variables import Storage, TensorVariable, VariableTracker


class AliasTracker:
    """Makes every change to how tensors share memory, so that the undo log can take it back."""

    def __init__(self, undo: UndoLog, guards: GuardLog) -> None:
        self._undo, self._guards = undo, guards
        self._known_apart: dict[TensorVariable, tuple[TensorVariable, ...]] = {}

    def note_allocated(self, tensor: TensorVariable, is_view: bool, version: int) -> None:
        """An operator has given a new tensor in memory of its own. It may be a view of a temporary in there."""
        tensor.is_hidden_view, tensor.storage.version = is_view, version

    def note_alias(self, tensor: TensorVariable, parent: TensorVariable, operator: str, is_view: bool) -> None:
        """An operator has given a new tensor in the memory of `parent`. The result of `detach` is no view."""
        tensor.storage = parent.storage
        tensor.may_overlap = operator in ("unfold", "as_strided") or may_overlap(parent)
        if is_view:
            tensor.base = parent.base or parent
            self._undo.append(tensor.base.views, tensor)

    def adopt_storage(self, tensor: TensorVariable, other: TensorVariable) -> None:
        """As `tensor.data = other` does. The views of the old memory are no longer this tensor's."""
        self._undo.assign(tensor.storage, "known", {})
        for storage in (tensor.storage, other.storage):
            self._undo.assign(storage, "version", None)
        self._undo.assign(tensor, "storage", other.storage)
        self._undo.assign(tensor, "views", [])

    def reallocate(self, tensor: TensorVariable) -> None:
        """The graph gives a tensor from outside new memory, as it does for a lazy parameter."""
        self._undo.assign(tensor, "storage", Storage())

    def guard_apart(self, tensor: TensorVariable, written: tuple[TensorVariable, ...]) -> bool:
        """Whether a tensor from outside shares no memory with any that are `written`. If so, a guard keeps it so."""
        if share_memory(tuple(each.value for each in written), (tensor.value,)):
            return False
        if self._known_apart.get(tensor) != written:
            self._known_apart[tensor] = written
            self._guards.add(Unshared(tuple(map(source_of, written)), (source_of(tensor),)))
        return True


def own_storage(tensor: TensorVariable) -> None:
    """The tensor comes from outside, and so do all that will share its memory."""
    tensor.storage.owner = tensor


def family_of(tensor: TensorVariable) -> list[TensorVariable]:
    """Its base and all views of that base, which gain a history together."""
    base = tensor.base or tensor
    return [base, *base.views]


def is_traced_view(tensor: TensorVariable) -> bool:
    """Whether traced code has made it a view. One from outside may be a view all the same."""
    return tensor.base is not None or tensor.is_hidden_view


def may_alias(tensor: TensorVariable, other: TensorVariable) -> bool:
    """Any two tensors from outside may."""
    return tensor.storage is other.storage or None not in (tensor.storage.owner, other.storage.owner)


def may_overlap(tensor: TensorVariable) -> bool:
    """Whether two of its own elements may lie at one address."""
    dimensions = zip(tensor.meta.shape, tensor.meta.stride, strict=True)
    return tensor.may_overlap or any(step == 0 and size not in (0, 1) for size, step in dimensions)


def aliasing_of(
    inputs: Iterable[VariableTracker],
    written: Collection[TensorVariable],
    escaping: Iterable[VariableTracker],
    positions: Mapping[fx.Node, int],
) -> Aliasing:
    """For a finished trace. `positions` are those of the graph's results."""
    numbers: dict[Any, int] = {}
    results = []
    for tensor in escaping:
        if isinstance(tensor, TensorVariable) and tensor.node is not None and tensor.node in positions:
            base, owner = tensor.base or tensor, tensor.storage.owner
            storage, family = (numbers.setdefault(each, len(numbers)) for each in (tensor.storage, base))
            view_base = ViewBase(family, base.meta, None if base.node is None else positions.get(base.node))
            results.append(ResultAlias(positions[tensor.node], tensor.meta, storage, owner and owner.source, view_base))
    return Aliasing(frozenset(at for at, each in enumerate(inputs) if each in written), tuple(results))
