"""Trackers for exceptions and their tracebacks."""

from __future__ import annotations

from tracer.ir.side_effects import Expression
from tracer.support.objects import traceback_entry
from tracer.variables.base import ClassVariable, Codegen, VariableTracker
from tracer.variables.objects import ObjectVariable


class ExceptionVariable(ObjectVariable):
    """An exception. Its arguments, its chain and its traceback are fields."""

    def __init__(self, cls: ClassVariable, **fields: VariableTracker | None) -> None:
        super().__init__(cls, **fields)
        if issubclass(cls.value, BaseExceptionGroup):
            self.constructor_fields = ("message", "exceptions")

    def reconstruct(self, codegen: Codegen) -> Expression:
        entries, entry = [], self.fields.get("__traceback__")
        while isinstance(entry, ObjectVariable) and not codegen.is_materialised(entry):
            entries.append(entry)
            entry = entry.fields["tb_next"]
        for entry in reversed(entries):  # Innermost first, since a long traceback would overflow our own stack.
            codegen.reference(entry)
        return super().reconstruct(codegen)


class TracebackVariable(ObjectVariable):
    """One entry of a traceback: a frame that an exception has passed."""

    constructor_fields = ("tb_next", "code", "pc", "globals", "kept")

    def reconstruct(self, codegen: Codegen) -> Expression:
        return codegen.call(traceback_entry, *self.constructor_arguments())
