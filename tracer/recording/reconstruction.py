"""Writes the epilogue's lines that build an object, as it is at the moment when it escapes from the trace."""

from __future__ import annotations

import functools
import types
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from tracer import _native, reasons
from tracer.cpython.intrinsics import make_function
from tracer.ir.guards.sources import Literal
from tracer.reasons import AbortTrace
from tracer.recording.epilogue import Epilogue
from tracer.recording.undo import UndoLog
from tracer.support.generators import new_generator_proxy, store_frame
from tracer.support.objects import InvalidatedIterator, advanced, positioned
from tracer.support.torch_function import with_class
from tracer.variables import (
    NONE,
    BoxedVariable,
    ConstantVariable,
    DictIterator,
    DictVariable,
    ExceptionVariable,
    FunctionVariable,
    GeneratorVariable,
    GraphScalar,
    ListVariable,
    ObjectVariable,
    SequenceIterator,
    SetVariable,
    TensorVariable,
    TupleVariable,
    VariableTracker,
)

_DEEPEST = 30
CONSTRUCTORS: dict[type, tuple[Callable[..., Any], tuple[str, ...]]] = {}
"""For builtins whose state is a few fields: what makes one, and the fields that it takes."""


def built_by(cls: type, constructor: Callable[..., Any], *fields: str) -> None:
    CONSTRUCTORS[cls] = constructor, fields


