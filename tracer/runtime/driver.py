"""The driver: runs one segment after another, with one native call between each two.

The loop is in `native/loop.c`. For each segment it does this, and calls the methods below for all that is unusual:

    segment, given = first_match(point.candidates, values) or self.resolve(point, values)
    outputs = segment.graph(*given[segment.first_input :])
    result = segment.epilogue(given, outputs, self.call)
    if the segment ends the frame:
        return result, or raise it
    values, callee, args, kwargs = result
    values.append(what callee(*args, **kwargs) returns or raises)
    point = segment.after_return or segment.after_throw
"""

from __future__ import annotations

from types import CodeType, FunctionType
from typing import Any

from torch.autograd.profiler import record_function

from tracer import events, reasons
from tracer._native import RUN_FRAME, RUN_UNHOOKED, Loop, call_hooked
from tracer.backends import TrialRunFailed, journal
from tracer.cpython.reentry import reraise
from tracer.errors import TracerError, VerificationError
from tracer.events import is_own_file, listeners
from tracer.libraries import is_skipped_file
from tracer.marks import Run
from tracer.runtime import native_calls, observation
from tracer.runtime.code_cache import CodeCache
from tracer.runtime.misses import MissHandler
from tracer.runtime.rollback import Backup, roll_back
from tracer.runtime.segment import EntryPoint, Match, Segment
from tracer.support.autograd import ends_recomputation
from tracer.torch_compat.controls import current_stance
from tracer.torch_compat.dynamo import hidden_from_dynamo, hides_from_dynamo, is_dynamo_file
from tracer.torch_compat.probes import call_without_torch_function


@hidden_from_dynamo
def _call_hooked_without_dynamo(*call: Any) -> Any:
    return call_hooked(*call)


def _may_catch(point: EntryPoint) -> bool:
    handlers = (routine.instructions[pc].handler for routine, pc, _ in point.continuation.positions)
    return any(handler is not None and handler.catches for handler in handlers)


class Driver(Loop):
    """Runs the calls of one traced function or module. `Loop` has the fast path, and this class the slow ones."""

    call_beside_other_hook = staticmethod(_call_hooked_without_dynamo)
    """Turns our hook on and Dynamo's off: inside a call of `torch.compile`, it would compile the tracer's frames."""

    def __init__(self, cache: CodeCache, name: str, *, is_module: bool = False) -> None:
        super().__init__(cache.starts, listeners)
        self._cache, self._name = cache, name
        self._misses = MissHandler(cache, name, is_module)
        code = cache.code
        self._called = events.Called(name, events.SourceSpan(code.co_filename, name, code.co_firstlineno))

    def enter_with_care(self, run: Run, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Makes a call while the program forces eager mode, or while a profiler is on."""
        if current_stance().stance == "force_eager":
            if listeners:
                events.emit(
                    self._misses.switched_off('the stance "force_eager"', self._cache.start_of(self._cache.code))
                )
            return target(*args, **kwargs)
        with record_function(f"traced: {self._name}"):
            return run(target, args, kwargs)

    def start_of(self, code: CodeType) -> EntryPoint:
        return self._cache.start_of(code)

    def resolve(self, point: EntryPoint, values: list[Any]) -> Match:
        """Handles a cache miss. It is also called for every segment while a debugger is on."""
        return self._misses.resolve(point, values)

    def on_callback(self, function: FunctionType, values: list[Any]) -> Any:
        """The hook's callback during the native call of a break."""
        file = function.__code__.co_filename
        if is_dynamo_file(file) or file.startswith("<frozen importlib"):
            return RUN_UNHOOKED
        if is_own_file(file) or is_skipped_file(file) or hides_from_dynamo(file):
            return RUN_FRAME
        return self.run_frame(function, values)

    def native_call_failed(self, error: BaseException) -> BaseException:
        """Gives the exception that the continuation receives: the same one, without our frames in its traceback."""
        native_calls.drop_own_frames(error)
        return error

    # Each of the next three ends the frames that wait at the entry point, and gives the result of the outermost.

    def fall_back(self, point: EntryPoint, values: list[Any], segment: Segment) -> Any:
        if listeners and segment.fallback is not None:
            observation.note_fallback(segment.fallback)
        return native_calls.finish(point.continuation, values) if point.continuation.positions else RUN_UNHOOKED

    def interrupted(self, point: EntryPoint, values: list[Any], error: BaseException) -> Any:
        """Throws in an error that no line of the program raised, such as Ctrl-C, so `with` and `finally` blocks end."""
        try:
            if isinstance(error, TracerError):  # Its message says where in the program to look.
                error.__traceback__ = None
            if not point.continuation.positions:
                reraise(error)
            values[-1] = error
            return native_calls.finish(point.continuation._replace(throws=True), values)
        finally:
            del error  # The traceback holds this frame.

    def graph_failed(
        self,
        point: EntryPoint,
        values: list[Any],
        error: BaseException,
        segment: Segment,
        given: tuple[Any, ...],
        backup: Backup | None,
    ) -> Any:
        """Rolls back a graph that has raised, and runs its code again. If that can't be done, the error stands."""
        rollback, info = segment.rollback, segment.info
        assert rollback is not None and info is not None
        custom_calls = journal.take_failure_records()
        try:
            rolled_back = call_without_torch_function(roll_back, rollback, error, given[segment.first_input :], backup)
            if not isinstance(error, Exception) or isinstance(error, VerificationError) or ends_recomputation(error):
                return self.interrupted(point, values, error)
            if not rolled_back:
                if segment.early_epilogue is not None:
                    segment.early_epilogue(given, (), self.call)
                # The graph may have left a `try` before it failed, so no `except` gets the error.
                return reraise(error) if _may_catch(point) else self.interrupted(point, values, error)
            cause = str(error) if isinstance(error, TrialRunFailed) else f"{type(error).__name__}: {error}"
            what = reasons.GRAPH_FAILED.what.format(error=cause[:300])
        finally:
            del error
        if rollback.checks_conditions and not self._cache.settings.fullgraph:
            self._misses.stop_assuming_conditions(point, segment)
            if not custom_calls:
                return self.run_from(point, values)
        fallback = events.FellBack(self._name, reasons.GRAPH_FAILED.slug, what, info.start)
        if not custom_calls:
            return self.fall_back(point, values, Segment(fallback=fallback))
        observation.note_fallback(fallback)
        with journal.Replay(custom_calls):
            return (
                native_calls.finish(point.continuation, values)
                if point.continuation.positions
                else native_calls.start(values)
            )

    # The rest is called only while something listens.

    def note_call(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> bool:
        """Says whether the call is part of one that runs as plain Python, to be timed."""
        if observation.is_in_eager_turn():
            return True
        self._misses.observed_calls += 1
        observation.begin_call(self._called, (args, kwargs))
        return False

    note_return = staticmethod(observation.end_call)
    graph_to_run = staticmethod(observation.graph_to_run)

    def note_run(self, segment: Segment, previous: Segment | None, seconds: tuple[float, float, float]) -> None:
        assert segment.info is not None
        observation.note_run(events.Ran(segment.info, *seconds, self._name, previous and previous.info))
