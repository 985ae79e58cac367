"""One handler for each instruction. `tracer.cpython.instructions` gives their stack effects."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Mapping
from types import CellType
from typing import Any, NamedTuple

from tracer.cpython.frames import unbound_free_message, unbound_local_message
from tracer.cpython.instructions import Op
from tracer.semantics.builtins.callables import keywords_of
from tracer.semantics.builtins.exceptions import set_context
from tracer.semantics.protocol import mappings
from tracer.semantics.protocol.fields import field, namespace_of, store_field
from tracer.semantics.protocol.operators import is_identical, is_true
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.space import NO_KEYWORDS, ObjectSpace, Raised, ReadSpace, WriteSpace
from tracer.variables import (
    EXHAUSTED,
    FALSE,
    NULL,
    TRUE,
    UNBOUND,
    CellVariable,
    DictVariable,
    Frame,
    LazyVariable,
    ListVariable,
    TupleVariable,
    VariableTracker,
    fixed_class,
)

Call = tuple[VariableTracker, list[VariableTracker], Mapping[str, VariableTracker]]
"""A callee, arguments and keywords. This is the one kind of step that can be a graph break. Its result is pushed."""


class Leave(NamedTuple):
    """A frame's return or yield."""

    value: VariableTracker
    yields: bool


class Reraised(Raised):
    """An exception that is raised again, and whose traceback has this frame already."""


Transfer = int | Call | Leave | None
"""Where to go next: to the next instruction (None), to another one, into a call, or out of the frame."""

Handler = Callable[[Frame, ObjectSpace, Any], Transfer]
HANDLERS: dict[Op, Handler] = {}


def handles(op: Op) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS[op] = handler
        return handler

    return register


def _is(space: ReadSpace, value: VariableTracker, marker: VariableTracker) -> bool:
    """Whether a value is this marker. Markers survive a break as real values, and come back as lazy variables."""
    return value is marker or (
        type(value) is LazyVariable and value.may_be_marker and is_identical(space, value, marker)
    )


# Variables


@handles(Op.CONST)
def constant(frame: Frame, space: ReadSpace, value: Any) -> None:
    frame.stack.append(space.constant(value))


@handles(Op.LOAD)
def load(frame: Frame, space: ReadSpace, slot: int) -> None:
    value = frame.slots[slot]
    if value is UNBOUND or (type(value) is LazyVariable and _is(space, value, UNBOUND)):
        raise space.error(UnboundLocalError, unbound_local_message(frame.routine.slot_names[slot]))
    frame.stack.append(value)


@handles(Op.LOAD_RAW)
def load_raw(frame: Frame, space: ReadSpace, slot: int) -> None:
    frame.stack.append(frame.slots[slot])


@handles(Op.STORE)
def store(frame: Frame, space: ReadSpace, slot: int) -> None:
    frame.slots[slot] = frame.stack.pop()


@handles(Op.MAKE_CELL)
def make_cell(frame: Frame, space: ReadSpace, slot: int) -> None:
    content = frame.slots[slot]
    frame.slots[slot] = CellVariable(fixed_class(CellType), cell_contents=None if content is UNBOUND else content)


@handles(Op.LOAD_CELL)
def load_cell(frame: Frame, space: ReadSpace, slot: int) -> None:
    cell, name = space.realise(frame.slots[slot]), frame.routine.slot_names[slot]
    content = field(space, cell, "cell_contents")
    if content is None and name in frame.routine.code.co_freevars:
        raise space.error(NameError, unbound_free_message(name))
    if content is None:
        raise space.error(UnboundLocalError, unbound_local_message(name))
    if cell.source is not None and not cell.changed:  # type: ignore[attr-defined]
        content.source.__dict__.setdefault("label", name)
    frame.stack.append(content)


@handles(Op.STORE_CELL)
def store_cell(frame: Frame, space: WriteSpace, slot: int) -> None:
    cell: Any = space.realise(frame.slots[slot])
    value = frame.stack.pop()
    if value is UNBOUND:
        space.undo.store(cell.fields, "cell_contents", None)
        space.record_mutation(cell, delattr, space.constant("cell_contents"))
    else:
        store_field(space, cell, "cell_contents", value)


@handles(Op.LOAD_GLOBAL)
def load_global(frame: Frame, space: WriteSpace, name: str) -> None:
    if frame.routine.is_own and type(frame.globals) is LazyVariable:
        # Nobody patches the tracer's own polyfills, so their globals need no guards.
        frame.stack.append(space.literal(frame.globals.value.get(name, vars(builtins).get(name))))
        return
    value = mappings.find(space, space.realise(frame.globals), name)  # type: ignore[arg-type]
    if value is None:
        value = mappings.find(space, _builtins_of(space, frame), name)
    if value is None:
        raised = space.error(NameError, f"name {name!r} is not defined")
        raised.exception.fields["name"] = space.constant(name)
        raise raised
    frame.stack.append(value)


