"""Decides which tensors of a trace share memory. Nothing else changes a tensor's `storage`, `base` or `views`.

Tensors that the graph makes alias exactly if they have the same `Storage`. Tensors from outside have one each, but may
still alias: `ir/aliasing.py` has the guard that rules this out where it matters.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from torch import fx

from tracer.ir.aliasing import Aliasing, ResultAlias, ViewBase, share_memory
from tracer.ir.guards.predicates import Unshared
from tracer.recording.guard_log import GuardLog, source_of
from tracer.recording.undo import UndoLog
from tracer.support.tensors import fills_storage
from tracer.variables import Storage, TensorVariable, VariableTracker


class AliasTracker:
    """Makes every change to how tensors share memory, so that the undo log can take it back."""

    def __init__(self, undo: UndoLog, guards: GuardLog) -> None:
        self._undo, self._guards = undo, guards
        self._known_apart: dict[TensorVariable, tuple[TensorVariable, ...]] = {}

    def note_allocated(self, tensor: TensorVariable, is_view: bool, version: int) -> None:
        """Notes that an operator has returned a tensor in new memory. It may be a view of the operator's temporary."""
        tensor.is_hidden_view, tensor.storage.version = is_view, version

    def note_alias(self, tensor: TensorVariable, parent: TensorVariable, operator: str, is_view: bool) -> None:
        """Notes that an operator has returned a tensor in the memory of `parent`. The result of `detach` is no view."""
        tensor.storage = parent.storage
        tensor.may_overlap = operator in ("unfold", "as_strided") or may_overlap(parent)
        if is_view:
            tensor.base = parent.base or parent
            self._undo.append(tensor.base.views, tensor)

    def adopt_storage(self, tensor: TensorVariable, other: TensorVariable) -> None:
        """Models `tensor.data = other`. The views of the old memory stop being this tensor's."""
        self._undo.assign(tensor.storage, "known", {})
        for storage in (tensor.storage, other.storage):
            self._undo.assign(storage, "version", None)
        self._undo.assign(tensor, "storage", other.storage)
        self._undo.assign(tensor, "views", [])

    def reallocate(self, tensor: TensorVariable) -> None:
        """Notes that the graph gives a tensor from outside new memory, as it does for a lazy parameter."""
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
    """Marks a tensor from outside as the owner of its storage, so that its aliases are known to use outside memory."""
    tensor.storage.owner = tensor


def family_of(tensor: TensorVariable) -> list[TensorVariable]:
    """The tensor's base and all views of that base, which gain a history together."""
    base = tensor.base or tensor
    return [base, *base.views]


def is_traced_view(tensor: TensorVariable) -> bool:
    """Whether traced code has made the tensor as a view. A tensor from outside may be a view even if this is false."""
    return tensor.base is not None or tensor.is_hidden_view


def may_alias(tensor: TensorVariable, other: TensorVariable) -> bool:
    """Whether two tensors may share memory. Any two whose memory is from outside may."""
    return tensor.storage is other.storage or None not in (tensor.storage.owner, other.storage.owner)


def may_overlap(tensor: TensorVariable) -> bool:
    """Whether two elements of the tensor may lie at one address."""
    dimensions = zip(tensor.meta.shape, tensor.meta.stride, strict=True)
    return tensor.may_overlap or any(step == 0 and size not in (0, 1) for size, step in dimensions)


def aliasing_of(
    inputs: Iterable[VariableTracker],
    written: Collection[TensorVariable],
    escaping: Iterable[VariableTracker],
    positions: Mapping[fx.Node, int],
) -> Aliasing:
    """The aliasing of a finished trace. `positions` maps each result of the graph to its position."""
    numbers: dict[Any, int] = {}
    results = []
    for tensor in escaping:
        if isinstance(tensor, TensorVariable) and tensor.node is not None and tensor.node in positions:
            base, owner = tensor.base or tensor, tensor.storage.owner
            storage, family = (numbers.setdefault(each, len(numbers)) for each in (tensor.storage, base))
            view_base = ViewBase(family, base.meta, None if base.node is None else positions.get(base.node))
            results.append(ResultAlias(positions[tensor.node], tensor.meta, storage, owner and owner.source, view_base))
    return Aliasing(frozenset(at for at, each in enumerate(inputs) if each in written), tuple(results))


def has_storage_to_itself(guards: GuardLog, tensor: TensorVariable, others: tuple[TensorVariable, ...]) -> bool:
    """Whether the tensor fills its storage, and shares it with none of the others."""
    if is_traced_view(tensor) or any(other.storage is tensor.storage for other in others):
        return False
    if tensor.source is None:
        return tensor.storage.owner is None and tensor.meta.offset == 0
    outside = [other for other in others if other.source is not None]
    if any(other.value.data_ptr() == tensor.value.data_ptr() for other in outside):
        return False
    if not guards.guarded_call(fills_storage, tensor):
        return False
    guards.add(Unshared((tensor.source,), tuple(map(source_of, outside))))
    return True
