"""The tracker for NumPy's arrays and scalars."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracer.ir.side_effects import Expression
from tracer.support.tensors import array_of, scalar_of
from tracer.variables.base import ClassVariable, Codegen, VariableTracker
from tracer.variables.objects import ObjectVariable

NUMPY_TYPES: set[type] = set()
"""`ndarray` and the classes of NumPy's numbers. Empty if the program has no NumPy."""


class NumpyNdarrayVariable(ObjectVariable):
    """An array, or a NumPy scalar such as an `np.float64`.

    An array with a source is known before the graph runs: it came from outside, or NumPy computes it in the prologue.
    Any other is a result of the graph. Its fields are `tensor`, which has the same memory, and `writeable`.
    """

    is_constant = False
    """Whether it was computed from constants alone."""
    is_volatile = False
    """Whether it was computed from something that is expected to differ on the next call."""
    is_data = True
    """Whether its content comes from an array outside, rather than from numbers such as sizes and step counters."""
    take_view: Callable[[], Any] | None = None
    """If the array is a view that the prologue takes, this function takes the same view in the graph."""

    def __init__(self, cls: ClassVariable, **fields: VariableTracker | None) -> None:
        super().__init__(cls, **fields)
        self.constructor_fields = ("tensor",) if self.is_scalar else ("tensor", "writeable")

    @property
    def is_scalar(self) -> bool:
        return self.cls.value.__name__ != "ndarray"

    def reconstruct(self, codegen: Codegen) -> Expression:
        return codegen.call(scalar_of if self.is_scalar else array_of, *self.constructor_arguments())