class Effect(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[VariableTracker, ...]
    lines: range
    """Its own line of the epilogue, after those that build its arguments."""


class Builder:
    def __init__(self, epilogue: Epilogue, undo: UndoLog) -> None:
        self.epilogue, self.undo = epilogue, undo
        self.effects: list[Effect] = []
        self.stale_generators: dict[GeneratorVariable, None] = {}
        """Generators that exist, and whose frame the epilogue has yet to store."""
        self._depth = 0
        self._unfilled: list[tuple[ObjectVariable, tuple[str, ...]]] = []
        """Objects so deep in a chain that their content waits, to keep our own stack short."""

    def effect(self, function: Callable[..., Any], *arguments: VariableTracker) -> None:
        start = len(self.epilogue.lines)
        self.epilogue.emit(self.call(function, *arguments))
        self.undo.append(self.effects, Effect(function, arguments, range(start, len(self.epilogue.lines))))

    def call(self, function: Callable[..., Any], *arguments: VariableTracker) -> str:
        return self.epilogue.call(function, *map(self.name, arguments))

    def name(self, variable: VariableTracker) -> str:
        """An expression for the real object, which is built first if need be."""
        epilogue = self.epilogue
        if type(variable) is ConstantVariable or type(variable.source) is Literal:
            return epilogue.constant(variable.value)
        if variable.source is not None:
            return epilogue.gathered(variable.source)
        if isinstance(variable, GraphScalar):
            return epilogue.output(variable.node)
        if variable not in epilogue.names:
            assert isinstance(variable, ObjectVariable), f"a {type(variable).__name__} can't be built"
            self._build(variable)
        return epilogue.names[variable]

    def sequence(self, items: Any) -> str:
        return f"[{', '.join(map(self.name, items))}]"

    def _build(self, variable: ObjectVariable) -> None:
        """First the empty object and then its content, so that it may refer to itself."""
        owner = variable.owner() if isinstance(variable, DictVariable) and variable.owner else None
        if owner is not None and owner.namespace is variable:
            self.name(owner)
            if self.epilogue.is_materialised(variable):
                return
        expression, used = _start(variable, self)
        if variable in self.epilogue.names:
            return  # One of its parts refers to it, and has built it.
        self.epilogue.define(variable, expression)
        self._unfilled.append((variable, used))
        if self._depth < _DEEPEST:
            self._depth += 1
            try:
                while self._unfilled and (self._unfilled[-1][0] is variable or self._depth == 1):
                    self._complete(*self._unfilled.pop())
            finally:
                self._depth -= 1

    def _complete(self, variable: ObjectVariable, used: tuple[str, ...]) -> None:
        _fill(variable, self)
        for field, value in variable.fields.items():
            if field not in used and value is not None:
                self.effect(set_field, variable, ConstantVariable(field), value)
        namespace = variable.namespace
        if namespace is not None and self.epilogue.is_materialised(namespace):
            self.effect(object.__setattr__, variable, ConstantVariable("__dict__"), namespace)
        elif namespace is not None:
            self.epilogue.alias(namespace, self.epilogue.call(_native.instance_dict, self.name(variable)))
            _fill(namespace, self)
        if variable.on_escape is not None:
            self.effect(variable.on_escape, variable)

    def store_generators(self) -> None:
        while self.stale_generators:
            generator, _ = self.stale_generators.popitem()
            frame = generator.frame
            code, pc, saved = (None, 0, NONE) if frame is None else (frame.routine.code, frame.pc, None)
            if frame is not None:
                saved = TupleVariable([frame.globals, frame.handled, *frame.slots, *frame.stack])  # type: ignore[assignment]
            state = map(ConstantVariable, (generator.started, generator.running))
            self.effect(store_frame, generator, ConstantVariable(code), ConstantVariable(pc), saved, *state)  # type: ignore[arg-type]


def set_field(owner: Any, name: str, value: Any) -> None:
    """Sets a slot or a field kept in C, past any `__setattr__`, and past a property that hides it."""
    for cls in type(owner).__mro__:
        descriptor = vars(cls).get(name)
        if isinstance(descriptor, (types.MemberDescriptorType, types.GetSetDescriptorType)):
            return descriptor.__set__(owner, value)
    raise AttributeError(name)


def check_keys(iterator: DictIterator) -> None:
    if iterator.is_rekeyed:
        raise AbortTrace(
            reasons.UNSUPPORTED_ARGUMENTS, function="next", arguments="a dict whose keys have just changed"
        )


Start = tuple[str, tuple[str, ...]]


@functools.singledispatch
def _start(variable: ObjectVariable, builder: Builder) -> Start:
    """The expression that makes the object, and the fields that it takes care of."""
    if variable.cls.value in CONSTRUCTORS:
        constructor, fields = CONSTRUCTORS[variable.cls.value]
        return builder.call(constructor, *(variable.fields[field] or NONE for field in fields)), fields
    return builder.call(variable.allocator or variable.cls.value.__new__, variable.cls), ()


@_start.register
def _(variable: TupleVariable, builder: Builder) -> Start:
    plain = f"({''.join(f'{builder.name(item)}, ' for item in variable.items)})"
    if variable.cls.value is tuple:
        return plain, ()
    allocator = ConstantVariable(variable.allocator or variable.cls.value.__new__)
    return f"{builder.name(allocator)}({builder.name(variable.cls)}, {plain})", ()


@_start.register
def _(variable: BoxedVariable, builder: Builder) -> Start:
    return builder.call(type(variable.content).__new__, variable.cls, ConstantVariable(variable.content)), ()


@_start.register
def _(variable: ListVariable, builder: Builder) -> Start:
    if variable.cls.value is list:
        return "[]", ()
    return builder.call(type(variable.items).__new__, variable.cls), ()


@_start.register
def _(variable: SetVariable, builder: Builder) -> Start:
    if issubclass(variable.cls.value, frozenset):
        members = TupleVariable(variable.members[key] for key in variable.keys)
        return builder.call(frozenset.__new__, variable.cls, members), ()
    return builder.call(set.__new__, variable.cls), ()


@_start.register
def _(variable: ExceptionVariable, builder: Builder) -> Start:
    entries, entry = [], variable.fields.get("__traceback__")
    while isinstance(entry, ObjectVariable) and not builder.epilogue.is_materialised(entry):
        entries.append(entry)
        entry = entry.fields["tb_next"]
    builder.sequence(reversed(entries))  # Innermost first, since a long traceback would overflow our own stack.
    fields = ("message", "exceptions") if issubclass(variable.cls.value, BaseExceptionGroup) else ()
    parts = (variable.fields[field] or NONE for field in fields)
    return builder.call(variable.allocator or variable.cls.value.__new__, variable.cls, *parts), fields


@_start.register
def _(variable: FunctionVariable, builder: Builder) -> Start:
    fields = ("__code__", "__globals__", "__defaults__", "__kwdefaults__", "annotations", "__closure__")
    return builder.call(make_function, *(variable.fields[field] or NONE for field in fields)), fields


@_start.register
def _(variable: TensorVariable, builder: Builder) -> Start:
    assert variable.node is not None
    output = builder.epilogue.output(variable.node)
    if variable.cls.value is torch.Tensor:
        return output, ()
    return builder.epilogue.call(with_class, output, builder.name(variable.cls)), ()


@_start.register
def _(variable: GeneratorVariable, builder: Builder) -> Start:
    builder.undo.store(builder.stale_generators, variable, None)
    fields = ("__name__", "__qualname__")
    return builder.epilogue.call(
        new_generator_proxy, "call", *(builder.name(variable.fields[f] or NONE) for f in fields)
    ), fields


@_start.register
def _(variable: SequenceIterator, builder: Builder) -> Start:
    if variable.sequence is None:
        return "iter(())", ()
    if variable.error_message is not None:
        return builder.call(InvalidatedIterator, ConstantVariable(variable.error_message)), ()
    fresh = builder.call(variable.start, variable.sequence)
    if hasattr(variable.cls.value, "__setstate__") and variable.start.__objclass__ is not range:  # type: ignore[attr-defined]
        return builder.epilogue.call(positioned, fresh, str(variable.index)), ()
    return builder.epilogue.call(advanced, fresh, str(abs(variable.index - variable.first))), ()


@_start.register
def _(variable: DictIterator, builder: Builder) -> Start:
    check_keys(variable)
    if variable.error_message is not None:
        return builder.call(InvalidatedIterator, ConstantVariable(variable.error_message)), ()
    if variable.index >= len(variable.keys) + (variable.mapping.base is dict):
        return "iter(())", ()
    view = builder.call(getattr(variable.mapping.base, variable.view), variable.mapping)
    fresh = builder.epilogue.call(reversed if variable.backwards else iter, view)
    return builder.epilogue.call(advanced, fresh, str(variable.index)), ()


@functools.singledispatch
def _fill(variable: ObjectVariable, builder: Builder) -> None:
    """Adds the content of a mutable builtin."""


@_fill.register
def _(variable: ListVariable, builder: Builder) -> None:
    name, items = builder.name(variable), variable.items
    if isinstance(items, deque):
        builder.epilogue.emit(builder.epilogue.call(deque.__init__, name, builder.sequence(items), str(items.maxlen)))
    elif items:
        builder.epilogue.emit(builder.epilogue.call(list.extend, name, builder.sequence(items)))


@_fill.register
def _(variable: DictVariable, builder: Builder) -> None:
    pairs = [(builder.name(entry[0]), builder.name(entry[1])) for entry in variable.entries.values() if entry]
    name = builder.name(variable)
    if variable.base is not dict:
        for pair in pairs:
            builder.epilogue.emit(builder.epilogue.call(variable.base.__setitem__, name, *pair))
    elif pairs:
        builder.epilogue.emit(builder.epilogue.call(dict.update, name, f"{{{', '.join(map(': '.join, pairs))}}}"))


@_fill.register
def _(variable: SetVariable, builder: Builder) -> None:
    if variable.keys and issubclass(variable.cls.value, set):
        members = builder.sequence(member for key, member in variable.members.items() if key in variable.keys)
        builder.epilogue.emit(builder.epilogue.call(set.update, builder.name(variable), members))
