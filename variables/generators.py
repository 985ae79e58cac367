"""The tracker for generators."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain
from types import GeneratorType

from tracer.ir.side_effects import Call, CallTraced, Expression
from tracer.support.generators import new_generator_proxy, store_frame
from tracer.variables.base import NONE, Codegen, ConstantVariable, VariableTracker, fixed_class
from tracer.variables.containers import TupleVariable
from tracer.variables.frames import Frame
from tracer.variables.objects import ObjectVariable


class GeneratorVariable(ObjectVariable):
    """A generator whose frame the interpreter runs. It escapes as a proxy: see `support/generators.py`."""

    constructor_fields = ("__name__", "__qualname__")

    def __init__(self, frame: Frame | None, started: bool = False, **fields: VariableTracker | None) -> None:
        super().__init__(fixed_class(GeneratorType), **fields)
        self.frame = frame
        """The frame of a suspended generator. None while the generator runs, and once it has finished."""
        self.started = started
        self.running = False

    @property
    def progress(self) -> int:
        return -1 if self.frame is None else self.frame.pc

    def children(self) -> Iterator[VariableTracker]:
        return chain(super().children(), self.frame.values() if self.frame else ())

    def reconstruct(self, codegen: Codegen) -> Expression:
        codegen.store_frame_later(self)
        return Call.of(new_generator_proxy, CallTraced(), *map(codegen.reference, self.constructor_arguments()))

    def store_frame(self, codegen: Codegen) -> None:
        """Adds the side effect that stores the frame, as it is at the end of the segment, behind the proxy."""
        frame = self.frame
        code, pc = (None, 0) if frame is None else (frame.routine.code, frame.pc)
        saved = NONE if frame is None else TupleVariable([frame.globals, frame.handled, *frame.slots, *frame.stack])
        state = map(ConstantVariable, (self.started, self.running))
        codegen.effect(store_frame, self, ConstantVariable(code), ConstantVariable(pc), saved, *state)
