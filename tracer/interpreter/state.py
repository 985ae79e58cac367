"""The state of a trace under way: a recording, plus the frames. It implements `semantics/space.py`."""

from __future__ import annotations

import abc
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch

from tracer import reasons
from tracer.cpython.iterators import SEQUENCE_ITERATORS
from tracer.ir.continuation import ResumePoint
from tracer.ir.guards.predicates import Equal
from tracer.ir.guards.render import spell
from tracer.ir.guards.sources import Computed, Literal, Source
from tracer.ir.value_profile import ValueProfile
from tracer.reasons import GraphBreak
from tracer.recording.recording import Recording
from tracer.semantics.per_trace import PerTrace
from tracer.semantics.space import NO_KEYWORDS, Outcome, Raised
from tracer.support.suspended_frames import return_through
from tracer.variables import (
    NONE,
    ConstantVariable,
    ExceptionVariable,
    Frame,
    FunctionVariable,
    InputScalar,
    LazyVariable,
    ObjectVariable,
    Site,
    TupleVariable,
    VariableTracker,
    fixed_class,
)

_LOOP_ITERATORS = {*SEQUENCE_ITERATORS, enumerate, zip}
_MODULE_CALL = torch.nn.Module._call_impl.__code__


class TraceState(Recording, abc.ABC):
    """The part of `GraphSpace` that runs none of the program's code. `semantics/space.py` documents its members."""

    def __init__(self, profile: ValueProfile, dynamic: bool | None) -> None:
        self.frames: list[Frame] = []
        super().__init__(profile, dynamic)
        self.realise = self.variable_builder.realise
        self.literal = self.variable_builder.literal
        self.tensor_class = self.variable_builder.build_class(Literal(torch.Tensor), torch.Tensor)
        self.ambient_exception = LazyVariable(Computed(sys.exception, ()), sys.exception())
        self.changed_class_attributes: dict[str, None] = {}
        self.finalisable: dict[VariableTracker, None] = {}
        self.touched: list[VariableTracker] = []
        """The objects that have changed since `lifetimes.py` last looked for what holds the finalisable ones."""
        self.is_fullgraph = False
        self.may_break = True
        self.resumed_at: Sequence[ResumePoint] = ()
        """Where the segment began, unless that was at a call."""
        self.callee = FunctionVariable()
        self.model_state: dict[PerTrace[Any], Any] = {}
        self._constants: dict[int, tuple[VariableTracker, Any]] = {}

    @abc.abstractmethod
    def start_call(
        self,
        callee: VariableTracker,
        args: Sequence[VariableTracker],
        kwargs: Mapping[str, VariableTracker] = NO_KEYWORDS,
    ) -> Outcome: ...

    @abc.abstractmethod
    def run_to_end(self, outcome: Outcome) -> VariableTracker: ...

    def call(self, callee: VariableTracker, /, *args: VariableTracker, **kwargs: VariableTracker) -> VariableTracker:
        return self.run_to_end(self.start_call(callee, args, kwargs))

    def apply(
        self, function: Callable[..., Any], /, *args: VariableTracker, **kwargs: VariableTracker
    ) -> VariableTracker:
        return self.run_to_end(self.start_call(self.literal(function), args, kwargs))

    def tail_call(self, function: Callable[..., Any], /, *args: VariableTracker, **kwargs: VariableTracker) -> Outcome:
        return self.start_call(self.literal(function), args, kwargs)

    def constant(self, value: Any) -> VariableTracker:
        known = self._constants.get(id(value))
        if known is None:
            variable = self.literal(value)
            known = self._constants[id(value)] = variable, value
        return known[0]

    def site(self) -> Site | None:
        if not self.frames:
            return None
        return self.frames[-1].site()

    def user_frames(self, count: int) -> VariableTracker:
        frames = [frame for frame in reversed(self.frames) if not frame.routine.is_own][:count]
        return TupleVariable(
            TupleVariable([ConstantVariable(frame.routine.code), ConstantVariable(frame.pc), frame.globals])
            for frame in frames
        )

    def user_site(self) -> Hashable:
        frame = next((frame for frame in reversed(self.frames) if not frame.routine.is_own), None)
        return frame and (id(frame.routine.code), frame.pc)

    def has_come_round(self) -> bool:
        if not (self.graph.operators and 0 < len(self.resumed_at) <= len(self.frames)):
            return False
        pairs = zip(self.resumed_at, self.frames, strict=False)
        return all(frame.pc == point.pc and frame.routine is point.routine for point, frame in pairs)

    def resumes_with_iterator(self) -> bool:
        return bool(self.resumed_at) and not self.graph.operators and type(self.arguments[-1].value) in _LOOP_ITERATORS

    def before_specialising(self, what: str, source: Source, value: Hashable, has_changed: bool = False) -> None:
        if self.may_break and self.profile.keeps_changing(self.user_site(), source, value, has_changed):
            raise GraphBreak(reasons.CHANGING_VALUE, value=what.format(f"`{spell(source)}`"))

    def specialise(self, scalar: InputScalar) -> Any:
        if not scalar.is_specialised:
            self.before_specialising("the value of {}", scalar.source, scalar.value, scalar.kind is not bool)
            scalar.is_specialised = True
            self.guards.add(Equal(scalar.source, scalar.value))
            self.sizes.specialise(scalar)
        return scalar.value

    def note_draw_ahead(self) -> None:
        if self.graph.runs_python:
            raise GraphBreak(reasons.EAGER_KERNEL, operator="random", cause="a custom operator may draw first")
        self.undo.assign(self.graph, "follows_a_draw", True)

    def work_recorded(self) -> tuple[int, int]:
        return len(self.side_effects.statements), self.graph.operators

    def record_mutation(self, target: ObjectVariable, function: Callable[..., Any], *args: VariableTracker) -> None:
        self.touch(target)
        if not target.changed:
            self.undo.assign(target, "changed", True)
        if self.side_effects.is_materialised(target):
            self.guards.note_change(target)
            self.side_effects.effect(function, target, *args)

    def touch(self, target: VariableTracker) -> None:
        if self.finalisable:
            self.touched.append(target)

    def watch_lifetime(self, watched: VariableTracker) -> None:
        self.undo.store(self.finalisable, watched, None)

    def handled_exception(self) -> VariableTracker:
        for frame in reversed(self.frames):
            if self.realise(frame.handled) is not NONE:
                return frame.handled
        return self.ambient_exception

    def is_catching(self) -> bool:
        frames = filter(_may_end_an_exception, self.frames)
        handlers = (frame.routine.instructions[frame.pc].handler for frame in frames)
        return any(handler is not None and handler.catches for handler in handlers)

    def before_possible_failure(self, name: str, *, is_custom: bool = False) -> None:
        rollback = self.rollback
        if (rollback.has_exchanged or rollback.has_changed_history) and (rollback.must_rerun or self.is_catching()):
            raise GraphBreak(reasons.MAY_FAIL, operator=name)
        # A chain of custom operators would otherwise break at each link.
        goes_on = rollback.can_save or (is_custom and rollback.can_save_inputs and not rollback.has_exchanged)
        if self.may_break and not goes_on:
            raise GraphBreak(reasons.MAY_FAIL, operator=name)
        if self.is_catching():
            self.undo.assign(rollback, "is_handled", True)
        rollback.note_possible_failure(len(self.side_effects.statements))

    def error(self, kind: type[BaseException], *args: Any) -> Raised:
        items = [arg if isinstance(arg, VariableTracker) else ConstantVariable(arg) for arg in args]
        exception = ExceptionVariable(
            fixed_class(kind), args=TupleVariable(items), __context__=self.handled_exception()
        )
        if kind is StopIteration and items:
            exception.fields["value"] = items[0]
        return Raised(exception)


def _may_end_an_exception(frame: Frame) -> bool:
    """Whether a handler in this frame may swallow an operator's exception.

    Polyfills catch only the likes of StopIteration, and the `except` around a module with hooks raises again.
    """
    code = frame.routine.code
    return code is return_through.__code__ if frame.routine.is_own else code is not _MODULE_CALL
