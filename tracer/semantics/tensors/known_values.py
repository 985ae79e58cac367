"""Works out, ahead of the graph, the values of small CPU tensors that don't depend on data.

Those are constants, and counters such as an optimizer's `step`. The graph computes them like any tensor. But where
Python needs the value of one, the same operators are replayed on real tensors: while tracing if it is a constant, and
otherwise in the prologue. So it costs no graph break.
"""

from __future__ import annotations

import functools
import math
import types
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from tracer.ir.guards.sources import Computed, Element, Literal, Source, is_passed_in, packed
from tracer.ir.modes import FUNCTION_STATE, GRAD
from tracer.recording.guard_log import source_of
from tracer.semantics.protocol.scalars import parts_of_slice
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.space import GraphSpace, ReadSpace, WriteSpace
from tracer.support.small_tensors import has_its_own_memory, on_copies
from tracer.variables import (
    ConstantVariable,
    GraphScalar,
    InputScalar,
    LazyVariable,
    SequenceVariable,
    TensorVariable,
    VariableTracker,
)

_MOST_ELEMENTS = 64
_CPU = torch.device("cpu")

SourcedValue = tuple[Source, Any]


class KnownValue(NamedTuple):
    """A lazy way to compute a value ahead of the graph."""

    find: Callable[[], SourcedValue]
    """Gives the source and the value, and adds the guards that they need. Nothing is guarded until it is called."""
    is_constant: bool

    def part(self, index: int) -> KnownValue:
        def find() -> SourcedValue:
            source, values = self.find()
            return Element(source, Literal(index)), values[index]

        return KnownValue(find, self.is_constant)


class _NotKnownAhead(Exception):
    """The value can't be had before the graph runs."""


def _is_small(tensor: TensorVariable) -> bool:
    meta = tensor.meta
    return not meta.requires_grad and meta.is_static and math.prod(meta.shape) <= _MOST_ELEMENTS and meta.device == _CPU


def _known(space: GraphSpace, variable: VariableTracker) -> KnownValue:
    variable = space.realise(variable)
    if isinstance(variable, TensorVariable):
        if variable in variable.storage.known:
            return variable.storage.known[variable]
        if _is_counter(space, variable):
            return KnownValue(functools.cache(functools.partial(_find_counter, space, variable)), False)
    elif isinstance(variable, (ConstantVariable, InputScalar)):
        return KnownValue(lambda: (source_of(variable), variable.value), type(variable) is ConstantVariable)
    elif isinstance(variable, GraphScalar) and variable.ahead is not None:
        return KnownValue(functools.partial(_find_number, variable.ahead), False)
    elif isinstance(variable, SequenceVariable):
        return _group(space, tuple if issubclass(variable.cls.value, tuple) else list, items_of(space, variable))
    elif variable.cls.value is slice:
        return _group(space, slice, parts_of_slice(space, variable))
    raise _NotKnownAhead


def _group(space: GraphSpace, kind: type, items: Sequence[VariableTracker]) -> KnownValue:
    parts = [_known(space, item) for item in items]
    return KnownValue(lambda: packed(kind, [part.find() for part in parts]), all(part.is_constant for part in parts))


def _is_counter(space: GraphSpace, tensor: TensorVariable) -> bool:
    """Whether a tensor is a one-element input from some object's state, which the graph has not written to."""
    if tensor.meta.shape not in ((), (1,)) or tensor.storage.owner is not tensor or tensor in space.rollback.written:
        return False
    source = source_of(tensor)
    # In a loop that has been cut, an optimizer's list of counters is a local variable, and the index changes.
    is_indexed = isinstance(source, Element) and type(source.index) is not Literal
    return tensor.cls.value is torch.Tensor and (is_indexed or not is_passed_in(source))


def _find_counter(space: ReadSpace, tensor: TensorVariable) -> SourcedValue:
    """Guards that a counter's memory isn't shared, or the graph might have changed it through another tensor."""
    if not space.guards.guarded_call(has_its_own_memory, tensor):
        raise _NotKnownAhead
    return source_of(tensor), tensor.value


def _find_number(ahead: Callable[[], VariableTracker | None]) -> SourcedValue:
    number = ahead()
    if number is None:
        raise _NotKnownAhead
    return source_of(number), number.value


def replay_of(
    space: GraphSpace,
    function: Callable[..., Any],
    operands: Sequence[VariableTracker],
    keywords: tuple[str, ...],
    tensors: Sequence[TensorVariable],
) -> KnownValue | None:
    """Gives the operator's call as `on_copies` replays it ahead of the graph, or None unless all operands are known."""
    if not all(map(_is_small, tensors)) or isinstance(function, (types.FunctionType, torch.nn.Module)):
        return None
    if space.modes.changed.keys() - {GRAD, FUNCTION_STATE}:  # The prologue runs outside the program's `autocast`.
        return None
    try:
        parts = [_known(space, operand) for operand in operands]
    except _NotKnownAhead:
        return None

    @functools.cache
    def find() -> SourcedValue:
        found = [(Literal(function), function), (Literal(keywords), keywords), *(part.find() for part in parts)]
        try:
            outcome = on_copies(function, keywords, *(value for _, value in found[2:]))
        except Exception:
            raise _NotKnownAhead from None
        return Computed(on_copies, tuple(source for source, _ in found)), outcome

    return KnownValue(find, all(part.is_constant for part in parts))


def note_replay(
    space: WriteSpace, replay: KnownValue, result: VariableTracker, written: dict[int, TensorVariable]
) -> None:
    """Notes how to compute an operator's result, and the operands that it changes, ahead of the graph.

    `written` holds the changed operands by their position among the distinct tensors.
    """
    _note_result(space, replay.part(0), result)
    for position, tensor in written.items():
        space.undo.store(tensor.storage.known, tensor, replay.part(1 + position))


def _note_result(space: WriteSpace, known: KnownValue, result: VariableTracker) -> None:
    if isinstance(result, GraphScalar):
        result.ahead = functools.cache(functools.partial(_number_ahead, space, known))
    elif isinstance(result, TensorVariable) and _is_small(result):
        space.undo.store(result.storage.known, result, known)
    elif isinstance(result, SequenceVariable):
        for index, item in enumerate(result.items):
            _note_result(space, known.part(index), item)


def _try_to_find(known: KnownValue) -> SourcedValue | None:
    try:
        return known.find()
    except (_NotKnownAhead, RecursionError):
        return None


def _number_ahead(space: ReadSpace, known: KnownValue) -> VariableTracker | None:
    if (found := _try_to_find(known)) is None:
        return None
    vars(found[0])["label"] = "(the number in a small tensor)"
    return space.realise(LazyVariable(*found, volatile=True))


def tensor_known_ahead(space: GraphSpace, tensor: TensorVariable) -> SourcedValue | None:
    """Gives the source and value of a tensor that is known ahead and has all the values of this one, if not more."""
    owner = tensor.storage.owner
    if owner is not None and owner not in space.rollback.written and owner.meta.dtype == tensor.meta.dtype:
        return source_of(owner), owner.value
    return _try_to_find(tensor.storage.known[tensor]) if tensor in tensor.storage.known else None


def constant_values(tensor: TensorVariable) -> torch.Tensor | None:
    """Gives a real tensor with the values of `tensor` if they are the same on every call, and otherwise None."""
    known = tensor.storage.known.get(tensor)
    found = _try_to_find(known) if known is not None and known.is_constant else None
    return None if found is None else found[1]
