"""Decides what happens when no segment in memory fits: load one, compile one, or run natively and say why."""

from __future__ import annotations

import dataclasses
import time
import warnings
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tracer import events, reasons
from tracer._native import first_match
from tracer.compilation.exclusion import exclusive_compilation
from tracer.compilation.failure import Failure
from tracer.compilation.pipeline import segment_for
from tracer.cpython import tools
from tracer.errors import RecompileError, TracerError, TracerWarning
from tracer.events import Change, FellBack, Recompiled, Stack, innermost_user_span
from tracer.ir.guards.explain import first_failure
from tracer.ir.guards.predicates import Guard, SameModes
from tracer.ir.segment import CompiledSegment, CompileRequest
from tracer.ir.value_profile import ValueProfile
from tracer.limits import current_limits
from tracer.reasons import AbortTrace, Reason, fullgraph_error
from tracer.runtime import observation
from tracer.runtime.code_cache import CodeCache
from tracer.runtime.linking import link, native_segment
from tracer.runtime.recompiles import recompilation, stack_of
from tracer.runtime.segment import EntryPoint, Match, Segment
from tracer.settings import Settings
from tracer.torch_compat.controls import current_stance, disabled_by
from tracer.torch_compat.modes import current_modes, has_saved_tensor_hooks

_MOST_CANDIDATES = 256
_WORTH_A_WARNING = (reasons.RECOMPILE_LIMIT, reasons.TRACE_LIMIT, reasons.INTERNAL_ERROR)


@dataclass
class _EntryPointState:
    """What one traced function or module has compiled at one entry point."""

    profile: ValueProfile
    compilations: int = 0
    over_limit: Segment | None = None
    has_run_eagerly: bool = False
    checked: EntryPoint | None = None
    """Under a debugger, a twin of the entry point. Its segments are traced to enforce `fullgraph`, and never run."""


