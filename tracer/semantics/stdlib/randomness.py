"""Models of `random`. The prologue makes each draw on a copy of the state, and the epilogue makes the real draw.

So drawn numbers are inputs of the graph, and the real stream doesn't advance if a guard or the graph fails.
"""

from __future__ import annotations

import _random
from random import Random
from typing import Any

from tracer.ir.guards.sources import Computed, Element, Literal
from tracer.semantics.per_trace import once_per_trace
from tracer.semantics.protocol.scalars import scalar_source
from tracer.semantics.protocol.values import made_in_prologue
from tracer.semantics.registry import Realised, models, models_each
from tracer.semantics.space import NotModelled, Outcome, ReadSpace, WriteSpace
from tracer.support.stdlib import draw, is_plain_stream, really_draw, unseeded_stream
from tracer.variables import ClassVariable, ConstantVariable, InputScalar, LazyVariable, ObjectVariable, VariableTracker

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
    if (
        stream.source is None
        or not space.guards.guarded_call(is_plain_stream, stream)
        or not _is_within_trace_limit(space)
    ):
        raise NotModelled
    if not all(isinstance(each, (ConstantVariable, InputScalar)) and each.value is not None for each in operands):
        raise NotModelled
    if method is Random.seed and not operands:
        raise NotModelled  # With no argument, the seed comes from the system.
    before: Any = stream.fields.get("state") or LazyVariable(
        Computed(Random.getstate, (stream.source,)), stream.value.getstate()
    )
    try:
        result, state = draw(before.value, method, (*kwargs,), *(each.value for each in operands))
    except Exception:
        raise NotModelled from None
    step = Computed(draw, (before.source, Literal(method), Literal((*kwargs,)), *map(scalar_source, operands)))
    space.guards.presence(step, result)  # With other arguments, the draw may raise.
    space.undo.store(stream.fields, "state", LazyVariable(Element(step, Literal(1)), state))
    space.record_mutation(stream, really_draw, ConstantVariable(method), ConstantVariable((*kwargs,)), *operands)
    return LazyVariable(Element(step, Literal(0)), result, volatile=True)


@models(_random.Random.__new__)
def _new_stream(space: ReadSpace, cls: ClassVariable, /, *args: VariableTracker, **kwargs: VariableTracker) -> Outcome:
    if not space.guards.identity(cls.source, cls.value, Random):
        raise NotModelled
    return made_in_prologue(space, unseeded_stream)


@once_per_trace
def _is_within_trace_limit(space: ReadSpace) -> bool:
    return space.profile.count(draw) <= _MAX_TRACES


@models_each(Random.shuffle, Random.sample, Random.choices)
def _arrange(space: ReadSpace, method: Any, /, *args: VariableTracker, **kwargs: VariableTracker) -> Outcome:
    """Always breaks the graph, since each order of the items would need a segment of its own."""
    raise NotModelled
