"""Flattens guards into a straight-line program for the evaluator in `tracer/runtime/native/`.

A step is a name followed by the numbers of the registers that it reads. A source's step fills the next register,
counting from 0, and comes just before the first guard that needs it. Register `~n` holds constant `n`.
"""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from tracer.ir.guards import predicates, sources
from tracer.ir.guards.predicates import Guard
from tracer.ir.guards.sources import Literal, Source

Step = tuple[Any, ...]

SOURCE_STEPS = frozenset({"argument", "attribute", "namespace", "entry", "element", "type_of", "inherited", "computed"})
"""The steps that fill a register."""

_IDENTITY_FUNCTIONS = frozenset(map(id, (operator.is_, operator.is_not, id)))


class GuardProgram(NamedTuple):
    """A segment's guards and the sources to gather, in the flat form that the evaluator runs."""

    steps: tuple[Step, ...]
    constants: tuple[Any, ...]
    gathered: tuple[int, ...]
    """The registers that make up the result."""


class Expression(NamedTuple):
    """The text of a `Formula`. It stands among the constants for the compiled function, which can't be pickled."""

    text: str
    arity: int


@lru_cache(maxsize=4096)
def compile_expression(expression: Expression) -> Callable[..., Any]:
    parameters = ", ".join(f"s{index}" for index in range(expression.arity))
    return eval(compile(f"lambda {parameters}: ({expression.text})", "<guard formula>", "eval"), {"math": math})


def inputs_of(source: Source) -> tuple[Source, ...]:
    """The sources that this one is made from, in the order of evaluation."""
    match source:
        case sources.Entry():
            return source.base, source.key
        case sources.Argument() | Literal():
            return ()
        case sources.Attribute() | sources.Namespace() | sources.TypeOf() | sources.Inherited():
            return (source.base,)
        case sources.Element():
            return source.base, source.index
        case sources.Computed() | sources.Formula():
            return source.operands
    raise TypeError(f"a {type(source).__name__} is not a source that guards know")


def sources_in(guard: Any) -> Iterator[Source]:
    for name in guard.__match_args__:
        part = getattr(guard, name)
        yield from (each for each in (part if type(part) is tuple else (part,)) if isinstance(each, Source))


def in_order(root: Source, is_done: Callable[[Source], bool]) -> Iterator[Source]:
    """Yields the sources that `root` depends on, and then `root`, without recursion.

    The caller must make `is_done` true of each source before it asks for the next.
    """
    pending = [(root, False)]
    while pending:
        source, ready = pending.pop()
        if ready:
            yield source
        elif not is_done(source):
            pending.append((source, True))
            pending += [(needed, False) for needed in reversed(inputs_of(source))]


def flatten(guards: Iterable[Guard], gathered: Sequence[Source]) -> GuardProgram:
    """Builds the program. Equal sources share a register, and a guard that repeats an earlier one is left out."""
    builder = _Builder()
    for guard in guards:
        builder.steps.setdefault(builder.guard_step(guard))
    registers = tuple(map(builder.register, gathered))
    return GuardProgram(tuple(builder.steps), tuple(builder.constants), registers)


def compared_by_identity(program: GuardProgram) -> list[Any]:
    """The constants for which an equal copy wouldn't do."""
    registers: set[int] = set()
    for name, *operands in program.steps:
        sees_identity = name == "computed" and id(program.constants[~operands[0]]) in _IDENTITY_FUNCTIONS
        if sees_identity or name in ("same", "different", "distinct"):
            registers.update(operands)
    return [program.constants[~register] for register in sorted(registers) if register < 0]


def _value_key(value: Any) -> Hashable:
    """A key that is equal for values that only `is` can tell apart. It runs no `__eq__` or `__hash__` of the user's."""
    kind: Any = type(value)
    if kind is str or kind is int:
        return kind, value
    if kind is float and value == value:
        return kind, value.hex()
    if kind is tuple:
        return kind, *map(_value_key, value)
    return id(value)


class _Builder:
    """Allocates registers and constants for a `GuardProgram`, and merges equal steps."""

    def __init__(self) -> None:
        self.steps: dict[Step, int | None] = {}
        """The steps in order, each with the register that it fills. A guard's step fills none."""
        self.constants: list[Any] = []
        self._constant_registers: dict[Hashable, int] = {}
        self._source_registers: dict[Source, int] = {}
        self._filled = 0

    def _constant(self, key: Hashable, value: Any) -> int:
        register = self._constant_registers.get(key)
        if register is None:
            register = self._constant_registers[key] = ~len(self.constants)
            self.constants.append(value)
        return register

    def _object(self, value: Any) -> int:
        return self._constant(id(value), value)

    def _value(self, value: Any) -> int:
        if type(value) is str:
            return self._constant(value, sys.intern(value))
        return self._constant(_value_key(value), value)

    def _operand(self, source: Source) -> int:
        """The register of an operand for which a literal's value counts, and not its identity."""
        return self._value(source.value) if type(source) is Literal else self.register(source)

    def _is_done(self, source: Source) -> bool:
        return type(source) is Literal or source in self._source_registers

    def register(self, source: Source) -> int:
        if type(source) is Literal:
            return self._object(source.value)
        registers = self._source_registers
        if source not in registers:
            shallow = all(map(self._is_done, inputs_of(source)))
            for needed in (source,) if shallow else in_order(source, self._is_done):
                register = self.steps.setdefault(self._source_step(needed), self._filled)
                assert register is not None
                registers[needed] = register
                self._filled += register == self._filled
        return registers[source]

    def _source_step(self, source: Source) -> Step:
        register = self.register
        match source:
            case sources.Entry():
                return "entry", register(source.base), self._operand(source.key)
            case sources.Attribute():
                return "attribute", register(source.base), self._value(source.name)
            case sources.Namespace():
                return "namespace", register(source.base)
            case sources.TypeOf():
                return "type_of", register(source.base)
            case sources.Inherited():
                return "inherited", register(source.base), self._value(source.name)
            case sources.Element():
                return "element", register(source.base), self._operand(source.index)
            case sources.Argument():
                return "argument", self._value(source.index)
            case sources.Computed():
                operand = register if id(source.function) in _IDENTITY_FUNCTIONS else self._operand
                return "computed", self._object(source.function), *map(operand, source.operands)
        assert isinstance(source, sources.Formula)
        expression = Expression(source.expression, len(source.operands))
        return "computed", self._constant(expression, expression), *map(self._operand, source.operands)

    def guard_step(self, guard: Guard) -> Step:
        register = self.register
        match guard:
            case predicates.Same():
                return "same", register(guard.source), register(guard.other)
            case predicates.Length():
                return "length", register(guard.source), self._value(guard.length)
            case predicates.Equal():
                return "equal", register(guard.source), self._value(guard.value)
            case predicates.TensorLike():
                shape, stride = tuple(guard.shape), tuple(guard.stride)
                description = guard.dtype, guard.device, shape, stride, guard.requires_grad, guard.is_inference
                return "tensor_like", register(guard.source), self._constant(description, description)
            case predicates.Different():
                return "different", register(guard.source), register(guard.other)
            case predicates.Keys():
                return "keys", register(guard.source), self._value(tuple(guard.keys))
            case predicates.Distinct():
                return "distinct", *map(register, guard.sources)
            case predicates.Unshared():
                return "unshared", self._value(len(guard.written)), *map(register, (*guard.written, *guard.read))
            case predicates.SameModes():
                return "same_modes", self._constant(guard.modes, guard.modes)
        raise TypeError(f"a {type(guard).__name__} is not a guard that the evaluator knows")
