"""Prints an epilogue's records as a Python function, `epilogue(given, out, call)`.

`given` holds the values that the guard evaluator has gathered, `out` the graph's results, and `call` is the driver's.
"""

from __future__ import annotations

import builtins
import keyword
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tracer.compilation.results import Repair
from tracer.ir.guards.render import MOST_ITEMS, spell
from tracer.ir.side_effects import (
    Call,
    CallTraced,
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
    StoreAttribute,
    parts_of,
)
from tracer.support.epilogues import compile_epilogue

_RESERVED = re.compile(r"given|out|call|epilogue|.*_\d+")


def epilogue_function(epilogue: Epilogue, repairs: Sequence[Repair] = ()) -> Callable[..., Any]:
    printer = _Printer()
    return compile_epilogue("".join(f"{line}\n" for line, _ in printer.lines(epilogue, repairs)), printer.constants)


def epilogue_listing(epilogue: Epilogue, repairs: Sequence[Repair]) -> str:
    """The epilogue's source for a reader, with comments that say what the gathered values are."""
    text = []
    for line, record in _Printer().lines(epilogue, repairs):
        used = dict.fromkeys(part.position for part in parts_of(record) if type(part) is Gathered) if record else {}
        if 0 < len(used) <= MOST_ITEMS:  # A break hands on all the values of its frames, which are too many.
            line += "  # " + ", ".join(f"given[{at}] is {spell(epilogue.gathered[at])}" for at in used)
        text.append(f"{line}\n")
    return "".join(text)


class _Printer:
    """Prints one epilogue, and names the constants that it uses."""

    def __init__(self) -> None:
        self.constants: dict[str, Any] = {}
        """The globals of the generated function."""
        self._names: dict[int, str] = {}

    def lines(
        self, epilogue: Epilogue, repairs: Sequence[Repair]
    ) -> Iterator[tuple[str, Statement | Expression | None]]:
        """Yields each line of source with the record that it stands for."""
        yield "def epilogue(given, out, call):", None
        if repairs:
            yield "    out = list(out)", None
        for function, args in repairs:
            yield f"    {self._constant(function)}(out, {', '.join(map(repr, args))})", None
        for statement in epilogue.statements:
            yield f"    {self._statement(statement)}", statement
        yield f"    return {self._expression(epilogue.result)}", epilogue.result

    def _statement(self, statement: Statement) -> str:
        match statement:
            case Reconstruct(target, value):
                return f"{self._expression(target)} = {self._expression(value)}"
            case Effect(call):
                return self._expression(call)
            case StoreAttribute(owner, name, value):
                return f"{self._expression(owner)}.{name} = {self._expression(value)}"

    def _expression(self, expression: Expression) -> str:
        match expression:
            case Gathered(position):
                return f"given[{position}]"
            case Local(number, class_name):
                return f"{_identifier(class_name).lower()}_{number}"
            case Constant(value):
                return self._constant(value)
            case GraphResult(position):
                return f"out[{position}]"
            case Call(function, args, keywords):
                named = (f"{name}={self._expression(value)}" for name, value in keywords)
                return f"{self._expression(function)}({', '.join([*map(self._expression, args), *named])})"
            case Display(kind, items):
                return _display(kind, list(map(self._expression, items)))
            case CallTraced():
                return "call"

    def _constant(self, value: Any) -> str:
        if value is None or type(value) in (bool, str, bytes) or (type(value) is int and abs(value) < 1 << 64):
            return repr(value)
        if id(value) not in self._names:
            self._names[id(value)] = self._new_global(value)
        return self._names[id(value)]

    def _new_global(self, value: Any) -> str:
        wanted = name = _identifier(getattr(value, "__qualname__", None) or getattr(value, "name", None) or "constant")
        while name in self.constants or getattr(builtins, name, value) is not value or _RESERVED.fullmatch(name):
            name = f"{wanted}{len(self.constants)}" if name == wanted else name + "x"
        self.constants[name] = value
        return name


def _display(kind: type, items: list[str]) -> str:
    if kind is dict:
        return f"{{{', '.join(map(': '.join, zip(items[::2], items[1::2], strict=True)))}}}"
    return f"[{', '.join(items)}]" if kind is list else f"({', '.join(items)}{',' * (len(items) == 1)})"


def _identifier(text: object) -> str:
    name = re.sub(r"[^0-9A-Za-z]+", "_", str(text)).strip("_")
    return name if name[:1].isalpha() and not keyword.iskeyword(name) else f"the_{name}"
