"""What a model may do, as five protocols. Each function takes the smallest `space` that it needs, and mypy checks that.

    ReadSpace     realises values, and adds guards
    CallSpace     also calls the program's code, and sees its frames
    WriteSpace    also changes objects, and logs side effects
    ObjectSpace   both: all of Python, but no tensor operator
    GraphSpace    also adds to the graph

The space is the interpreter, like Dynamo's `tx`, and implements them all. A lower layer reaches up only through the
space that it is given.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Protocol

from tracer.ir.guards.sources import Source
from tracer.ir.value_profile import ValueProfile
from tracer.recording.aliasing import AliasTracker
from tracer.recording.gradients import Gradients
from tracer.recording.graph import GraphBuilder
from tracer.recording.guard_log import GuardLog
from tracer.recording.modes import ModeTracker
from tracer.recording.rollback import RollbackPlanner
from tracer.recording.shape_inference import ShapeInference
from tracer.recording.side_effects import SideEffects
from tracer.recording.sizes import Sizes
from tracer.recording.undo import UndoLog
from tracer.recording.variable_builder import VariableBuilder
from tracer.semantics.per_trace import HasModelState
from tracer.variables import (
    ClassVariable,
    ExceptionVariable,
    Frame,
    FunctionVariable,
    InputScalar,
    LazyVariable,
    ObjectVariable,
    VariableTracker,
)

Outcome = VariableTracker | Frame
"""What a model returns: a result, or the frame whose return value will be the result. A returned frame runs on the
interpreter's own stack, where a graph break inside it costs one split. `run_to_end` runs it on the spot instead."""

NO_KEYWORDS: Mapping[str, VariableTracker] = {}


class Raised(Exception):
    """Carries an exception of the traced program through the tracer's own code."""

    def __init__(self, exception: ExceptionVariable) -> None:
        self.exception = exception


class NotModelled(Exception):
    """Says that a model doesn't cover these arguments. The call becomes a graph break, and runs natively."""


class ReadSpace(HasModelState, Protocol):
    """Lets a model realise and inspect values. That may add guards, but changes nothing that the program can see."""

    guards: GuardLog
    variable_builder: VariableBuilder
    profile: ValueProfile
    dynamic: bool | None
    is_fullgraph: bool
    may_break: bool
    """Whether an optional graph break is allowed. Under `fullgraph=True` it isn't, and recompiling is preferred."""
    changed_class_attributes: dict[str, None]
    """The names that traced code has assigned on any class. Lookups of these can't use earlier results."""
    ambient_exception: LazyVariable
    """The exception that was being handled when the segment began."""

    def realise(self, variable: VariableTracker) -> VariableTracker:
        """The variable itself, or for a lazy one the tracker of its kind. From here on that kind is guarded."""

    def literal(self, value: Any) -> VariableTracker:
        """The variable of an object that is the same on every call: a constant, or a library's function or class."""

    def constant(self, value: Any) -> VariableTracker:
        """As `literal`, but memoised by identity. This is for the constants of a code object."""

    def specialise(self, scalar: InputScalar) -> Any:
        """Guards that a changing number always has the value that it has on this call, and gives that value."""

    def before_specialising(self, what: str, source: Source, value: Hashable, has_changed: bool = False) -> None:
        """Breaks the graph if the value profile shows that a guard on this value would fail on most calls.

        `what` describes the value in the break's message, and has a `{}` for the source.
        """

    def user_site(self) -> Hashable:
        """The current instruction of the user's innermost frame, as a key for the value profile."""

    def has_come_round(self) -> bool:
        """Whether the frames are back where the segment began, with operators since, as in a loop that has been cut."""

    def resumes_with_iterator(self) -> bool:
        """Whether the segment began with a native call that made a builtin iterator, and has done no work since."""

    def compute_symbolic(
        self, function: Callable[..., Any], operands: Sequence[VariableTracker]
    ) -> VariableTracker | None:
        """The symbolic case of `scalars.compute`. Gives None if the operands are constant or must be specialised.

        The call is pure, but the interpreter may record it in the graph or the epilogue, whatever the caller's space.
        """

    def key_of(self, variable: VariableTracker) -> Hashable:
        """The `Key` that stands for an object in a dict or set. An unhashable object is the program's TypeError."""

    def error(self, kind: type[BaseException], *args: Any) -> Raised:
        """Makes a builtin exception of the traced program, to be raised. `args` are real constants or variables."""


