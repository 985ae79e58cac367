"""What a model may do, as five protocols. Each function takes the smallest `space` that it needs, and mypy checks that.

    ReadSpace     looks at values, and adds guards
    CallSpace     also calls the program's code, and sees its frames
    WriteSpace    also changes objects, and logs side effects
    ObjectSpace   both: all of Python, but nothing of the graph
    GraphSpace    also adds to the graph

The interpreter implements them all. A lower layer reaches up only through the space that it is given.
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
"""A result, or the frame whose return value will be the result. Handing back a frame keeps it on the interpreter's
own stack, where a graph break inside it costs one split. `run_to_end` runs it on the spot instead."""

NO_KEYWORDS: Mapping[str, VariableTracker] = {}


class Raised(Exception):
    """The traced program raises an exception."""

    def __init__(self, exception: ExceptionVariable) -> None:
        self.exception = exception


class NotModelled(Exception):
    """A model doesn't cover these arguments. The call becomes a graph break."""


class ReadSpace(HasModelState, Protocol):
    """Looks at values. That may add guards, but it changes nothing that the program could see."""

    guards: GuardLog
    variable_builder: VariableBuilder
    profile: ValueProfile
    dynamic: bool | None
    may_break: bool
    """False under `fullgraph=True`, where to compile again is the lesser evil."""
    changed_class_attributes: dict[str, None]
    """The names that traced code has assigned on any class. Lookups of these can't use what is known from before."""
    ambient_exception: LazyVariable
    """The exception that was being handled when the segment began."""

    def realise(self, variable: VariableTracker) -> VariableTracker:
        """The variable itself, or for a lazy one the tracker of its kind. From here on that kind is guarded."""

    def literal(self, value: Any) -> VariableTracker:
        """The variable of an object that is the same on every call: a constant, or a library's function or class."""

    def constant(self, value: Any) -> VariableTracker:
        """As `literal`, and remembered. It is for the constants of a code object."""

    def specialise(self, scalar: InputScalar) -> Any:
        """The value that a changing number has on this call, which from now on it must have on every call."""

    def before_specialising(self, what: str, source: Source, value: Hashable, has_changed: bool = False) -> None:
        """Breaks the graph instead of a guard that would fail on most calls. `what` has a `{}` for the source."""

    def user_site(self) -> Hashable:
        """The instruction that the innermost of the user's frames is at, as the profile knows it."""

    def compute_symbolic(
        self, function: Callable[..., Any], operands: Sequence[VariableTracker]
    ) -> VariableTracker | None:
        """The part of `scalars.compute` that is for operands which aren't constant."""

    def key_of(self, variable: VariableTracker) -> Hashable:
        """What stands for an object among the keys of a dict or set. Raises TypeError if it has no hash."""

    def error(self, kind: type[BaseException], *args: Any) -> Raised:
        """An error of a builtin class, to be raised. Its arguments are constants or variables."""


class CallSpace(ReadSpace, Protocol):
    """Calls things as the program would, so the callee may do anything."""

    frames: list[Frame]
    callee: FunctionVariable
    """The Python function whose model is starting, for one that needs its closure or falls back on its code."""

    def start_call(
        self,
        callee: VariableTracker,
        args: Sequence[VariableTracker],
        kwargs: Mapping[str, VariableTracker] = NO_KEYWORDS,
    ) -> Outcome: ...

    def run_to_end(self, outcome: Outcome) -> VariableTracker:
        """The result. A graph break in a frame that runs here takes back the whole call that the model is in."""

    def call(self, callee: VariableTracker, /, *args: VariableTracker, **kwargs: VariableTracker) -> VariableTracker:
        """`start_call` and then `run_to_end`."""

    def apply(
        self, function: Callable[..., Any], /, *args: VariableTracker, **kwargs: VariableTracker
    ) -> VariableTracker:
        """As `call`, for a real function such as a builtin or a polyfill."""

    def tail_call(self, function: Callable[..., Any], /, *args: VariableTracker, **kwargs: VariableTracker) -> Outcome:
        """As `apply`, for a model whose own result is the result of this call."""

    def get_native_attribute(self, descriptor: Any, owner: VariableTracker) -> Outcome:
        """Runs the model that `@reads` has registered."""

    def set_native_attribute(self, descriptor: Any, owner: VariableTracker, value: VariableTracker) -> Outcome:
        """Runs the model that `@writes` has registered."""

    def user_frames(self, count: int) -> VariableTracker:
        """The innermost of the user's frames, as `support.output.call_from` takes them."""

    def handled_exception(self) -> VariableTracker:
        """What `sys.exception()` gives."""

    def is_catching(self) -> bool:
        """Whether an `except` clause may receive an exception that is raised here."""


class WriteSpace(ReadSpace, Protocol):
    """Changes objects. Every change to a variable goes through `undo`, since a graph break takes the call back."""

    undo: UndoLog
    side_effects: SideEffects
    finalisable: dict[VariableTracker, None]
    """The objects that may have code to run when they are dropped. See `interpreter/lifetimes.py`."""

    def record_mutation(self, target: ObjectVariable, function: Callable[..., Any], *args: VariableTracker) -> None:
        """Notes that `function(target, *args)` has been modelled. If the target exists, that is a side effect."""

    def touch(self, target: VariableTracker) -> None:
        """Notes that the target may have let go of something."""

    def watch_lifetime(self, watched: VariableTracker) -> None:
        """Adds an object to `finalisable`."""

    def work_recorded(self) -> tuple[int, int]:
        """How many side effects and operators there are. Code that leaves this as it was has only computed a value."""


class ObjectSpace(CallSpace, WriteSpace, Protocol):
    """All that Python's object protocol and the models of builtins may use."""


class GraphSpace(ObjectSpace, Protocol):
    """Also records tensor operators."""

    graph: GraphBuilder
    sizes: Sizes
    modes: ModeTracker
    inference: ShapeInference
    gradients: Gradients
    aliasing: AliasTracker
    rollback: RollbackPlanner
    tensor_class: ClassVariable

    def before_possible_failure(self, name: str, *, is_custom: bool = False) -> None:
        """For the next node of the graph. It is a break if plain Python couldn't take over at a fair cost."""


Model = Callable[[GraphSpace, Sequence[VariableTracker], Mapping[str, VariableTracker]], Outcome]
"""What runs in place of a callable. It takes the space, the call's arguments and its keywords."""
