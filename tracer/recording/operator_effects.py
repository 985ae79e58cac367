"""Sums up what the ATen operators under one torch-level call do to its arguments, while it is tried on fakes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch._library.custom_ops import OPDEFS
from torch.utils._pytree import tree_leaves

from tracer.ir import operator_facts
from tracer.ir.aliasing import storage_id
from tracer.ir.fake_tensors import meta_of, size_of
from tracer.ir.operator_facts import Facts
from tracer.ir.tensor_meta import Size, TensorMeta


class Bounds(NamedTuple):
    """An `IndexRange` for the argument at `position`, among the call's distinct tensors."""

    position: int
    low: Size
    high: Size
    ignored: int | None


class Access(NamedTuple):
    """The part of an argument's memory that an operator uses."""

    position: int
    meta: TensorMeta


class Update(NamedTuple):
    """One operator's read of `source` and write to `target`. The operator raises if they overlap."""

    target: Access
    source: Access
    is_elementwise: bool
    """Whether the operator is elementwise, in which case the two may be the very same elements."""


class OperatorEffects(NamedTuple):
    """What one torch-level call does besides giving a result, summed over its ATen operators."""

    facts: Facts
    bounds: tuple[Bounds, ...] | None
    """The bounds on indices within which the call can't fail. None if it may fail for another reason."""
    updates: tuple[Update, ...]
    drawn_into: tuple[TensorMeta, ...]
    """The parts of arguments that are filled with random numbers."""
    operators: frozenset[str]
    """The names of the ATen operators."""
    runs_python: bool = False
    """Whether one is a `torch.library.custom_op`, whose kernel may use any of the program's objects."""


class EffectRecorder:
    """Observes the ATen operators under one call on fake tensors, and collects their `OperatorEffects`."""

    def __init__(self, arguments: dict[int, torch.Tensor]) -> None:
        self._positions = {storage_id(fake): position for position, fake in arguments.items()}
        self._facts = [Facts()]
        self._bounds: list[Bounds | None] = []
        self._updates: list[Update] = []
        self._drawn_into: list[TensorMeta] = []
        self._operators: set[str] = set()
        self._runs_python = False
        self.written: set[int] = set()
        """The positions of the arguments that are changed in place."""

    def observe(self, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        facts = operator_facts.facts_of_call(op, args, kwargs)
        self._facts.append(facts)
        self._operators.add(op._opname)
        self._runs_python |= facts.is_custom and op._schema.name in OPDEFS
        if facts.is_custom or (facts.may_fail and operator_facts.checks_values(op, args, kwargs)):
            self._bounds.append(None)
        for indices, low, high, ignored in operator_facts.index_ranges(op, args, kwargs):
            position = self._positions.get(storage_id(indices))
            self._bounds.append(None if position is None else Bounds(position, size_of(low), size_of(high), ignored))
        written = operator_facts.written_by(op, args, kwargs)
        targets = self._accesses(written)
        self.written.update(target.position for target in targets)
        if facts.draws and not facts.is_custom:
            self._drawn_into += [target.meta for target in targets]
        if len(written) == 1 and op.namespace == "aten":
            operands = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
            del operands[next(at for at, each in enumerate(operands) if each is written[0])]
            sources = self._accesses(operands)
            self._updates += [Update(target, source, not facts.may_fail) for target in targets for source in sources]

    def note_check(self) -> None:
        """Notes that shape inference has assumed something that only the graph can check."""
        self._facts.append(Facts(may_fail=True))
        self._bounds.append(None)

    def effects(self) -> OperatorEffects:
        bounds: Any = None if None in self._bounds else tuple(self._bounds)
        facts = Facts.of_all(self._facts)
        updates, drawn_into = tuple(self._updates), tuple(self._drawn_into)
        return OperatorEffects(facts, bounds, updates, drawn_into, frozenset(self._operators), self._runs_python)

    def _accesses(self, tensors: list[torch.Tensor]) -> list[Access]:
        found = ((self._positions.get(storage_id(tensor)), tensor) for tensor in tensors)
        return [Access(position, meta_of(tensor)) for position, tensor in found if position is not None]
