"""Inlines calls of Python functions: binds the arguments to the parameters, and makes the frame."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from types import CodeType
from typing import Any, NoReturn

from tracer import reasons
from tracer.cpython.decode import Unsupported, decode
from tracer.cpython.flow import yields_inside_a_block
from tracer.cpython.frames import bind_arguments
from tracer.ir.guards.render import name_after_parameter
from tracer.reasons import GraphBreak
from tracer.semantics.protocol import mappings
from tracer.semantics.protocol.fields import field, realised_field
from tracer.semantics.protocol.scalars import as_traced, constant_of
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.space import NO_KEYWORDS, CallSpace, ObjectSpace, Outcome, ReadSpace, WriteSpace
from tracer.variables import (
    NONE,
    UNBOUND,
    ConstantVariable,
    DictVariable,
    Frame,
    FunctionVariable,
    GeneratorVariable,
    LazyVariable,
    Owner,
    TupleVariable,
    VariableTracker,
)

Keywords = Mapping[str, VariableTracker]


def code_of(space: ReadSpace, function: FunctionVariable) -> CodeType:
    return realised_field(space, function, "__code__").value


def inline(space: WriteSpace, function: FunctionVariable, args: Sequence[VariableTracker], kwargs: Keywords) -> Outcome:
    """Gives the frame for a call, which has yet to run. For a generator function, gives the generator."""
    code = code_of(space, function)
    parameters = _parameters(space, function, code, args, kwargs)
    frame = new_frame(space, function, code, parameters.copy())
    for name, parameter in zip(code.co_varnames, parameters, strict=False):
        if parameter.source is not None and not frame.routine.is_own:
            name_after_parameter(parameter.source, name)
    if frame.routine.is_generator:
        names = {"__name__": code.co_name, "__qualname__": code.co_qualname}
        fields = {name: field(space, function, name) or ConstantVariable(text) for name, text in names.items()}
        generator = GeneratorVariable(frame, False, **fields)
        if yields_inside_a_block(frame.routine):
            space.watch_lifetime(generator)
        return generator
    return frame


def inline_callee(space: ObjectSpace, args: Sequence[VariableTracker], kwargs: Keywords = NO_KEYWORDS) -> Outcome:
    """Lets the model of a Python function fall back on inlining that function, which is `space.callee`."""
    return inline(space, space.callee, args, kwargs)


def closed_over(space: CallSpace, name: str) -> Any:
    """The realised value of a free variable of `space.callee`, the function whose model is starting."""
    function = space.callee
    cells = items_of(space, realised_field(space, function, "__closure__"))
    return realised_field(
        space, space.realise(cells[code_of(space, function).co_freevars.index(name)]), "cell_contents"
    )


def new_frame(space: ReadSpace, function: FunctionVariable, code: CodeType, slots: list[VariableTracker]) -> Frame:
    """Makes a frame for the code. `slots` holds the parameters, and is extended with the other locals and the cells."""
    try:
        routine = decode(code)
    except Unsupported:
        raise GraphBreak(reasons.UNTRACEABLE_CODE, function=code.co_qualname) from None
    cells = items_of(space, realised_field(space, function, "__closure__")) if code.co_freevars else ()
    slots += [UNBOUND] * (len(routine.slot_names) - len(slots) - len(cells))
    slots += cells
    frame = Frame(routine, field(space, function, "__globals__") or NONE, slots)
    if code.co_argcount and code.co_varnames[0] == "self":
        first = slots[0]
        frame.owner = Owner.of(type(first.value) if type(first) is LazyVariable else first.cls.value, first.source)
    return frame


def _parameters(
    space: ReadSpace, function: FunctionVariable, code: CodeType, args: Sequence[VariableTracker], kwargs: Keywords
) -> list[VariableTracker]:
    positional, named = code.co_argcount, code.co_argcount + code.co_kwonlyargcount
    takes_rest, takes_extra = code.co_flags & inspect.CO_VARARGS, code.co_flags & inspect.CO_VARKEYWORDS
    if len(args) == positional == named and not (kwargs or takes_rest or takes_extra):
        return list(args)
    slots: list[Any] = [*args[:positional], *[None] * (named - min(len(args), positional))]
    if len(args) > positional and not takes_rest:
        _raise_binding_error(space, function, args, kwargs)
    extra = DictVariable() if takes_extra else None
    if kwargs:
        names = code.co_varnames[code.co_posonlyargcount : named]
        for name, value in kwargs.items():
            if name in names and slots[index := code.co_posonlyargcount + names.index(name)] is None:
                slots[index] = value
            elif name not in names and extra is not None:
                extra.entries[name] = ConstantVariable(name), value
            else:
                _raise_binding_error(space, function, args, kwargs)
    for index in range(min(len(args), positional), named):
        if slots[index] is None:
            slots[index] = _default(space, function, code, index) or _raise_binding_error(space, function, args, kwargs)
    if takes_rest:
        slots.append(TupleVariable(args[positional:]))
    if extra is not None:
        slots.append(extra)
    return slots


def _default(space: ReadSpace, function: FunctionVariable, code: CodeType, index: int) -> VariableTracker | None:
    if index >= code.co_argcount:
        table = realised_field(space, function, "__kwdefaults__")
        return None if table is NONE else mappings.find(space, table, code.co_varnames[index])
    defaults = realised_field(space, function, "__defaults__")
    items = () if defaults is NONE else items_of(space, defaults)
    return items[index - code.co_argcount] if code.co_argcount - index <= len(items) else None


def _raise_binding_error(
    space: ReadSpace, function: FunctionVariable, args: Sequence[VariableTracker], kwargs: Keywords
) -> NoReturn:
    """Raises CPython's own TypeError, by making the same call to a function with the same signature."""
    defaults, table = (realised_field(space, function, name) for name in ("__defaults__", "__kwdefaults__"))
    code = code_of(space, function)
    try:
        bind_arguments(
            code,
            constant_of(space, field(space, function, "__qualname__") or ConstantVariable(code.co_qualname)),
            None if defaults is NONE else tuple(items_of(space, defaults)),
            None if table is NONE else dict(mappings.entries_of(space, table)),  # type: ignore[arg-type]
            tuple(args),
            dict(kwargs),
        )
    except TypeError as error:
        raise as_traced(space, error) from None
    raise AssertionError("CPython accepts a call that the tracer refuses")
