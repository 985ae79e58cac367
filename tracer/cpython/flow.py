"""Control flow analysis: where control goes from an instruction, and what is on the stack when it gets there."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence

from tracer.cpython.instructions import Instruction, Marker, Op, Routine
from tracer.cpython.versions import EXIT_METHOD_ENTRIES

JUMPS = frozenset({Op.JUMP, Op.JUMP_IF_TRUE, Op.JUMP_IF_FALSE, Op.JUMP_IF_EXHAUSTED})
ENDS_FLOW = frozenset({Op.JUMP, Op.RETURN, Op.RAISE, Op.RERAISE})


class Content(enum.Enum):
    """What is known about a stack entry without running the code."""

    VALUE = enum.auto()
    NULL = enum.auto()
    MAYBE_UNBOUND = enum.auto()


Shape = tuple[Content, ...]

_FIXED_EFFECTS = {
    **dict.fromkeys((Op.CONST, Op.LOAD, Op.LOAD_RAW, Op.LOAD_CELL, Op.LOAD_GLOBAL, Op.GLOBALS), (0, 1)),
    **dict.fromkeys((Op.STORE, Op.STORE_CELL, Op.POP, Op.JUMP_IF_TRUE, Op.JUMP_IF_FALSE), (1, 0)),
    **dict.fromkeys((Op.RETURN, Op.RAISE, Op.RERAISE, Op.LEAVE_HANDLER), (1, 0)),
    **dict.fromkeys((Op.MAKE_CELL, Op.JUMP), (0, 0)),
    **dict.fromkeys((Op.JUMP_IF_EXHAUSTED, Op.YIELD), (1, 1)),
    Op.CALL_UNPACKED: (4, 1),
    Op.ENTER_HANDLER: (1, 2),
}


def stack_effect(instruction: Instruction) -> tuple[int, int]:
    """How many values an instruction takes from the stack, and how many it leaves in their place."""
    arg = instruction.arg
    match instruction.op:
        case Op.APPLY:
            return arg[1], 1
        case Op.CALL:
            return arg[0] + 2, 1
        case Op.TUPLE | Op.LIST:
            return arg, 1
        case Op.SPREAD:
            return 1, arg
        case Op.COPY:
            return arg, arg + 1
        case Op.SWAP:
            return arg, arg
    return _FIXED_EFFECTS[instruction.op]


def successors(instruction: Instruction, pc: int) -> list[int]:
    """Where control may go if the instruction doesn't raise."""
    following = [] if instruction.op in ENDS_FLOW else [pc + 1]
    return [*following, instruction.arg] if instruction.op in JUMPS else following


def is_delegating(routine: Routine, pc: int) -> bool:
    """Whether this is the YIELD of a `yield from`, whose handler passes what is thrown in on to the iterator."""
    instruction = routine.instructions[pc]
    if instruction.op is not Op.YIELD or instruction.handler is None:
        return False
    return routine.instructions[instruction.handler.target].offset == instruction.offset


def yields_inside_a_block(routine: Routine) -> bool:
    """Whether a generator may wait in a `try` or `with`. A `yield from` has a handler too, which doesn't count."""
    instructions = routine.instructions
    for pc, instruction in enumerate(instructions):
        if instruction.op is Op.YIELD and (handler := instruction.handler) is not None:
            if not is_delegating(routine, pc) or instructions[handler.target].handler is not None:
                return True
    return False


def enclosing_blocks(routine: Routine, pc: int) -> Iterator[int | None]:
    """For each `with` around an instruction, the index of its `__exit__` on the stack. For each `try`, None."""
    handler = routine.instructions[pc].handler
    while handler is not None:
        first = routine.instructions[handler.target]
        if first.op is Op.ENTER_HANDLER:
            yield handler.depth - EXIT_METHOD_ENTRIES if handler.lasti else None
        handler = first.handler


def class_slot(routine: Routine) -> int | None:
    """The slot of the `__class__` cell, if `super()` works without arguments in this code."""
    code = routine.code
    if not code.co_argcount or "__class__" not in code.co_freevars:
        return None
    return len(routine.slot_names) - len(code.co_freevars) + code.co_freevars.index("__class__")


def stack_shapes(instructions: Sequence[Instruction]) -> dict[int, Shape]:
    """The stack ahead of each instruction that can be reached. Raises ValueError if two ways there disagree."""
    shapes: dict[int, Shape] = {}
    waiting: list[tuple[int, Shape]] = [(0, ())]
    while waiting:
        pc, shape = waiting.pop()
        if pc in shapes:
            if shapes[pc] != shape:
                raise ValueError(f"instruction {pc} is reached with two different stacks")
            continue
        shapes[pc] = shape
        instruction = instructions[pc]
        if (handler := instruction.handler) is not None and handler.depth <= len(shape):
            waiting.append((handler.target, shape[: handler.depth] + (Content.VALUE,) * (1 + handler.lasti)))
        after = _shape_after(instruction, shape)
        waiting += [(successor, after) for successor in successors(instruction, pc)]
    return shapes


def _shape_after(instruction: Instruction, shape: Shape) -> Shape:
    op, arg = instruction.op, instruction.arg
    taken, left = stack_effect(instruction)
    if taken > len(shape):
        raise ValueError(f"{op.name} at offset {instruction.offset} takes more than is on the stack")
    if op is Op.COPY:
        return (*shape, shape[-arg])
    if op is Op.SWAP:
        return (*shape[:-arg], shape[-1], *shape[1 - arg : -1], shape[-arg])
    if op is Op.CONST and arg is Marker.NULL:
        return (*shape, Content.NULL)
    if op is Op.LOAD_RAW or (op is Op.CONST and arg is Marker.UNBOUND):
        return (*shape, Content.MAYBE_UNBOUND)
    return shape[: len(shape) - taken] + (Content.VALUE,) * left
