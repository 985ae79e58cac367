"""Links the symbols of torch's ShapeEnv to our sources, in both directions."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import sympy
import torch
from torch._guards import GuardSource
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._sympy.numbers import int_oo

from tracer.ir.fake_tensors import size_of, symint_of
from tracer.ir.guards.sources import Computed, Literal, Source
from tracer.ir.symbols import Symbols, formula
from tracer.ir.tensor_meta import Size
from tracer.recording.fake_mode import QuietShapeEnv
from tracer.recording.user_stacks import UserStacks
from tracer.variables import InputScalar, Site

# Arithmetic that shape inference follows, so that it knows how `n + 1` relates to `n`.
_FOLLOWED = {operator.add, operator.sub, operator.mul, operator.floordiv, operator.neg}
_DEEPEST_FOLLOWED = 24


@dataclasses.dataclass(frozen=True)
class _SymbolName(torch._guards.Source):
    """A torch source that only names a symbol, since the ShapeEnv requires one."""

    number: int

    @property
    def _name_template(self) -> str:
        return f"size{self.number}"

    @property
    def guard_source(self) -> GuardSource:
        return GuardSource.LOCAL


class Sizes:
    """The symbolic sizes and numbers of one trace."""

    def __init__(self, site: Callable[[], Site | None]) -> None:
        self._env: QuietShapeEnv | None = None
        self._site = site
        self._origins: dict[sympy.Basic, Site | None] = {}
        """Where each symbol was made, and where shape inference made each of its assumptions."""
        self.inputs: dict[sympy.Symbol, InputScalar] = {}
        """The symbols whose value is known before the graph runs."""
        self._expressions: dict[Source, Size] = {}
        self._scalars: dict[Size, InputScalar] = {}
        self._numbers: dict[Source, Any] = {}

    @property
    def env(self) -> ShapeEnv:
        if self._env is None:
            self._env = QuietShapeEnv(duck_shape=False)
            self._env.on_guard = self._note_origin
        return self._env

    def _note_origin(self, subject: sympy.Basic) -> None:
        self._origins.setdefault(subject, self._site())

    def new_symbol(self, source: Source, value: int, is_size: bool) -> Size:
        """Makes a symbol for a source. A size is assumed to be 2 or more: 0 and 1 broadcast and stride differently."""
        create = self.env.create_symbol if is_size else self.env.create_unspecified_symbol
        symbol = create(value, _SymbolName(len(self.inputs)), DimDynamic.DYNAMIC)
        self.inputs[symbol] = self._scalars[symbol] = InputScalar(source, value)
        self._expressions[source] = symbol
        self._note_origin(symbol)
        return symbol

    def bound(self, symbol: Size, low: int, high: int | None) -> None:
        """Narrows a symbol's range, which guards then hold it to."""
        self.env.constrain_symbol_range(symbol, low, int_oo if high is None else high)

    def note(self, scalar: InputScalar) -> None:
        """Makes the value of an operand available to `expression_of`."""
        self._numbers[scalar.source] = scalar.value

    def expression_of(self, scalar: InputScalar) -> Size:
        self.note(scalar)
        return self.simplify(self._expression(scalar.source, 0))

    def _expression(self, source: Source, depth: int) -> Size:
        if isinstance(source, Literal):
            return source.value
        if source not in self._expressions:
            if isinstance(source, Computed) and depth < _DEEPEST_FOLLOWED and self._can_follow(source):
                operands = [symint_of(self._expression(operand, depth + 1), self.env) for operand in source.operands]
                self._expressions[source] = size_of(source.function(*operands))
            else:
                self.new_symbol(source, self._numbers[source], is_size=False)
        return self._expressions[source]

    def _can_follow(self, source: Computed) -> bool:
        values: Any = [each.value if isinstance(each, Literal) else self._numbers.get(each) for each in source.operands]
        if source.function not in _FOLLOWED or not all(type(value) is int for value in values):
            return False
        # Generated kernels round a division towards zero unless they know the signs.
        return source.function is not operator.floordiv or (values[1] > 0 and self._is_nonnegative(source.operands[0]))

    def _is_nonnegative(self, source: Source) -> bool:
        return bool(self.env.bound_sympy(sympy.sympify(self._expression(source, _DEEPEST_FOLLOWED // 2))).lower >= 0)

    def simplify(self, size: Size) -> Size:
        if type(size) is int:
            return size
        size = self.env.replace(size)
        return int(size) if size.is_number else size

    def are_equal(self, shape: tuple[Size, ...], other: tuple[Size, ...]) -> bool:
        """Compares two shapes, and guards the answer. Sizes that only the graph knows must be written alike."""
        pairs = [(self.simplify(one), self.simplify(two)) for one, two in zip(shape, other, strict=False)]
        return len(shape) == len(other) and all(
            one == two
            or (self.is_known_ahead(one - two) and bool(symint_of(one, self.env) == symint_of(two, self.env)))
            for one, two in pairs
        )

    def is_known_ahead(self, size: Size) -> bool:
        return type(size) is int or all(symbol in self.inputs for symbol in size.free_symbols)

    def hint(self, size: Size) -> int:
        """The size's value on this call, with no guard. A size that only the graph knows counts as 1."""
        if type(size) is int or not self.is_known_ahead(size):
            return size if type(size) is int else 1
        return int(size.xreplace({symbol: self.inputs[symbol].value for symbol in size.free_symbols}))

    def scalar_of(self, size: Size) -> InputScalar:
        if size not in self._scalars:
            self._scalars[size] = scalar = InputScalar(
                formula(size, lambda symbol: self.inputs[symbol].source), self.hint(size)
            )
            self._expressions[scalar.source] = size
        return self._scalars[size]

    def specialise(self, scalar: InputScalar) -> None:
        """Tells shape inference about a number that has been specialised, so that it can use the constant."""
        size = self._expressions.get(scalar.source)
        if size is not None and type(size) is not int:
            int(symint_of(size, self.env))

    def symbols(self) -> Symbols | None:
        """The symbols for the `Trace`, or None if nothing has been symbolic."""
        if self._env is None:
            return None
        self._env.on_guard, stacks = None, UserStacks()
        sources = {symbol: scalar.source for symbol, scalar in self.inputs.items()}
        return Symbols(self._env, sources, {each: stacks.of(site).stack for each, site in self._origins.items()})
