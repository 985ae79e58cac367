"""The symbolic sizes of a trace, and the guards on what has been assumed about them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import sympy
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._sympy.printers import PythonPrinter

from tracer.events import Stack
from tracer.ir.guards.predicates import Equal, Guard
from tracer.ir.guards.sources import Formula, Source


@dataclass(frozen=True)
class Symbols:
    """A trace's ShapeEnv, with the sources of its symbols."""

    env: ShapeEnv
    """Shape inference notes here what it assumes, and so does the backend."""
    sources: dict[sympy.Symbol, Source]
    """The source of each symbol whose value is known before the graph runs."""
    origins: dict[sympy.Basic, Stack]
    """The user's stack at the first use of each symbol, and at each assumption that tracing made."""

    def guards(self) -> Iterator[tuple[Guard, Stack]]:
        """Guards for all that has been assumed so far about the symbols that have a source, each with its origin."""
        for claim in assumptions_in(self.env):
            if claim.free_symbols and claim.free_symbols <= self.sources.keys():
                origin = self.origins.get(claim) or self.origins[min(claim.free_symbols, key=str)]
                yield Equal(formula(claim, self.sources.__getitem__), True), origin


def assumptions_in(env: ShapeEnv) -> list[Any]:
    """All that has been assumed so far about the symbols of a ShapeEnv, as sympy expressions."""
    claims: list[Any] = [sympy.Eq(old, new, evaluate=False) for old, new in env.replacements.items()]
    for symbol in env.backed_var_to_val:
        bounds = env.var_to_range[symbol]
        # Unevaluated, or sympy would decide them by the very assumptions that they are to check.
        claims += [sympy.Ge(symbol, bounds.lower, evaluate=False)] if bounds.lower.is_Integer else []
        claims += [sympy.Le(symbol, bounds.upper, evaluate=False)] if bounds.upper.is_Integer else []
    claims += [guard.expr for guard in env.guards]
    claims += [check.expr for checks in env.deferred_runtime_asserts.values() for check in checks]
    return list(dict.fromkeys(claims))


def formula(expression: sympy.Basic, source_of: Callable[[sympy.Symbol], Source]) -> Source:
    """The source that works out the expression's value."""
    printer = _Printer()
    text = printer.doprint(expression).replace("torch.sym_float", "float").replace("torch._sym_", "math.")
    return Formula(text, tuple(map(source_of, printer.symbols)))


class _Printer(PythonPrinter):
    def __init__(self) -> None:
        super().__init__()
        self.symbols: dict[sympy.Symbol, int] = {}

    def _print_Symbol(self, expr: sympy.Symbol) -> str:
        return f"s{self.symbols.setdefault(expr, len(self.symbols))}"
