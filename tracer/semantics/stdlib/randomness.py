"""Models of `random`. The prologue makes each draw on a copy of the state, and the epilogue makes the real draw.

So drawn numbers are inputs of the graph, and the real stream doesn't advance if a guard or the graph fails.
"""

from __future__ import annotations

import _random
from collections.abc import Sequence
from random import Random
from typing import Any

import torch

from tracer.ir.guards.predicates import Length
from tracer.ir.guards.sources import Computed, Element, Literal, Source, packed
from tracer.semantics.per_trace import once_per_trace
from tracer.semantics.protocol.scalars import scalar_source
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.protocol.values import made_in_prologue
from tracer.semantics.registry import Realised, models, models_each
from tracer.semantics.space import NotModelled, ObjectSpace, Outcome, ReadSpace, WriteSpace
from tracer.support.stdlib import draw, is_plain_stream, really_draw, shuffled, unseeded_stream
from tracer.variables import (
    NONE,
    ClassVariable,
    ConstantVariable,
    InputScalar,
    LazyVariable,
    ListVariable,
    ObjectVariable,
    SequenceVariable,
    VariableTracker,
)

_MAX_TRACES = 8
"""After this many traces, a draw is a graph break. Code that branches on draws needs a segment for each path."""


@models_each(
    *(Random.random, Random.getrandbits, Random._randbelow, Random.gauss, Random.seed),  # type: ignore[attr-defined]
    *(method for name, method in vars(Random).items() if name.endswith("variate")),
)
def _draw_in_prologue(
    space: WriteSpace, method: Any, stream: ObjectVariable, /, *args: Realised, **kwargs: Realised
) -> Outcome:
    operands = [*args, *kwargs.values()]
    if not all(isinstance(each, (ConstantVariable, InputScalar)) and each.value is not None for each in operands):
        raise NotModelled
    if method is Random.seed and not operands:
        raise NotModelled  # With no argument, the seed comes from the system.
    return _draw(space, method, stream, operands, tuple(kwargs))


def _draw(
    space: WriteSpace, method: Any, stream: ObjectVariable, operands: Sequence[VariableTracker], names: tuple[str, ...]
) -> LazyVariable:
    if stream.source is None or not space.guards.guarded_call(is_plain_stream, stream):
        raise NotModelled
    before_drawing_ahead(space)
    before: Any = stream.fields.get("state") or LazyVariable(
        Computed(Random.getstate, (stream.source,)), stream.value.getstate()
    )
    given = [known_ahead(space, each) for each in operands]
    try:
        result, state = draw(before.value, method, names, *(value for _, value in given))
    except Exception:
        raise NotModelled from None
    step = Computed(draw, (before.source, Literal(method), Literal(names), *(source for source, _ in given)))
    space.guards.presence(step, result)  # With other arguments, the draw may raise.
    space.undo.store(stream.fields, "state", LazyVariable(Element(step, Literal(1)), state))
    arguments = (
        LazyVariable(*each) if isinstance(old, SequenceVariable) else old
        for old, each in zip(operands, given, strict=True)
    )
    space.record_mutation(stream, really_draw, ConstantVariable(method), ConstantVariable(names), *arguments)
    return LazyVariable(Element(step, Literal(0)), result, volatile=True)


def known_ahead(space: ReadSpace, operand: VariableTracker) -> tuple[Source, Any]:
    """The source and the value of a constant, a changing number, or a list or tuple of these."""
    operand = space.realise(operand)
    if isinstance(operand, (ConstantVariable, InputScalar)):
        return scalar_source(operand), operand.value
    if isinstance(operand, SequenceVariable) and operand.cls.value in (list, tuple, torch.Size):
        kind = list if operand.cls.value is list else tuple
        return packed(kind, [known_ahead(space, item) for item in items_of(space, operand)])
    raise NotModelled


@models(_random.Random.__new__)
def _new_stream(space: ReadSpace, cls: ClassVariable, /, *args: VariableTracker, **kwargs: VariableTracker) -> Outcome:
    if not space.guards.identity(cls.source, cls.value, Random):
        raise NotModelled
    return made_in_prologue(space, unseeded_stream)


def before_drawing_ahead(space: WriteSpace) -> None:
    """Breaks unless the prologue can foresee the draw."""
    if not _is_early_trace(space):
        raise NotModelled
    space.note_draw_ahead()


@once_per_trace
def _is_early_trace(space: ReadSpace) -> bool:
    return space.profile.count(draw) <= _MAX_TRACES


@models_each(Random.sample, Random.choices)
def _choose(
    space: WriteSpace, method: Any, stream: ObjectVariable, /, *args: VariableTracker, **kwargs: VariableTracker
) -> Outcome:
    """Draws from numbers or strings. Each order of other items would need a segment of its own, so they break."""
    return _as_changing_items(space, _draw(space, method, stream, [*args, *kwargs.values()], tuple(kwargs)))


@models(Random.shuffle)
def _shuffle(space: ObjectSpace, stream: ObjectVariable, /, x: ListVariable) -> Outcome:
    if x.cls.value is not list:
        raise NotModelled
    items = _as_changing_items(space, _draw(space, shuffled, stream, [x], ()))
    space.apply(list.clear, x)
    space.apply(list.extend, x, items)
    return NONE


def _as_changing_items(space: ReadSpace, drawn: Any) -> ListVariable:
    if not all(type(item) in (int, float, str) for item in drawn.value):
        raise NotModelled
    space.guards.add(Length(drawn.source, len(drawn.value)))
    return ListVariable(
        [LazyVariable(Element(drawn.source, Literal(at)), item, volatile=True) for at, item in enumerate(drawn.value)]
    )
