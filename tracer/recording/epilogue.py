"""The ordered log of a segment's effects, kept as the Python source that replays them after the graph."""

from __future__ import annotations

import builtins
import keyword
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import fx

from tracer.ir.guards.sources import Source
from tracer.recording.undo import UndoLog
from tracer.variables import TensorVariable, VariableTracker


@dataclass(frozen=True)
class Shown:
    """A tensor that deferred output will show. If the graph changes it later, its line must name a copy instead."""

    tensor: TensorVariable
    name: str
    line: int


class Epilogue:
    """In the source, `given` holds values gathered by the guards, and `out` the graph's outputs."""

    def __init__(self, undo: UndoLog) -> None:
        self._undo = undo
        self.lines: list[str] = []
        self.opening: list[str] = []
        """Lines that mend the graph's outputs, ahead of the others."""
        self.names: dict[VariableTracker, str] = {}
        """The variables made by traced code that exist from some line on. Later changes to them are effects."""
        self.given: dict[Source, int] = {}
        self.outputs: dict[fx.Node, int] = {}
        self.namespace: dict[str, Any] = {}
        self._constants: dict[int, str] = {}
        self.shown: list[Shown] = []
        self.shows_objects = False
        """Whether deferred output shows an object that may hold any tensor."""

    def is_materialised(self, variable: VariableTracker) -> bool:
        return variable.source is not None or variable in self.names

    def emit(self, line: str) -> None:
        self._undo.append(self.lines, line)

    def define(self, variable: VariableTracker, expression: str) -> str:
        name = f"{_identifier(variable.cls.value.__name__).lower()}_{len(self.names)}"
        self.emit(f"{name} = {expression}")
        self.alias(variable, name)
        return name

    def alias(self, variable: VariableTracker, expression: str) -> None:
        self._undo.store(self.names, variable, expression)

    def gathered(self, source: Source) -> str:
        if source not in self.given:
            self._undo.store(self.given, source, len(self.given))
        return f"given[{self.given[source]}]"

    def output(self, node: fx.Node) -> str:
        if node not in self.outputs:
            self._undo.store(self.outputs, node, len(self.outputs))
        return f"out[{self.outputs[node]}]"

    def constant(self, value: Any) -> str:
        if value is None or type(value) in (bool, str, bytes) or (type(value) is int and abs(value) < 1 << 64):
            return repr(value)
        if id(value) not in self._constants:
            self._constants[id(value)] = self._name_constant(value)
        return self._constants[id(value)]

    def _name_constant(self, value: Any) -> str:
        wanted = name = _identifier(getattr(value, "__qualname__", None) or getattr(value, "name", None) or "constant")
        while name in self.namespace or getattr(builtins, name, value) is not value or _RESERVED.fullmatch(name):
            name = f"{wanted}{len(self.namespace)}" if name == wanted else name + "x"
        self.namespace[name] = value
        return name

    def call(self, function: Callable[..., Any], *arguments: str) -> str:
        return f"{self.constant(function)}({', '.join(arguments)})"


_RESERVED = re.compile(r"given|out|call|epilogue|.*_\d+")


def _identifier(text: object) -> str:
    name = re.sub(r"[^0-9A-Za-z]+", "_", str(text)).strip("_")
    return name if name[:1].isalpha() and not keyword.iskeyword(name) else f"the_{name}"