class MissHandler:
    """Handles one driver's cache misses, counts its compilations against the limit, and warns of fallbacks."""

    def __init__(self, cache: CodeCache, name: str, is_module: bool) -> None:
        self._cache, self._name, self._is_module = cache, name, is_module
        self._states: weakref.WeakKeyDictionary[EntryPoint, _EntryPointState] = weakref.WeakKeyDictionary()
        self.observed_calls = 0
        """How many calls there have been while something listened to events."""

    def resolve(self, point: EntryPoint, values: list[Any]) -> Match:
        state, stance = self._state_at(point), current_stance()
        if (switch := disabled_by() or self._eager_by_stance(stance.stance, point, state)) is not None:
            return Segment(fallback=self.switched_off(switch, point)), ()
        if (tool := tools.line_watcher()) is not None:
            if self._cache.settings.fullgraph:
                self._require_one_graph(point, values, state)
            cause = AbortTrace(reasons.FOREIGN_MODE, mode=f"the debugger or coverage tool `{tool}`")
            return Segment(fallback=self._fallback(cause, stack_of(point, self._cache.code))), ()
        if stance.stance == "fail_on_recompile":
            why = self._why(point, values) or self._because("it is new", point)
            raise RecompileError(
                f"`{self._name}` needs compiling at {innermost_user_span(why.stack)}, which the stance "
                f"'fail_on_recompile' forbids: {why.cause}"
            )
        if stance.backend is not None:
            message = "The tracer ignores the `force_backend` of `set_stance`"
            self._warn(reasons.SWITCHED_OFF, message, stack_of(point, self._cache.code))
        if state.over_limit is not None:
            return state.over_limit, ()
        with exclusive_compilation():
            return first_match(point.candidates, values) or self._add_segment(
                point, values, state, self._cache.settings
            )

    def switched_off(self, switch: str, point: EntryPoint) -> FellBack:
        return self._fallback(AbortTrace(reasons.SWITCHED_OFF, switch=switch), stack_of(point, self._cache.code))

    def _eager_by_stance(self, stance: str, point: EntryPoint, state: _EntryPointState) -> str | None:
        waits = stance.endswith("eager_then_compile") and not (point.continuation.positions or state.has_run_eagerly)
        state.has_run_eagerly |= waits
        return f'the stance "{stance}"' if waits or stance in ("force_eager", "eager_on_recompile") else None

    def _require_one_graph(self, point: EntryPoint, values: list[Any], state: _EntryPointState) -> None:
        """Traces the call without running it, so that a test under coverage raises what the real run would."""
        twin = state.checked = state.checked or EntryPoint(point.continuation, point.code)
        with tools.lines_unwatched(), exclusive_compilation():
            if not first_match(twin.candidates, values):
                self._add_segment(twin, values, state, dataclasses.replace(self._cache.settings, backend="eager"))

    def _state_at(self, point: EntryPoint) -> _EntryPointState:
        """Each module has a value profile of its own, since two may share all their code and differ in every size."""
        state = self._states.setdefault(point, _EntryPointState(ValueProfile() if self._is_module else point.profile))
        state.profile.unstable_sites = self._cache.unstable_sites
        return state

    def stop_assuming_conditions(self, point: EntryPoint, failed: Segment) -> None:
        """Drops a segment whose graph checked a condition and failed. Later traces from here break on conditions."""
        self._state_at(point).profile.conditions_hold = False
        point.candidates = [segment for segment in point.candidates if segment is not failed]
        why = self._because("a condition that the graph had only checked has failed", point)
        events.emit(dataclasses.replace(why, replaces=failed.info))

    def _why(self, point: EntryPoint, values: list[Any]) -> Recompiled | None:
        return recompilation(self._name, point, values, stack_of(point, self._cache.code))

    def _because(self, cause: str, point: EntryPoint) -> Recompiled:
        return Recompiled(self._name, (Change(cause),), stack_of(point, self._cache.code))

    def _add_segment(self, point: EntryPoint, values: list[Any], state: _EntryPointState, settings: Settings) -> Match:
        code, limits = self._cache.code, current_limits()
        start, most_compilations = stack_of(point, code), settings.recompile_limit or limits.recompiles
        if (modes := current_modes()).foreign:
            cause = AbortTrace(reasons.FOREIGN_MODE, mode="a dispatch mode, a `torch.func` transform or the JIT tracer")
            return _add_candidate(point, self._native([SameModes(modes)], cause, start)), ()
        # In the background each graph is traced twice: to order it, and when it is ready.
        is_switch = settings.background and _drop_finished_waits(point)
        if state.compilations >= most_compilations * (2 if settings.background else 1):
            last = self._why(point, values) or self._because("another result of a native call", point)
            cause = AbortTrace(reasons.RECOMPILE_LIMIT, count=state.compilations, cause=last.cause)
            state.over_limit = Segment(fallback=self._fallback(cause, last.stack))
            return state.over_limit, ()
        # The segments that a module finds on its first call are those of others with the same code.
        is_new = self._is_module and self.observed_calls == 1 and not state.compilations
        if events.listeners and not (is_new or is_switch) and (why := self._why(point, values)) is not None:
            events.emit(why)
        request = CompileRequest(
            name=self._name,
            settings=settings,
            limits=limits,
            main_code=code,
            code=point.code,
            continuation=point.continuation,
            values=values,
            start=start,
            profile=state.profile,
            rank=len(point.candidates),
            known_entries=point.stored,
            warn=self._warn,
        )
        match = self._new_match(point, request)
        state.compilations += 1
        return match

    def _new_match(self, point: EntryPoint, request: CompileRequest) -> Match:
        """Compiles a segment that fits, in two tries.

        The first one's guards fail if another thread changes a value, or if the worker that it waits for ends.
        """
        for _ in range(2):
            segment = self._new_segment(request)
            if match := first_match([segment], request.values):
                _add_candidate(point, segment)
                return match
        assert segment.recorded_guards is not None
        failure = first_failure(segment.recorded_guards().guards, request.values)
        bug = AbortTrace(reasons.INTERNAL_ERROR, error=f"a new segment's own guards fail at {failure and failure[1]}")
        return Segment(fallback=self._fallback(bug, request.start)), ()

    def _new_segment(self, request: CompileRequest) -> Segment:
        observation.note_compilation()
        began = time.perf_counter()
        outcome = segment_for(request)
        if isinstance(outcome, CompiledSegment):
            try:
                segment = link(outcome, self._cache)
                events.emit(events.Compiled(outcome.info))
                return segment
            except (TracerError, TracerWarning):
                raise
            except Exception as error:
                outcome = Failure(error, outcome.recorded_guards().guards)
        events.emit(events.Abandoned(self._name, time.perf_counter() - began))
        cause = outcome.error if isinstance(outcome.error, AbortTrace) else self._bug(outcome.error)
        return self._native(outcome.guards, cause, outcome.stack or request.start)

    def _bug(self, error: Exception) -> AbortTrace:
        if self._cache.settings.fullgraph:
            raise TracerError(reasons.INTERNAL_ERROR.what.format(error=repr(error))) from error
        bug = AbortTrace(reasons.INTERNAL_ERROR, error=repr(error))
        bug.__cause__ = error
        return bug

    def _native(self, guards: Sequence[Guard], cause: AbortTrace, stack: Stack) -> Segment:
        return native_segment(guards, self._fallback(cause, stack))

    def _fallback(self, cause: AbortTrace, stack: Stack) -> FellBack:
        if cause.reason in _WORTH_A_WARNING:
            if self._cache.settings.fullgraph:
                raise fullgraph_error(
                    cause.reason, f"`{self._name}` can't be compiled: {cause}", stack
                ) from cause.__cause__
            self._warn(cause.reason, f"`{self._name}` runs as plain Python: {cause}", stack, cause.__cause__)
        return FellBack(self._name, cause.reason.slug, str(cause), stack)

    def _warn(self, reason: Reason, message: str, stack: Stack, cause: BaseException | None = None) -> None:
        """Warns once for each reason."""
        if reason.slug not in self._cache.warnings:
            self._cache.warnings.add(reason.slug)
            warning = TracerWarning(f"{message}. {reason.hint}")
            warning.__cause__ = cause
            span = innermost_user_span(stack)
            warnings.warn_explicit(warning, TracerWarning, span.file, span.line)


def _drop_finished_waits(point: EntryPoint) -> bool:
    """Drops the segments that only stood in while a worker was compiling, and says whether there were any."""
    before = point.candidates
    point.candidates = [each for each in before if each.is_awaited is None or each.is_awaited()]
    return len(point.candidates) < len(before)


def _add_candidate(point: EntryPoint, segment: Segment) -> Segment:
    """Adds a segment to be tried first, or last inside a checkpoint, whose second run must get the same graphs."""
    others = point.candidates[:_MOST_CANDIDATES]
    point.candidates = [*others, segment] if has_saved_tensor_hooks() else [segment, *others]
    return segment
