"""Logs the side effects of traced code in order, and reconstructs each object at the moment when it escapes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from torch import fx

from tracer.ir.guards.sources import Literal, Source
from tracer.ir.side_effects import (
    Call,
    Constant,
    Display,
    Effect,
    Epilogue,
    Expression,
    Gathered,
    GraphResult,
    Local,
    Reconstruct,
    Statement,
)
from tracer.recording.undo import UndoLog
from tracer.variables import (
    ConstantVariable,
    GeneratorVariable,
    GraphScalar,
    ObjectVariable,
    SnapshotVariable,
    VariableTracker,
)

_DEEPEST = 30


class LoggedCall(NamedTuple):
    """An effect in terms of variables, for a model that must tell what a function has done."""

    function: Callable[..., Any]
    arguments: tuple[VariableTracker, ...]
    statements: range
    """The positions of the statements that reconstruct its arguments, and of its own."""


class SideEffects:
    """The statements of the epilogue so far. Variables reconstruct themselves through it, as their `Codegen`.

    An object that traced code has made is *materialised* once a statement makes it. Until then a change to it is
    only a change to its variable. From then on the change is a side effect, as for an object from outside.
    """

    def __init__(self, undo: UndoLog) -> None:
        self._undo = undo
        self.statements: list[Statement] = []
        self.calls: list[LoggedCall] = []
        self.materialised: dict[VariableTracker, Expression] = {}
        self.results: dict[fx.Node, int] = {}
        """The nodes that the graph must return, with their positions."""
        self._gathered: dict[Source, int] = {}
        self.snapshots: dict[SnapshotVariable, int] = {}
        """The snapshots that still refer to the tensor itself, with the positions of their statements."""
        self.shows_objects = False
        """Whether deferred output shows an object that may hold any tensor."""
        self.has_output = False
        """Whether the epilogue prints or logs, which another process may rely on having happened."""
        self.may_fail = False
        """Whether arithmetic that may fail has been put off until the epilogue."""
        self.stale_generators: dict[GeneratorVariable, None] = {}
        """Materialised generators whose frame the epilogue has yet to store."""
        self._depth = 0
        self._unfilled: list[ObjectVariable] = []
        """Objects so deep in a chain that their content waits, to keep our own stack short."""

    def is_materialised(self, variable: VariableTracker) -> bool:
        return variable.source is not None or variable in self.materialised

    def add(self, statement: Statement) -> None:
        self._undo.append(self.statements, statement)

    def effect(self, function: Callable[..., Any], *arguments: VariableTracker) -> None:
        """Adds a statement that calls `function` on the real objects."""
        start = len(self.statements)
        self.add(Effect(self.call(function, *arguments)))
        self._undo.append(self.calls, LoggedCall(function, arguments, range(start, len(self.statements))))

    def note_output(self) -> None:
        self._undo.assign(self, "has_output", True)

    def call(self, function: Callable[..., Any], *arguments: VariableTracker) -> Call:
        return Call(Constant(function), tuple(map(self.reference, arguments)))

    def display(self, kind: type, items: Iterable[VariableTracker]) -> Display:
        return Display(kind, tuple(map(self.reference, items)))

    def reference(self, variable: VariableTracker) -> Expression:
        """An expression for the real object, which is materialised first if need be."""
        source = variable.source
        if source is not None:
            if type(source) is Literal:
                return Constant(variable.value)
            return Gathered(self._position(self._gathered, source))
        if isinstance(variable, (ConstantVariable, GraphScalar)):
            return variable.reconstruct(self)
        if variable not in self.materialised:
            self._materialise(variable)
        return self.materialised[variable]

    def graph_result(self, node: fx.Node) -> GraphResult:
        return GraphResult(self._position(self.results, node))

    def _position(self, table: dict[Any, int], key: Any) -> int:
        if key not in table:
            self._undo.store(table, key, len(table))
        return table[key]

    def bind(self, variable: VariableTracker, expression: Expression) -> None:
        """Marks a variable as materialised: its object is a part of another, and `expression` gives it."""
        self._undo.store(self.materialised, variable, expression)

    def _materialise(self, variable: VariableTracker) -> None:
        """Reconstructs the empty object first and then its content, so that it may refer to itself."""
        expression = variable.reconstruct(self)
        if variable in self.materialised:
            return  # One of its parts refers to it, and has materialised it.
        local = Local(len(self.materialised), variable.cls.value.__name__)
        self.add(Reconstruct(local, expression))
        self.bind(variable, local)
        if not isinstance(variable, ObjectVariable):
            return
        self._unfilled.append(variable)
        if self._depth < _DEEPEST:
            self._depth += 1
            try:
                while self._unfilled and (self._unfilled[-1] is variable or self._depth == 1):
                    self._unfilled.pop().fill(self)
            finally:
                self._depth -= 1

    def take_snapshot(self, snapshot: SnapshotVariable) -> None:
        self.reference(snapshot)
        self._undo.store(self.snapshots, snapshot, len(self.statements) - 1)

    def redirect_snapshot(self, snapshot: SnapshotVariable, copy: fx.Node) -> None:
        """Points a snapshot at a copy of its tensor, which is about to change."""
        position, local = self.snapshots[snapshot], self.materialised[snapshot]
        assert isinstance(local, Local)
        self._undo.on_undo(self.statements.__setitem__, position, self.statements[position])
        self.statements[position] = Reconstruct(local, self.graph_result(copy))
        self._undo.on_undo(self.snapshots.__setitem__, snapshot, self.snapshots.pop(snapshot))

    def store_frame_later(self, generator: GeneratorVariable) -> None:
        self._undo.store(self.stale_generators, generator, None)

    def store_frames(self) -> None:
        """Stores the stale generators' frames at the segment's end. A frame may hold one more generator to store."""
        while self.stale_generators:
            self.stale_generators.popitem()[0].store_frame(self)

    def finish(self, result: Expression) -> Epilogue:
        return Epilogue(tuple(self.statements), result, tuple(self._gathered))