class CallSpace(ReadSpace, Protocol):
    """Lets a model make calls as the program would, so the callee may do anything."""

    frames: list[Frame]
    callee: FunctionVariable
    """The Python function whose model is starting. The model may read its closure, or trace its code after all."""

    def start_call(
        self,
        callee: VariableTracker,
        args: Sequence[VariableTracker],
        kwargs: Mapping[str, VariableTracker] = NO_KEYWORDS,
    ) -> Outcome:
        """Traces a call as far as its result, or as far as a frame that has yet to run."""

    def run_to_end(self, outcome: Outcome) -> VariableTracker:
        """Gives an outcome's result, running its frame if it is one. A break in there takes back the model's call."""

    def call(self, callee: VariableTracker, /, *args: VariableTracker, **kwargs: VariableTracker) -> VariableTracker:
        """Traces a call to its result: `start_call` and then `run_to_end`."""

    def apply(
        self, function: Callable[..., Any], /, *args: VariableTracker, **kwargs: VariableTracker
    ) -> VariableTracker:
        """As `call`, for a real function such as a builtin or a polyfill."""

    def tail_call(self, function: Callable[..., Any], /, *args: VariableTracker, **kwargs: VariableTracker) -> Outcome:
        """As `start_call`, for a real function. The model returns the outcome as its own."""

    def get_native_attribute(self, descriptor: Any, owner: VariableTracker) -> Outcome:
        """Runs the model that `@reads` has registered."""

    def set_native_attribute(self, descriptor: Any, owner: VariableTracker, value: VariableTracker) -> Outcome:
        """Runs the model that `@writes` has registered."""

    def user_frames(self, count: int) -> VariableTracker:
        """The user's innermost `count` frames, in the form that `support.output.call_from` takes."""

    def handled_exception(self) -> VariableTracker:
        """What `sys.exception()` gives."""

    def is_catching(self) -> bool:
        """Whether an `except` clause may receive an exception that is raised here."""


class WriteSpace(ReadSpace, Protocol):
    """Lets a model change objects. Every change goes through `undo`, since a graph break takes the call back."""

    undo: UndoLog
    side_effects: SideEffects
    finalisable: dict[VariableTracker, None]
    """The objects that may have code to run when they are dropped. See `interpreter/lifetimes.py`."""

    def record_mutation(self, target: ObjectVariable, function: Callable[..., Any], *args: VariableTracker) -> None:
        """Marks the target as changed. If it is materialised, logs `function(target, *args)` as a side effect."""

    def touch(self, target: VariableTracker) -> None:
        """Notes that the target may have dropped a reference, which may end the life of a finalisable object."""

    def watch_lifetime(self, watched: VariableTracker) -> None:
        """Adds an object to `finalisable`."""

    def note_draw_ahead(self) -> None:
        """Notes that the prologue draws from a copy of a stream. Breaks if the graph may have drawn from it."""

    def work_recorded(self) -> tuple[int, int]:
        """Counts the side effects and operators so far. Code that adds to neither has only computed a value."""


class ObjectSpace(CallSpace, WriteSpace, Protocol):
    """All that Python's object protocol and the models of builtins may use."""


class GraphSpace(ObjectSpace, Protocol):
    """Lets a model also add tensor operators to the graph."""

    graph: GraphBuilder
    sizes: Sizes
    modes: ModeTracker
    inference: ShapeInference
    gradients: Gradients
    aliasing: AliasTracker
    rollback: RollbackPlanner
    tensor_class: ClassVariable

    def before_possible_failure(self, name: str, *, is_custom: bool = False) -> None:
        """Notes that the graph's next node may raise. Breaks instead if a rollback would be wrong or too costly."""


Model = Callable[[GraphSpace, Sequence[VariableTracker], Mapping[str, VariableTracker]], Outcome]
"""What runs in place of a callable. It takes the space, the call's arguments and its keywords."""
