"""Decides which loops aren't unrolled.

Such a loop ends the segment at its head. The next segment then runs from head to head, and serves every turn, whatever
their number. A cut is a graph break like any other, so it can cost time but not change a result.
"""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from tracer import reasons
from tracer.cpython.iterators import RANGE_ITERATOR
from tracer.ir.guards.predicates import Equal
from tracer.ir.guards.sources import Computed, Literal
from tracer.reasons import GraphBreak
from tracer.recording.guard_log import source_of
from tracer.semantics.per_trace import PerTrace
from tracer.semantics.protocol.sequences import LONG
from tracer.semantics.space import ReadSpace, WriteSpace
from tracer.variables import ConstantVariable, InputScalar, RealIterator, VariableTracker

_MOST_OPERATORS = 20_000
"""Tracing this many takes several seconds."""
_MOST_TURNS = 2_000
"""Each turn also brings inputs, guards and side effects, however few its operators are."""
_OPERATORS_OF_A_SAMPLE = 128
"""A loop is judged by this many operators, and by two turns at least, since it may be left early."""
_OPERATORS_OF_A_CALL = 32
"""A segment with fewer spends much of its time on being called, so it takes several turns."""
_MOST_TURNS_OF_A_CALL = 8
"""A test such as `step % 100 == 0` makes a segment for each position among them."""


@dataclass
class _Progress:
    operators_at_start: int
    turns: int = 0


_LOOPS = PerTrace[dict[Hashable, _Progress]](dict)
_RANGE_SITES = PerTrace[dict[range, Hashable]](dict)
_MORE_TURNS = PerTrace[dict[RealIterator, int]](dict)


def note_range(space: ReadSpace, numbers: range) -> None:
    """Notes where a range is made, in case a loop over it turns out to add operators."""
    _RANGE_SITES.of(space)[numbers] = space.user_site()


def before_fixing_count(space: ReadSpace, numbers: Sequence[VariableTracker], count: int) -> None:
    """Breaks rather than specialise the `numbers` behind a large `count` of turns, if one of them has changed."""
    if count >= LONG and space.may_break:
        for number in numbers:
            if isinstance(number, InputScalar) and not number.is_specialised:
                # Under `dynamic=True` a number is symbolic before it has changed.
                if not space.dynamic or space.profile.changes(number.source, "turns", number.value):
                    raise GraphBreak(reasons.LONG_LOOP, cause="its number of turns changes")


def before_step(space: WriteSpace, iterator: VariableTracker, left: int) -> None:
    """Breaks if the `left` turns that an iterator has yet to give are too many, or would add too many operators."""
    turns, operators = _note_turn(space, iterator)
    if turns == 2 and operators and type(walked := getattr(iterator, "sequence", None)) is ConstantVariable:
        if type(walked.value) is range and walked.value in _RANGE_SITES.of(space):
            space.profile.tensor_ranges.add(_RANGE_SITES.of(space)[walked.value])
    if turns >= 2 and operators >= _OPERATORS_OF_A_SAMPLE and space.may_break:
        if left > _MOST_TURNS:
            raise GraphBreak(reasons.LONG_LOOP, cause=f"it has over {_MOST_TURNS:,} turns")
        if operators * left > _MOST_OPERATORS * turns:
            raise GraphBreak(reasons.LONG_LOOP, cause=f"it would add over {_MOST_OPERATORS:,} operators")


def before_step_from_outside(space: WriteSpace, iterator: RealIterator) -> None:
    """Breaks if the loop has been cut already, and this segment has had its share of the turns."""
    if space.resumes_with_iterator() or (space.has_come_round() and not _takes_another_turn(space, iterator)):
        raise GraphBreak(reasons.LONG_LOOP, cause="it has been cut at an earlier turn")


def at_back_edge(space: WriteSpace, loop: Hashable) -> GraphBreak | None:
    """The break, if it is time for one, for a loop whose length can't be seen ahead."""
    turns, operators = _note_turn(space, loop)
    if turns >= 2 and operators > _MOST_OPERATORS and space.may_break:
        return GraphBreak(reasons.LONG_LOOP, cause=f"it has added over {_MOST_OPERATORS:,} operators")
    return GraphBreak(reasons.LONG_LOOP, cause="it has been cut at an earlier turn") if space.has_come_round() else None


def _note_turn(space: WriteSpace, loop: Hashable) -> tuple[int, int]:
    """Counts the turns and the operators since the loop was first noted."""
    operators, loops = space.work_recorded()[1], _LOOPS.of(space)
    progress = loops.get(loop) or loops.setdefault(loop, _Progress(operators, -1))
    progress.turns += 1
    return progress.turns, operators - progress.operators_at_start


def _takes_another_turn(space: WriteSpace, iterator: RealIterator) -> bool:
    """Whether short turns over a range are taken several at a time, and this segment hasn't had all of them."""
    if iterator.taken:
        return iterator.taken < _MORE_TURNS.of(space).get(iterator, 0)
    per_turn = space.work_recorded()[1]
    more = per_turn and min(_OPERATORS_OF_A_CALL // per_turn, _MOST_TURNS_OF_A_CALL) - 1
    if more < 1 or iterator.cls.value is not RANGE_ITERATOR:
        return False
    has_enough = operator.length_hint(iterator.value) >= more
    left = Computed(operator.length_hint, (source_of(iterator),))
    space.guards.add(Equal(Computed(operator.ge, (left, Literal(more))), has_enough))
    _MORE_TURNS.of(space)[iterator] = more
    return has_enough
