"""The driver: runs one segment after another, with one native call between each two."""

from __future__ import annotations

import inspect
import time
from types import CodeType, FunctionType
from typing import Any

from tracer import events, reasons
from tracer._native import RUN_FRAME, RUN_UNHOOKED, call_hooked, first_match
from tracer.continuation import Ending
from tracer.cpython.reentry import reraise
from tracer.errors import VerificationError
from tracer.events import is_own_file, listeners
from tracer.runtime import natively
from tracer.runtime.cache import Cache, cache_for
from tracer.runtime.misses import Misses
from tracer.runtime.recovery import back_up, recover
from tracer.runtime.segment import Point, Segment
from tracer.settings import Settings
from tracer.torch_compat.libraries import is_dynamo, runs_as_a_whole

_NOT_PLAIN = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_BREAK, _RETURN = Ending.BREAK, Ending.RETURN


def _forward(target: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Gives a frame to a callable that has no plain one of its own."""
    return target(*args, **kwargs)


class Driver:
    """There is one for each function that `trace` returns."""

    def __init__(self, code: CodeType, name: str, settings: Settings, module: Any = None) -> None:
        self.cache: Cache = cache_for(code, settings)
        self.name = name
        self._misses = Misses(self.cache, name, module)

    def call(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if listeners:
            code = self.cache.code
            events.emit(events.Called(self.name, events.Place(code.co_filename, self.name, code.co_firstlineno)))
        if type(target) is FunctionType and not target.__code__.co_flags & _NOT_PLAIN:
            return call_hooked(self._on_frame, target, args, kwargs)
        return call_hooked(self._on_frame, _forward, (target, *args), kwargs)

    def _call_from_generator(self, function: Any, *args: Any) -> Any:
        return call_hooked(self._on_frame, function, args, None)

    def _on_callback(self, function: FunctionType, values: list[Any]) -> Any:
        """A frame that native code has called."""
        file = function.__code__.co_filename
        if is_dynamo(file) or file.startswith("<frozen importlib"):
            return RUN_UNHOOKED
        if is_own_file(file) or runs_as_a_whole(file):
            return RUN_FRAME
        return self._on_frame(function, values)

    def _on_frame(self, function: FunctionType, values: list[Any]) -> Any:
        known = self.cache.calls.get(id(function.__code__))
        point = known[0] if known else self.cache.call_of(function.__code__)
        values.append(function)
        while True:
            started = time.perf_counter() if listeners else 0.0
            match = first_match(point.candidates, values)
            if match is None:
                match = self._misses.resolve(point, values)
                started = time.perf_counter()
            (_, segment), given = match
            checked = time.perf_counter() if listeners else 0.0
            if segment.graph is not None:
                outputs = self._run_graph(segment, given)
            else:
                outputs = () if segment.fallback is None else None
            if outputs is None:
                return self._fall_back(point, segment, values)
            values.clear()
            result = segment.epilogue(given, outputs, self._call_from_generator)
            del match, given, outputs
            ran = time.perf_counter() if listeners else 0.0
            if segment.ending is not _BREAK:
                if listeners:
                    events.emit(events.Ran(segment.info, checked - started, ran - checked, 0.0))
                if segment.ending is _RETURN:
                    return result
                try:
                    reraise(result)
                finally:
                    del result  # The traceback holds this frame.
            values, callee, args, kwargs = result
            try:
                if segment.native_call is None:
                    values.append(callee(*args, **kwargs))
                else:
                    values.append(segment.native_call(self._on_callback, values, callee, args, kwargs))
                point = segment.after_return
            except BaseException as error:
                natively.drop_own_frames(error)
                values.append(error)
                point = segment.after_throw
            del result, callee, args, kwargs
            if listeners:
                events.emit(events.Ran(segment.info, checked - started, ran - checked, time.perf_counter() - ran))

    def _run_graph(self, segment: Segment, given: tuple[Any, ...]) -> Any:
        """None if it has failed and left no trace."""
        inputs = given[segment.first_input :]
        backup = back_up(segment.recovery, inputs) if segment.needs_backup else None
        try:
            return segment.graph(*inputs)  # type: ignore[misc]
        except BaseException as error:
            if not recover(segment.recovery, error, inputs, backup) or isinstance(error, VerificationError):
                if segment.recovery.early_effects is not None and isinstance(error, Exception):
                    segment.recovery.early_effects(given, (), self._call_from_generator)
                raise
            if listeners and segment.info is not None:
                what = reasons.GRAPH_FAILED.what.format(error=f"{type(error).__name__}: {error}"[:300])
                events.emit(events.FellBack(self.name, reasons.GRAPH_FAILED.slug, what, segment.info.start))
            return None

    @staticmethod
    def _fall_back(point: Point, segment: Segment, values: list[Any]) -> Any:
        if listeners and segment.fallback is not None:
            events.emit(segment.fallback)
        return natively.finish(point.entry, values) if point.entry.positions else RUN_UNHOOKED
