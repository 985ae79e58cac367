"""Closes a generator when the last reference to it goes, as CPython does, so that its `finally` runs in order."""

from __future__ import annotations

from collections.abc import Iterator
from types import GeneratorType
from typing import Any

from tracer.reasons import GraphBreak
from tracer.semantics.space import Raised, Space
from tracer.variables import Frame, GeneratorVariable, ObjectVariable, VariableTracker


class AbandonedGenerators:
    def __init__(self, space: Space) -> None:
        self._space = space
        self._holders: dict[GeneratorVariable, tuple[Frame, VariableTracker]] = {}
        """For each open generator, the frame and the value in it by which it was last reached."""

    def close(self, *in_flight: VariableTracker) -> None:
        space = self._space
        for generator in list(space.open_generators):
            if space.epilogue.is_real(generator):
                space.open_generators.pop(generator, None)
            elif generator in space.open_generators and not self._is_held(generator):
                if not any(_reaches(space, value, generator, set()) for value in in_flight):
                    self._close(generator)

    def _is_held(self, generator: GeneratorVariable) -> bool:
        frame, holder = self._holders.get(generator, (None, None))
        if frame in self._space.frames and (holder in frame.stack or holder in frame.slots):
            return True
        visited: set[Any] = set()
        for frame in self._space.frames:
            for value in (*frame.stack, *frame.slots):
                if _reaches(self._space, value, generator, visited):
                    self._holders[generator] = frame, value
                    return True
        return False

    def _close(self, generator: GeneratorVariable) -> None:
        space = self._space
        mark = len(space.undo.steps)
        try:
            space.apply(GeneratorType.close, generator)
        except (GraphBreak, Raised):
            space.undo.roll_back(mark)
            space.builder.name(generator)  # The real one is dropped, and so closed, when the epilogue ends.
        space.open_generators.pop(generator, None)


def _reaches(space: Space, start: Any, wanted: VariableTracker, visited: set[Any]) -> bool:
    pending = [start]
    while pending:
        value = pending.pop()
        if value is wanted:
            return True
        if isinstance(value, ObjectVariable) and value.source is None and value not in visited:
            visited.add(value)
            pending += _parts(vars(value))
    return False


def _parts(value: Any) -> Iterator[Any]:
    """The variables in an attribute of a variable."""
    if isinstance(value, VariableTracker):
        yield value
    elif isinstance(value, Frame):
        yield from (*value.slots, *value.stack)
    elif isinstance(value, dict):
        yield from _parts(list(value.values()))
    elif hasattr(value, "__iter__") and not isinstance(value, (str, type)):
        for item in value:
            yield from _parts(item)
