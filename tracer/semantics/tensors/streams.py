"""Models of draws from a stream of the program's own: a `torch.Generator`, or one of NumPy's.

As with `random`, the prologue draws on a copy, and the numbers are inputs of the graph. The epilogue then moves the
real stream on. So a draw whose arguments only the graph knows, as in `multinomial`, is a break.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from tracer import reasons
from tracer.ir.guards.sources import Computed, Element, Literal, Source
from tracer.ir.modes import GRAD
from tracer.reasons import GraphBreak
from tracer.recording.guard_log import source_of
from tracer.semantics.per_trace import PerTrace
from tracer.semantics.registry import models_each
from tracer.semantics.space import GraphSpace, NotModelled
from tracer.semantics.stdlib.randomness import before_drawing_ahead, known_ahead
from tracer.semantics.tensors.operators import record_operator
from tracer.support.streams import draw_from_copy, is_own_generator, set_state_of_stream, state_of_stream
from tracer.variables import NONE, LazyVariable, VariableTracker

_STATES = PerTrace[dict[VariableTracker, LazyVariable]](dict)
"""The state that the draws so far have left each stream in."""


@models_each(torch.rand, torch.randn, torch.randint, torch.randperm)
def _new_random_tensor(
    space: GraphSpace, function: Any, /, *args: VariableTracker, **kwargs: VariableTracker
) -> VariableTracker:
    generator = space.realise(kwargs.get("generator", NONE))
    if generator is NONE:
        return record_operator(space, function, args, kwargs)
    del kwargs["generator"]
    # The prologue runs under the modes that the segment starts with.
    if generator.cls.value is not torch.Generator or space.modes.changed.keys() - {GRAD} or space.modes.transforms:
        raise NotModelled
    if generator.source is None or space.modes.at_entry.function_modes or "requires_grad" in kwargs:
        raise NotModelled
    if not space.guards.guarded_call_once(is_own_generator, generator):
        raise GraphBreak(reasons.EAGER_KERNEL, operator=function.__name__, cause="it is handed the default generator")
    operands = [known_ahead(space, each) for each in (*args, *kwargs.values())]
    return draw_ahead(space, generator, function, tuple(kwargs), operands)


def draw_ahead(
    space: GraphSpace, stream: Any, function: Any, names: tuple[str, ...], operands: Sequence[tuple[Source, Any]]
) -> VariableTracker:
    """`operands` has the source and the value of each argument. The last ones are passed by `names`."""
    before_drawing_ahead(space)
    states, at = _STATES.of(space), source_of(stream)
    before: Any = states.get(stream) or LazyVariable(Computed(state_of_stream, (at,)), state_of_stream(stream.value))
    given = [*((Literal(each), each) for each in (function, names)), *operands]
    try:
        result, state = draw_from_copy(stream.value, before.value, *(value for _, value in given))
    except Exception:
        raise NotModelled from None
    step = Computed(draw_from_copy, (at, before.source, *(source for source, _ in given)))
    space.guards.presence(step, result)  # With other arguments, the draw may raise.
    space.undo.store(states, stream, after := LazyVariable(Element(step, Literal(1)), state))
    space.record_mutation(stream, set_state_of_stream, after)
    return LazyVariable(Element(step, Literal(0)), result, volatile=True)
