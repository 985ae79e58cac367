"""Keeps a break inside a recursion from costing a new continuation at each depth.

A continuation names all of its frames, and a recursion has ever new stacks of them. So its outer frames are spilled:
they become a linked list, which one frame of `return_through` holds in their place. A later trace takes them up
again as it returns to them.
"""

from __future__ import annotations

import collections
import itertools
import operator
import sys
from collections.abc import Callable
from typing import Any

from tracer import reasons
from tracer.cpython.decode import decode
from tracer.cpython.instructions import Op
from tracer.events import SourceSpan
from tracer.ir.continuation import FrameValues
from tracer.reasons import AbortTrace, GraphBreak
from tracer.semantics.per_trace import PerTrace
from tracer.semantics.protocol.fields import field
from tracer.semantics.protocol.scalars import compute, constant_of, decide
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.registry import Realised, models
from tracer.semantics.space import CallSpace, Outcome, Raised, ReadSpace
from tracer.support import suspended_frames
from tracer.variables import (
    NONE,
    ConstantVariable,
    Frame,
    LazyVariable,
    TupleVariable,
    VariableTracker,
)

_FRAMES_OF_A_RECURSION = 3
"""How often a function must be on the stack to count as a recursion. Fewer may be wrappers or two nested blocks."""
_RETURNS_IN_A_SEGMENT = 8
_RETURNS = PerTrace(lambda: itertools.count(1))

_BASE = decode(suspended_frames.return_through.__code__)
_BASE_WAITS_AT = next(pc for pc, instruction in enumerate(_BASE.instructions) if instruction.op is Op.CALL)


def resumed_frame(routine: Any, pc: int, saved: FrameValues[VariableTracker]) -> Frame:
    frame = Frame(routine, saved.globals, saved.slots)
    frame.pc, frame.stack, frame.handled, frame.generator = pc, saved.stack, saved.handled, saved.generator
    for value in (*saved.slots, *saved.stack):
        if type(value) is LazyVariable:
            value.may_be_marker = True
    return frame


def spill(space: CallSpace, save: Callable[[Frame], FrameValues[VariableTracker]]) -> None:
    """Spills the frames below the innermost call of a recursion, if there is one."""
    frames = space.frames
    has_base = frames[0].routine is _BASE
    count = _count_outer_frames(space, 2 if has_base else _FRAMES_OF_A_RECURSION)
    if count <= has_base:
        return
    spilled = frames[0].slots[0] if has_base else NONE
    depth = compute(space, operator.add, _depth_of(space, spilled), ConstantVariable(count - has_base))
    if decide(space, compute(space, operator.gt, depth, ConstantVariable(limit := sys.getrecursionlimit()))):
        raise AbortTrace(reasons.TRACE_LIMIT, limit=limit, things="nested calls")
    for frame in frames[has_base:count]:
        place = ConstantVariable(frame.routine.code), ConstantVariable(frame.pc)
        spilled = TupleVariable([TupleVariable([*place, *save(frame).flat()]), depth, spilled])
    globals_ = field(space, space.literal(suspended_frames.return_through), "__globals__") or NONE
    base = Frame(_BASE, globals_, [spilled, *[NONE] * (len(_BASE.slot_names) - 1)])
    base.pc = _BASE_WAITS_AT
    frames[:count] = [base]


def _count_outer_frames(space: CallSpace, repeats: int) -> int:
    """How many frames to spill. A frame that is handling an exception stays, since the frames above must see it."""
    counts: collections.Counter[Any] = collections.Counter()
    outer = 0
    for index, frame in enumerate(space.frames):
        code = frame.routine.code
        counts[frame.routine] += not SourceSpan(code.co_filename, code.co_qualname, code.co_firstlineno).in_library
        if counts[frame.routine] >= repeats:
            outer = index
        if space.realise(frame.handled) is not NONE:
            break
    return outer


def _depth_of(space: ReadSpace, spilled: VariableTracker) -> VariableTracker:
    node = space.realise(spilled)
    if not isinstance(node, TupleVariable):
        return ConstantVariable(0)
    depth = items_of(space, node)[1]
    if type(depth) is LazyVariable:
        depth.volatile = True
    return space.realise(depth)


@models(suspended_frames.resume_spilled)
def _resume_spilled(space: CallSpace, spilled: Realised, outcome: VariableTracker, throws: bool) -> Outcome:
    if not isinstance(spilled, TupleVariable):
        if throws:
            raise Raised(space.realise(outcome))  # type: ignore[arg-type]
        return outcome
    code, pc, *values = items_of(space, spilled)
    routine = decode(constant_of(space, code))
    frame = resumed_frame(routine, constant_of(space, pc), suspended_frames.frame_values_of(routine, values))
    space.frames[-1].slots[_BASE.slot_names.index("frame")] = NONE  # Or it would keep alive what the frame drops.
    if throws:
        frame.thrown = space.realise(outcome)
    else:
        frame.stack.append(outcome)
        frame.pc += 1
    return frame


@models(suspended_frames.periodic_break)
def _periodic_break(space: ReadSpace) -> VariableTracker:
    if next(_RETURNS.of(space)) == _RETURNS_IN_A_SEGMENT:
        raise GraphBreak(reasons.DEEP_RETURN)
    return NONE
