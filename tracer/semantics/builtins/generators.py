"""Models of the methods of generators. Resuming a generator puts its frame on the interpreter's stack."""

from __future__ import annotations

from types import GeneratorType

from tracer import reasons
from tracer.cpython import intrinsics
from tracer.cpython.flow import is_delegating
from tracer.cpython.frames import BEFORE_START
from tracer.cpython.versions import CLOSE_GIVES_RESULT, CONVERTS_STOP_BEFORE_START
from tracer.reasons import GraphBreak
from tracer.semantics.protocol import polyfills
from tracer.semantics.protocol.classes import is_subclass, lookup
from tracer.semantics.protocol.descriptors import stored_fields
from tracer.semantics.protocol.iteration import steps
from tracer.semantics.protocol.operators import is_identical
from tracer.semantics.protocol.tracebacks import extend_traceback, traceback_of
from tracer.semantics.registry import Realised, models
from tracer.semantics.space import (
    NotModelled,
    ObjectSpace,
    Outcome,
    Raised,
    ReadSpace,
    WriteSpace,
)
from tracer.support.generators import SuspendedGenerator
from tracer.variables import (
    NONE,
    TRUE,
    ClassVariable,
    ExceptionVariable,
    Frame,
    GeneratorVariable,
    VariableTracker,
    boolean,
    fixed_class,
)

stored_fields(GeneratorType, "__name__", "__qualname__")


def set_state(space: WriteSpace, generator: GeneratorVariable, frame: Frame | None, running: bool = False) -> None:
    """Records that a generator is suspended at `frame`, or, with no frame, that it is running or has finished."""
    for name, value in (("frame", frame), ("running", running), ("started", True)):
        space.undo.assign(generator, name, value)
    space.touch(generator)
    if space.side_effects.is_materialised(generator):
        space.guards.note_change(generator)
        space.side_effects.store_frame_later(generator)
    elif frame is not None and is_delegating(frame.routine, frame.pc) and _needs_closing(space, frame.stack[-1]):
        space.watch_lifetime(generator)


def _needs_closing(space: WriteSpace, delegate: VariableTracker) -> bool:
    """Whether closing this `yield from` delegate may run code. Closing a generator closes its delegate too."""
    if delegate.source is None and isinstance(delegate, GeneratorVariable):
        return delegate in space.finalisable or space.side_effects.is_materialised(delegate)
    return lookup(space, space.realise(delegate).cls, "close") is not None


def leaving_generator(space: ReadSpace, exception: ExceptionVariable) -> Raised:
    """The exception that the caller gets when one ends a generator's frame: StopIteration becomes RuntimeError."""
    if not is_subclass(space, exception.cls, fixed_class(StopIteration)):
        return Raised(exception)
    wrapped = space.error(RuntimeError, "generator raised StopIteration")
    wrapped.exception.fields.update(__cause__=exception, __context__=exception, __suppress_context__=TRUE)
    return wrapped


def _resumable(space: ReadSpace, generator: VariableTracker) -> GeneratorVariable:
    """Checks that the generator can be resumed. A native one is a graph break, and a running one is an error."""
    if not isinstance(generator, GeneratorVariable):
        raise GraphBreak(reasons.NATIVE_CALL, function=f"next({generator.value.__qualname__}(...))")
    if generator.running:
        raise space.error(ValueError, "generator already executing")
    return generator


def _resume(space: WriteSpace, generator: GeneratorVariable, frame: Frame) -> Frame:
    """Marks the generator as running, and gives a copy of its frame. Undoing the step then needs only the old one."""
    frame = frame.copy()
    frame.generator = generator
    set_state(space, generator, None, running=True)
    return frame


@steps(GeneratorType)
@models(GeneratorType.send, SuspendedGenerator.send)
def send(space: WriteSpace, target: Realised, value: VariableTracker = NONE) -> Outcome:
    generator = _resumable(space, target)
    if generator.frame is None:
        raise space.error(StopIteration)
    if not generator.started:
        if not is_identical(space, value, NONE):
            raise space.error(TypeError, "can't send non-None value to a just-started generator")
        return _resume(space, generator, generator.frame)
    frame = _resume(space, generator, generator.frame)
    frame.stack.append(value)
    frame.pc += 1
    return frame


@models(GeneratorType.throw, SuspendedGenerator.throw)
def throw(
    space: ObjectSpace,
    target: Realised,
    thrown: Realised,
    value: Realised | None = None,
    traceback: VariableTracker = NONE,
) -> Outcome:
    generator = _resumable(space, target)
    if value is not None and not _is_plain_triple(space, thrown, value, traceback):
        raise NotModelled
    if not isinstance(thrown, ExceptionVariable) and not (
        isinstance(thrown, ClassVariable) and is_subclass(space, thrown, fixed_class(BaseException))
    ):
        raise NotModelled
    exception = value or space.realise(space.apply(intrinsics.make_exception, thrown))
    assert isinstance(exception, ExceptionVariable)
    if generator.frame is None or not generator.started:
        unstarted = generator.frame
        set_state(space, generator, None)
        if unstarted is not None:
            extend_traceback(space, exception, unstarted, BEFORE_START)
        raise leaving_generator(space, exception) if unstarted and CONVERTS_STOP_BEFORE_START else Raised(exception)
    frame = _resume(space, generator, generator.frame)
    frame.thrown = exception
    return frame


def _is_plain_triple(
    space: ObjectSpace, kind: VariableTracker, value: VariableTracker, traceback: VariableTracker
) -> bool:
    """Whether `throw(kind, value, traceback)` means just `throw(value)`, as it does for `sys.exc_info()`."""
    if not (isinstance(kind, ClassVariable) and isinstance(value, ExceptionVariable)):
        return False
    is_same = is_identical(space, traceback, NONE) or is_identical(space, traceback, traceback_of(space, value))
    return is_same and is_subclass(space, value.cls, kind)


@models(GeneratorType.close)
def close(space: ObjectSpace, target: Realised) -> Outcome:
    generator = _resumable(space, target)
    frame = generator.frame
    if frame is not None and generator.started and frame.routine.instructions[frame.pc].handler is not None:
        return space.tail_call(polyfills.close_generator, generator, boolean(CLOSE_GIVES_RESULT))
    set_state(space, generator, None)
    return NONE
