"""Runs a generator's `finally`, or an object's `__del__`, when the last reference to it goes, as CPython does.

Only the objects in `space.finalisable` are watched, and a continuation hands them on to the next segment. An object
that exists only in the trace is finalised there. A real one may have holders that no trace can see, so it is dropped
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
    """How a finalisable object was last reached. It is valid while the frame has the root and the path is unchanged."""

    frame: Frame | None
    root: VariableTracker
    path: set[int]


class Lifetimes:
    """Finds the finalisable objects that traced code has dropped, and finalises them."""

    def __init__(self, space: Interpreter) -> None:
        self._space = space
        self._paths: dict[VariableTracker, ReferencePath] = {}
        self.unwound: list[VariableTracker] = []
        """The values that an exception has just cut from the stacks, outermost first. The last is dropped first."""

    def holds_finalisable(self, value: VariableTracker) -> bool:
        return any(find_path(self._space, value, watched) is not None for watched in self._space.finalisable)

    def finalise_dropped(self, *results: VariableTracker) -> VariableTracker | None:
        """Finalises the objects that neither the frames nor `results` hold.

        Returns the first that the epilogue must drop for real, if there is one. Nothing more may be traced after that.
        """
        space, dropped = self._space, None
        while (watched := self._first_dropped(results)) is not None:
            del space.finalisable[watched]
            if self._has_finaliser_to_run(watched) and not self._is_stored_outside(watched):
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
            self._paths = {key: known for key, known in self._paths.items() if known.path.isdisjoint(touched)}
            space.touched.clear()
        dropped = [watched for watched in space.finalisable if not self._is_held(watched, results)]
        if len(dropped) > 1:
            roots = {known.root: watched for watched in dropped if (known := self._paths.get(watched))}
            dropped[:0] = [roots[value] for value in reversed(self.unwound) if value in roots]
        return dropped[0] if dropped else None

    def _is_held(self, watched: VariableTracker, results: tuple[VariableTracker, ...]) -> bool:
        space, known = self._space, self._paths.get(watched)
        if known is not None and (known.frame is None or (known.frame in space.frames and known.frame.has(known.root))):
            return True
        roots: list[tuple[Frame | None, VariableTracker]] = [
            (frame, value)
            for frame in reversed(space.frames)
            for value in frame.values()
            if value.source or isinstance(value, _HOLDERS)
        ]
        if not space.side_effects.is_materialised(watched):
            # A generator may have escaped, though what its frame holds is reconstructed only at the end.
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

    def _has_finaliser_to_run(self, watched: VariableTracker) -> bool:
        known = self._space.variable_builder.seen.get(identity(watched), watched)
        if isinstance(known, GeneratorVariable):
            frame = known.frame
            return known.started and frame is not None and frame.routine.instructions[frame.pc].handler is not None
        state: Any = state_of(known.value) if type(known.value) is GeneratorType else None
        if state is None:
            return True
        return bool(state.started and state.frame and decode(state.code).instructions[state.pc].handler)

    def _finalise(self, watched: VariableTracker, results: tuple[VariableTracker, ...]) -> bool:
        """Traces an object's finaliser. If that breaks, raises or revives the object, undoes it and returns False."""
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
        space.undo.undo_to(mark)
        return False