def _builtins_of(space: WriteSpace, frame: Frame) -> Any:
    found = mappings.find(space, space.realise(frame.globals), "__builtins__")  # type: ignore[arg-type]
    holder = space.literal(builtins) if found is None else space.realise(found)
    return holder if isinstance(holder, DictVariable) else namespace_of(space, holder)


@handles(Op.GLOBALS)
def push_globals(frame: Frame, space: ReadSpace, _: None) -> None:
    frame.stack.append(frame.globals)


# The stack


@handles(Op.POP)
def pop(frame: Frame, space: ReadSpace, _: None) -> None:
    frame.stack.pop()


@handles(Op.COPY)
def copy(frame: Frame, space: ReadSpace, depth: int) -> None:
    frame.stack.append(frame.stack[-depth])


@handles(Op.SWAP)
def swap(frame: Frame, space: ReadSpace, depth: int) -> None:
    stack = frame.stack
    stack[-1], stack[-depth] = stack[-depth], stack[-1]


@handles(Op.TUPLE)
def build_tuple(frame: Frame, space: ReadSpace, count: int) -> None:
    frame.stack.append(TupleVariable(frame.pop(count)))


@handles(Op.LIST)
def build_list(frame: Frame, space: ReadSpace, count: int) -> None:
    frame.stack.append(ListVariable(frame.pop(count)))


@handles(Op.SPREAD)
def spread(frame: Frame, space: ReadSpace, count: int) -> None:
    frame.stack += reversed(items_of(space, space.realise(frame.stack.pop())))  # type: ignore[arg-type]


# Jumps


@handles(Op.JUMP)
def jump(frame: Frame, space: ReadSpace, target: int) -> int:
    return target


@handles(Op.JUMP_IF_TRUE)
def jump_if_true(frame: Frame, space: ObjectSpace, target: int) -> int | None:
    condition = frame.stack.pop()
    return target if condition is TRUE or (condition is not FALSE and is_true(space, condition)) else None


@handles(Op.JUMP_IF_FALSE)
def jump_if_false(frame: Frame, space: ObjectSpace, target: int) -> int | None:
    condition = frame.stack.pop()
    return target if condition is FALSE or (condition is not TRUE and not is_true(space, condition)) else None


@handles(Op.JUMP_IF_EXHAUSTED)
def jump_if_exhausted(frame: Frame, space: ReadSpace, target: int) -> int | None:
    return target if _is(space, frame.stack[-1], EXHAUSTED) else None


# Calls


@handles(Op.APPLY)
def apply(frame: Frame, space: ReadSpace, function_and_count: tuple[Any, int]) -> Call:
    function, count = function_and_count
    return space.constant(function), frame.pop(count), NO_KEYWORDS


def _without_null(space: ReadSpace, values: list[VariableTracker]) -> list[VariableTracker]:
    for index in (0, 1):
        if values[index] is NULL:
            del values[index]
            return values
    for index in (0, 1):
        if _is(space, values[index], NULL):
            del values[index]
            break
    return values


@handles(Op.CALL)
def call(frame: Frame, space: ReadSpace, count_and_keywords: tuple[int, tuple[str, ...]]) -> Call:
    count, keywords = count_and_keywords
    callee, *args = _without_null(space, frame.pop(count + 2))
    if not keywords:
        return callee, args, NO_KEYWORDS
    return callee, args[: -len(keywords)], dict(zip(keywords, args[-len(keywords) :], strict=True))


@handles(Op.CALL_UNPACKED)
def call_unpacked(frame: Frame, space: ReadSpace, _: None) -> Call:
    callee, args, kwargs = _without_null(space, frame.pop(4))
    return callee, list(items_of(space, space.realise(args))), keywords_of(space, space.realise(kwargs))  # type: ignore[arg-type]


@handles(Op.RETURN)
def return_value(frame: Frame, space: ReadSpace, _: None) -> Leave:
    return Leave(frame.stack.pop(), yields=False)


@handles(Op.YIELD)
def yield_value(frame: Frame, space: ReadSpace, _: None) -> Leave:
    return Leave(frame.stack.pop(), yields=True)


# Exceptions


@handles(Op.RAISE)
def raise_exception(frame: Frame, space: ObjectSpace, _: None) -> None:
    exception: Any = space.realise(frame.stack.pop())
    set_context(space, exception, space.handled_exception())
    raise Raised(exception)


@handles(Op.RERAISE)
def reraise(frame: Frame, space: ReadSpace, _: None) -> None:
    raise Reraised(space.realise(frame.stack.pop()))  # type: ignore[arg-type]


@handles(Op.ENTER_HANDLER)
def enter_handler(frame: Frame, space: ReadSpace, _: None) -> None:
    frame.stack.insert(-1, frame.handled)
    frame.handled = frame.stack[-1]


@handles(Op.LEAVE_HANDLER)
def leave_handler(frame: Frame, space: ReadSpace, _: None) -> None:
    frame.handled = frame.stack.pop()
