"""Counters that are kept in one-element CPU tensors, as an optimizer's `step` is.

The graph updates them like any tensor. But where Python must look at one, the prologue can work its value out too,
so that a branch on it is a guard rather than a graph break.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tracer.guards.sources import Computed, Element, Literal, Source
from tracer.recording.guardlog import packed, source_of
from tracer.recording.history import is_passed_in
from tracer.semantics.sequences import items_of
from tracer.semantics.space import Space
from tracer.torch_compat.counters import has_its_own_memory, on_copies
from tracer.variables import (
    ConstantVariable,
    GraphScalar,
    InputScalar,
    LazyVariable,
    SequenceVariable,
    TensorVariable,
    VariableTracker,
)

Found = tuple[Source, Any]
Finder = Callable[[], Found]
"""Gives a value's source, and adds the guards that it needs. Nothing is guarded unless somebody asks."""


class _Unknown(Exception):  # noqa: N818
    """The value can't be had before the graph runs."""


def _is_small(tensor: TensorVariable) -> bool:
    meta = tensor.meta
    return meta.shape in ((), (1,)) and meta.device.type == "cpu" and not meta.requires_grad


def _finder(space: Space, variable: VariableTracker) -> Finder:
    variable = space.look(variable)
    if isinstance(variable, TensorVariable):
        if variable in variable.memory.known:
            return variable.memory.known[variable]
        is_untouched = variable.memory.owner is variable and variable not in space.hazards.written
        if is_untouched and variable.cls.value is torch.Tensor and not is_passed_in(source_of(variable)):
            return functools.cache(functools.partial(_find_state, space, variable))
    elif isinstance(variable, (ConstantVariable, InputScalar)):
        return lambda: (source_of(variable), variable.value)
    elif isinstance(variable, GraphScalar) and variable.ahead is not None:
        return functools.partial(_find_number, variable.ahead)
    elif isinstance(variable, SequenceVariable):
        return functools.partial(_find_all, [_finder(space, item) for item in items_of(space, variable)])
    raise _Unknown


def _find_state(space: Space, tensor: TensorVariable) -> Found:
    """Were its memory shared, the graph might have changed it through another tensor."""
    if not space.guards.fact(has_its_own_memory, tensor):
        raise _Unknown
    return source_of(tensor), tensor.value


def _find_number(ahead: Callable[[], VariableTracker | None]) -> Found:
    number = ahead()
    if number is None:
        raise _Unknown
    return source_of(number), number.value


def _find_all(finders: Sequence[Finder]) -> Found:
    return packed(tuple, [find() for find in finders])


def replay_of(
    space: Space,
    function: Callable[..., Any],
    operands: Sequence[VariableTracker],
    keywords: tuple[str, ...],
    tensors: Sequence[TensorVariable],
) -> Finder | None:
    """The operator's call as the prologue would make it, if it is on counters alone. See `on_copies`."""
    if not all(map(_is_small, tensors)):
        return None
    try:
        finders = [_finder(space, operand) for operand in operands]
    except _Unknown:
        return None

    @functools.cache
    def find() -> Found:
        found: list[Found] = [
            (Literal(function), function),
            (Literal(keywords), keywords),
            *(each() for each in finders),
        ]
        try:
            outcome = on_copies(*(value for _, value in found))
        except Exception:
            raise _Unknown from None
        return Computed(on_copies, tuple(source for source, _ in found)), outcome

    return find


def note_replay(space: Space, replay: Finder, result: VariableTracker, written: dict[int, TensorVariable]) -> None:
    """`written` holds the changed operands by their position among the distinct tensors."""
    for position, tensor in written.items():
        space.undo.assign(tensor.memory, "known", {tensor: functools.partial(_find_part, replay, 1 + position)})
    find_result = functools.partial(_find_part, replay, 0)
    if isinstance(result, GraphScalar):
        result.ahead = functools.cache(functools.partial(_number_ahead, space, find_result))
    elif isinstance(result, TensorVariable) and _is_small(result) and result not in written.values():
        space.undo.store(result.memory.known, result, find_result)


def _find_part(replay: Finder, index: int) -> Found:
    source, values = replay()
    return Element(source, Literal(index)), values[index]


def _number_ahead(space: Space, find: Finder) -> VariableTracker | None:
    try:
        source, value = find()
    except (_Unknown, RecursionError):
        return None
    vars(source)["label"] = "(the number in a counter's tensor)"
    return space.look(LazyVariable(source, value, volatile=True))
