"""The base class of variable trackers, and the trackers for lazy values, constants, classes and deferred values."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Protocol

from tracer.cpython.instructions import Marker
from tracer.ir.guards.sources import Literal, Source
from tracer.ir.side_effects import Call, Constant, Display, Expression, Statement

if TYPE_CHECKING:
    from torch.fx import Node


class Codegen(Protocol):
    """The interface through which a variable reconstructs itself. `recording/side_effects.py` implements it."""

    def reference(self, variable: VariableTracker) -> Expression:
        """An expression for the real object behind another variable."""

    def call(self, function: Callable[..., Any], *arguments: VariableTracker) -> Call: ...

    def display(self, kind: type, items: Iterable[VariableTracker]) -> Display: ...

    def graph_result(self, node: Node) -> Expression: ...

    def add(self, statement: Statement) -> None: ...

    def effect(self, function: Callable[..., Any], *arguments: VariableTracker) -> None: ...

    def bind(self, variable: VariableTracker, expression: Expression) -> None: ...

    def is_materialised(self, variable: VariableTracker) -> bool: ...

    def store_frame_later(self, generator: Any) -> None: ...


class VariableTracker:
    """Stands for one Python object, and compares by identity as that object does.

    A variable with a `source` existed before the segment: the source finds it on every call, and `value` is
    what it found this time. A variable with no source was made by traced code, and is reconstructed only if it escapes.
    """

    source: Source | None = None
    value: Any = None

    @property
    def cls(self) -> ClassVariable:
        raise NotImplementedError

    def children(self) -> Iterator[VariableTracker]:
        """The variables of the objects that this one refers to, as far as the trace knows them."""
        return iter(())

    def reconstruct(self, codegen: Codegen) -> Expression:
        """An expression that makes the real object after the graph has run. It is for variables with no source."""
        raise NotImplementedError(f"a {type(self).__name__} can't be reconstructed")


class LazyVariable(VariableTracker):
    """A value from outside that has not been realised yet. Passing it on costs no guard."""

    source: Source
    resolved: VariableTracker | None = None
    may_be_marker = False
    """Whether the value was in a frame at a break, and so may be a marker such as UNBOUND."""

    def __init__(self, source: Source, value: Any, volatile: bool = False) -> None:
        self.source = source
        self.value = value
        self.volatile = volatile
        """Whether a number here is expected to differ on the next call, as a loop's counter does."""


class ConstantVariable(VariableTracker):
    """An immutable value that is the same on every call: a number, a string, a dtype, a function written in C."""

    def __init__(self, value: Any) -> None:
        self.value = value

    @property
    def cls(self) -> ClassVariable:
        return fixed_class(type(self.value))

    def reconstruct(self, codegen: Codegen) -> Expression:
        return Constant(self.value)


class ClassVariable(VariableTracker):
    """A class. It is guarded by what is looked up on it rather than by identity, unless it is `fixed`."""

    source: Source
    value: type

    def __init__(self, source: Source, value: type, fixed: bool = False) -> None:
        self.source = source
        self.value = value
        self.fixed = fixed
        """Whether the class can't change, so that a lookup needs no guard."""
        self.metaclass: ClassVariable | None = None
        self.inherited: dict[str, VariableTracker | None] = {}
        self.fields: dict[str, VariableTracker | None] = {}
        self.namespace: Any = None

    @property
    def cls(self) -> ClassVariable:
        return self.metaclass or fixed_class(type(self.value))

    def children(self) -> Iterator[VariableTracker]:
        return filter(None, (self.metaclass, self.namespace, *self.inherited.values(), *self.fields.values()))


class DeferredVariable(VariableTracker):
    """A value of a known type that the epilogue works out by a call, such as a string that shows a tensor.

    It has no children, since the real value doesn't refer to the operands that it was worked out from.
    """

    def __init__(self, kind: type, function: Callable[..., Any], *operands: VariableTracker) -> None:
        self.kind, self.function, self.operands = kind, function, operands

    @property
    def cls(self) -> ClassVariable:
        return fixed_class(self.kind)

    def reconstruct(self, codegen: Codegen) -> Expression:
        return codegen.call(self.function, *self.operands)


class _FixedClasses(dict[type, ClassVariable]):
    def __missing__(self, kind: type) -> ClassVariable:
        return self.setdefault(kind, ClassVariable(Literal(kind), kind, fixed=True))


fixed_class: Callable[[type], ClassVariable] = _FixedClasses().__getitem__
"""The variable of a class that can't change. All traces share it."""


NONE = ConstantVariable(None)
TRUE = ConstantVariable(True)
FALSE = ConstantVariable(False)
NOT_IMPLEMENTED = ConstantVariable(NotImplemented)
NULL = ConstantVariable(Marker.NULL)
UNBOUND = ConstantVariable(Marker.UNBOUND)
EXHAUSTED = ConstantVariable(Marker.EXHAUSTED)


def boolean(value: object) -> ConstantVariable:
    return TRUE if value else FALSE
