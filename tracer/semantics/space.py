"""The Space: a recording, plus the one thing that semantics needs from the interpreter, which is to run frames."""

from __future__ import annotations

import abc
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import CodeType
from typing import Any, Protocol

import torch

from tracer import reasons
from tracer.ir.guards.render import spell
from tracer.ir.guards.sources import Computed, Literal, Source
from tracer.ir.value_profile import ValueProfile
from tracer.reasons import GraphBreak
from tracer.recording.recording import Recording
from tracer.semantics.per_trace import PerTrace
from tracer.support.suspended_frames import return_through
from tracer.variables import (
    NONE,
    ConstantVariable,
    ExceptionVariable,
    Frame,
    FunctionVariable,
    LazyVariable,
    ObjectVariable,
    Site,
    TupleVariable,
    VariableTracker,
    fixed_class,
)

Outcome = VariableTracker | Frame
"""A result, or the frame whose return value will be the result. Handing back a frame keeps it on the interpreter's
own stack, where a graph break inside it costs one split. `Space.run_to_end` runs it on the spot instead."""

NO_KEYWORDS: Mapping[str, VariableTracker] = {}
_MODULE_CALL = torch.nn.Module._call_impl.__code__


class Raised(Exception):  # noqa: N818
    """The traced program raises an exception."""

    def __init__(self, exception: ExceptionVariable) -> None:
        self.exception = exception


class NotModelled(Exception):  # noqa: N818
    """A model doesn't cover these arguments. The call becomes a graph break."""


Model = Callable[["Space", Sequence[VariableTracker], Mapping[str, VariableTracker]], Outcome]
"""What runs in place of a callable. It takes the space, the call's arguments and its keywords."""


class Models(Protocol):
    """What `catalogue.py` offers. It imports every model, so models reach it only through the space."""

    def model_of(self, target: Any) -> Model | None: ...

    def model_of_function(self, code: CodeType, function: Any) -> Model | None: ...

    def getter_of(self, descriptor: Any) -> Model: ...

    def setter_of(self, descriptor: Any) -> Model: ...


