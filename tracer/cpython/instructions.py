"""The small instruction set that the bytecode of every supported Python is lowered to.

Whatever an opcode does to an object becomes a call: `a + b` is `APPLY operator.add`, `a.b` is `APPLY getattr`.
So the only instructions that can run foreign code are the three calls, and to run one natively is to call a
real function on real values. Stack effects read `inputs -- outputs`, with the top on the right.
"""

from __future__ import annotations

import enum
import operator
from dataclasses import dataclass
from types import CodeType
from typing import Any


class Marker(enum.Enum):
    """Sentinel values that the program never sees."""

    NULL = "the unused one of the two places under a call's arguments"
    UNBOUND = "the content of a local variable that has no value"
    EXHAUSTED = "what an iterator gives once it has no more items, and a failed lookup in a class body"


@enum.unique
class Op(enum.Enum):
    """The instructions, each with its stack effect as its value. An instruction's argument comes first, in brackets."""

    CONST = "[value] -- value"
    LOAD = "[slot] -- value; raises UnboundLocalError"
    LOAD_RAW = "[slot] -- content; UNBOUND and cells are pushed as they are"
    STORE = "[slot] value -- ; storing UNBOUND unbinds the variable"
    MAKE_CELL = "[slot] -- ; replaces the slot's content by a new cell that holds it"
    LOAD_CELL = "[slot] -- value; raises NameError or UnboundLocalError"
    STORE_CELL = "[slot] value -- ; storing UNBOUND empties the cell"
    LOAD_GLOBAL = "[name] -- value; looks in the builtins too, and raises NameError"
    GLOBALS = "-- the frame's dict of globals"
    POP = "value --"
    COPY = "[n] -- the nth value from the top, counting from 1"
    SWAP = "[n] -- ; exchanges the top and the nth value from it"
    TUPLE = "[n] first ... last -- tuple"
    LIST = "[n] first ... last -- list"
    SPREAD = "[n] tuple -- last ... first; the tuple is an exact one of length n"
    JUMP = "[target] --"
    JUMP_IF_TRUE = "[target] exact bool -- ; jumps if it is True"
    JUMP_IF_FALSE = "[target] exact bool -- ; jumps if it is False"
    JUMP_IF_EXHAUSTED = "[target] item -- item; jumps if it is EXHAUSTED, and leaves it there either way"
    APPLY = "[function, n] first ... last -- function(first, ..., last)"
    CALL = "[n, keywords] a b first ... last -- result; NULL is dropped from `a b`, and the first left is called"
    CALL_UNPACKED = "a b exact tuple, exact dict -- result; one of `a b` is NULL and the other is called"
    RETURN = "value -- ; leaves the frame"
    YIELD = "value -- sent; an exception thrown into the generator is raised by this instruction"
    RAISE = "exception instance -- ; sets `__context__` and adds this frame to the traceback"
    RERAISE = "exception instance -- ; does neither"
    ENTER_HANDLER = "exception -- previous exception; `previous` is what this frame was handling, or None"
    LEAVE_HANDLER = "previous -- ; the frame goes back to handling `previous`"

    __hash__ = object.__hash__  # Enum's own is written in Python, and these are keys of tables in hot loops.


@dataclass(frozen=True, slots=True)
class Handler:
    """Where an exception goes: the stack is cut to `depth`, None is pushed if `lasti`, then the exception."""

    target: int
    depth: int
    lasti: bool
    catches: bool
    """Whether an `except` clause of this frame, this one or one around it, may end the exception."""


@dataclass(frozen=True, slots=True)
class Instruction:
    op: Op
    arg: Any
    handler: Handler | None
    offset: int
    """The byte offset of the opcode that this came from, as in `frame.f_lasti`."""
    position: tuple[int, int | None, int | None, int | None]
    """Line, last line, column and end column."""


@dataclass(frozen=True, eq=False, repr=False)
class Routine:
    """A decoded code object. Jump targets and program counters are indexes into `instructions`.

    A new frame has its parameters in the first slots (positional, keyword-only, `*args`, `**kwargs`), the cells
    of the function's closure in the last, UNBOUND between them, and an empty stack. So has a new generator.
    """

    code: CodeType
    instructions: tuple[Instruction, ...]
    slot_names: tuple[str, ...]
    cell_slots: frozenset[int]
    """The slots that hold a cell once the frame has started, those of the closure included."""
    is_generator: bool
    reads_own_frame: bool
    """Whether the code names `locals`, `eval`, `_getframe` or the like, so that no variable is ever dead."""
    is_own: bool
    """Whether it is the tracer's own code, such as a polyfill, whose frames users never see."""

    def position_to_show(self, pc: int) -> tuple[int, int | None, int | None, int | None]:
        """The instruction's position. A test of truth gets its operand's, since CPython gives it a whole condition."""
        if self.instructions[pc].op is Op.APPLY and self.instructions[pc].arg[0] is operator.truth:
            pc -= 2 if self.instructions[pc - 1].op is Op.COPY else 1
        return self.instructions[pc].position

    def __repr__(self) -> str:
        return f"<routine of {self.code.co_qualname}>"
