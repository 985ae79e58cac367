"""Trackers for symbolic numbers: sizes, step counters, learning rates and results of `.item()`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tracer.ir.guards.sources import Source
from tracer.ir.side_effects import Expression
from tracer.variables.base import ClassVariable, Codegen, VariableTracker, fixed_class

if TYPE_CHECKING:
    from torch.fx import Node


class SymNodeVariable(VariableTracker):
    """A value of the builtin type `kind` that may differ between calls."""

    kind: type

    @property
    def cls(self) -> ClassVariable:
        return fixed_class(self.kind)


class InputScalar(SymNodeVariable):
    """A number or string that is known before the graph runs. Arithmetic extends its source; a branch is a guard."""

    source: Source
    is_specialised = False
    """Whether a guard has specialised it to this call's value."""

    def __init__(self, source: Source, value: Any) -> None:
        self.source = source
        self.value = value
        self.kind = type(value)


class GraphScalar(SymNodeVariable):
    """A number that the graph computes. A branch on it is a graph break."""

    ahead: Callable[[], VariableTracker | None] | None = None
    """A function that computes the same number in the prologue, if it doesn't depend on data. That adds guards."""

    def __init__(self, kind: type, node: Node, symbol: Any) -> None:
        self.kind = kind
        self.node = node
        self.symbol = symbol
        """The SymInt, SymFloat or SymBool that shape inference knows it by."""

    def reconstruct(self, codegen: Codegen) -> Expression:
        return codegen.graph_result(self.node)
