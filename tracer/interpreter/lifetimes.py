"""Runs a generator's `finally`, or an object's `__del__`, when the last reference to it goes, as CPython does.

Only the objects in `space.finalisable` are watched, and a continuation hands them on to the next segment. One that
exists only in the trace is finalised there. A real one may have holders that no trace can see, so it is dropped
for real, at a graph break.
"""

from __future__ import annotations

from types import GeneratorType
from typing import TYPE_CHECKING, Any, NamedTuple

from tracer.cpython.decode import decode
from tracer.interpreter.holders import find_path, identity, is_changed
from tracer.reasons import GraphBreak
from tracer.semantics.protocol.classes import lookup
from tracer.semantics.protocol.descriptors import call_special
from tracer.semantics.space import NotModelled, Raised
from tracer.support.generators import state_of
from tracer.variables import Frame, GeneratorVariable, ObjectVariable, StartedCall, VariableTracker

if TYPE_CHECKING:
    from tracer.interpreter.interpreter import Interpreter

_HOLDERS = (ObjectVariable, StartedCall)


class ReferencePath(NamedTuple):
    """How a mortal was last reached. It holds while the frame has the root and nothing on the path changes."""

    frame: Frame | None
    root: VariableTracker
    path: set[int]


class Lifetimes:
    def __init__(self, space: Interpreter) -> None:
        self._space = space
        self._paths: dict[VariableTracker, ReferencePath] = {}
        self.unwound: list[VariableTracker] = []
        """What an exception has just cut from the stacks, outermost first. That is dropped from the top down."""

    def holds_finalisable(self, value: VariableTracker) -> bool:
        return any(find_path(self._space, value, watched) is not None for watched in self._space.finalisable)

    def finalise_dropped(self, *results: VariableTracker) -> VariableTracker | None:
        """Gives a real object that the epilogue now drops, if there is one. No more may be traced after that."""
        space, dropped = self._space, None
        while (watched := self._first_dropped(results)) is not None:
            del space.finalisable[watched]
            if self._has_work(watched) and not self._is_stored_outside(watched):
                if (
                    dropped is not None
                    or space.side_effects.is_materialised(watched)
                    or not self._finalise(watched, results)
                ):
                    space.side_effects.reference(watched)
                    dropped = dropped or watched
        self.unwound.clear()
        return dropped

    def _first_dropped(self, results: tuple[VariableTracker, ...]) -> VariableTracker | None:
        space = self._space
        if space.touched:
            touched = set(map(identity, space.touched))
            self._paths = {key: line for key, line in self._paths.items() if line.path.isdisjoint(touched)}
            space.touched.clear()
        dropped = [watched for watched in space.finalisable if not self._is_held(watched, results)]
        if len(dropped) > 1:
            roots = {line.root: watched for watched in dropped if (line := self._paths.get(watched))}
            dropped[:0] = [roots[value] for value in reversed(self.unwound) if value in roots]
        return dropped[0] if dropped else None

    def _is_held(self, watched: VariableTracker, results: tuple[VariableTracker, ...]) -> bool:
        space, line = self._space, self._paths.get(watched)
        if line is not None and (line.frame is None or (line.frame in space.frames and line.frame.has(line.root))):
            return True
        roots: list[tuple[Frame | None, VariableTracker]] = [
            (frame, value)
            for frame in reversed(space.frames)
            for value in frame.values()
            if value.source or isinstance(value, _HOLDERS)
        ]
        if not space.side_effects.is_materialised(watched):
            # A generator may have escaped, though what its frame holds is built only at the end.
            roots += [(None, generator) for generator in space.side_effects.stale_generators]
        for frame, value in [root for root in roots if root[1] is watched][::-1] or roots:
            if (path := find_path(space, value, watched)) is not None:
                self._paths[watched] = ReferencePath(frame, value, path)
                return True
        return any(find_path(space, result, watched) is not None for result in results)

    def _is_stored_outside(self, watched: VariableTracker) -> bool:
        space = self._space
        changed = (
            filter(is_changed, list(space.variable_builder.seen.values()))
            if watched in space.side_effects.materialised
            else ()
        )
        return any(find_path(space, holder, watched) is not None for holder in changed)

    def _has_work(self, watched: VariableTracker) -> bool:
        known = self._space.variable_builder.seen.get(identity(watched), watched)
        if isinstance(known, GeneratorVariable):
            frame = known.frame
            return known.started and frame is not None and frame.routine.instructions[frame.pc].handler is not None
        state: Any = state_of(known.value) if type(known.value) is GeneratorType else None
        if state is None:
            return True
        return bool(state.started and state.frame and decode(state.code).instructions[state.pc].handler)

    def _finalise(self, watched: VariableTracker, results: tuple[VariableTracker, ...]) -> bool:
        """False if that can't be traced, raises, or brings the object back to life. It is then taken back."""
        space = self._space
        mark = len(space.undo.steps)
        try:
            if isinstance(watched, GeneratorVariable):
                space.apply(GeneratorType.close, watched)
            elif (method := lookup(space, watched.cls, "__del__")) is not None:
                space.run_to_end(call_special(space, method, watched))
            self._paths.pop(watched, None)
            if not space.side_effects.is_materialised(watched) and not self._is_held(watched, results):
                return True
        except (GraphBreak, NotModelled, Raised):
            pass
        space.undo.roll_back(mark)
        return False