class Space(Recording, abc.ABC):
    models: Models

    def __init__(self, profile: ValueProfile, dynamic: bool | None) -> None:
        self.frames: list[Frame] = []
        super().__init__(profile, dynamic)
        self.realise = self.variable_builder.realise
        self.literal = self.variable_builder.literal
        self.tensor_class = self.variable_builder.build_class(Literal(torch.Tensor), torch.Tensor)
        self.ambient_exception = LazyVariable(Computed(sys.exception, ()), sys.exception())
        self.changed_class_attributes: dict[str, None] = {}
        self.finalisable: dict[VariableTracker, None] = {}
        """The objects that may have code to run when they are dropped. See `tracer.interpreter.lifetimes`."""
        self.touched: list[VariableTracker] = []
        """The objects that have changed since the mortals were last looked for."""
        self.may_break = True
        """False under `fullgraph=True`, where to compile again is the lesser evil."""
        self.callee = FunctionVariable()
        """The Python function whose model is starting, for one that needs its closure or falls back on its code."""
        self._constants: dict[int, tuple[VariableTracker, Any]] = {}
        self.model_state: dict[PerTrace[Any], Any] = {}

    @abc.abstractmethod
    def start_call(
        self,
        callee: VariableTracker,
        args: Sequence[VariableTracker],
        kwargs: Mapping[str, VariableTracker] = NO_KEYWORDS,
    ) -> Outcome:
        """Starts a call."""

    @abc.abstractmethod
    def run_to_end(self, outcome: Outcome) -> VariableTracker:
        """The result. A graph break in a frame that runs here takes back the whole call that the model is in."""

    @abc.abstractmethod
    def key_of(self, variable: VariableTracker) -> Hashable:
        """What stands for an object among the keys of a dict or set. Raises TypeError if it has no hash."""

    def call(self, callee: VariableTracker, /, *args: VariableTracker, **kwargs: VariableTracker) -> VariableTracker:
        return self.run_to_end(self.start_call(callee, args, kwargs))

    def apply(
        self, function: Callable[..., Any], /, *args: VariableTracker, **kwargs: VariableTracker
    ) -> VariableTracker:
        """Calls a real function, such as a builtin or a polyfill, on variables."""
        return self.run_to_end(self.start_call(self.literal(function), args, kwargs))

    def tail_call(self, function: Callable[..., Any], /, *args: VariableTracker, **kwargs: VariableTracker) -> Outcome:
        """As `apply`, for a model whose own result is the result of this call."""
        return self.start_call(self.literal(function), args, kwargs)

    def constant(self, value: Any) -> VariableTracker:
        """The variable of one of a code object's constants, or of a function that an instruction applies."""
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
        """The innermost of the user's frames, as `tracer.support.output.call_from` takes them."""
        frames = [frame for frame in reversed(self.frames) if not frame.routine.is_own][:count]
        return TupleVariable(
            TupleVariable([ConstantVariable(frame.routine.code), ConstantVariable(frame.pc), frame.globals])
            for frame in frames
        )

    def user_site(self) -> Hashable:
        frame = next((frame for frame in reversed(self.frames) if not frame.routine.is_own), None)
        return frame and (id(frame.routine.code), frame.pc)

    def before_specialising(self, what: str, source: Source, value: Hashable, has_changed: bool = False) -> None:
        """Breaks the graph instead of a guard that would fail on most calls. `what` has a `{}` for the source."""
        if self.may_break and self.profile.keeps_changing(self.user_site(), source, value, has_changed):
            raise GraphBreak(reasons.CHANGING_VALUE, value=what.format(f"`{spell(source)}`"))

    def record_mutation(self, target: ObjectVariable, function: Callable[..., Any], *args: VariableTracker) -> None:
        """Notes that `function(target, *args)` has been modelled. If the target exists, that is an effect."""
        self.touch(target)
        if not target.changed:
            self.undo.assign(target, "changed", True)
        if self.side_effects.is_materialised(target):
            self.guards.note_change(target)
            self.side_effects.effect(function, target, *args)

    def touch(self, target: VariableTracker) -> None:
        """Notes that the target may have let go of something."""
        if self.finalisable:
            self.touched.append(target)

    def watch_lifetime(self, watched: VariableTracker) -> None:
        self.undo.store(self.finalisable, watched, None)

    def handled_exception(self) -> VariableTracker:
        """What `sys.exception()` gives."""
        for frame in reversed(self.frames):
            if self.realise(frame.handled) is not NONE:
                return frame.handled
        return self.ambient_exception

    def is_catching(self) -> bool:
        """Whether an `except` clause may receive an exception that is raised here."""
        frames = filter(_may_end_an_exception, self.frames)
        handlers = (frame.routine.instructions[frame.pc].handler for frame in frames)
        return any(handler is not None and handler.catches for handler in handlers)

    def before_possible_failure(self, name: str, *, is_custom: bool = False) -> None:
        """For the next node of the graph. It is a break if plain Python couldn't take over at a fair cost."""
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
        """An error of a builtin class, to be raised. Its arguments are constants or variables."""
        items = [arg if isinstance(arg, VariableTracker) else ConstantVariable(arg) for arg in args]
        exception = ExceptionVariable(
            fixed_class(kind), args=TupleVariable(items), __context__=self.handled_exception()
        )
        if kind is StopIteration and items:
            exception.fields["value"] = items[0]
        return Raised(exception)


def _may_end_an_exception(frame: Frame) -> bool:
    """Polyfills catch only the likes of StopIteration, and the `except` around a module with hooks raises again."""
    code = frame.routine.code
    return code is return_through.__code__ if frame.routine.is_own else code is not _MODULE_CALL
