"""Decodes a code object into a `Routine`: reads its opcodes, lowers them, and links jumps and handlers."""

from __future__ import annotations

import collections
import dataclasses
import inspect
import os
import weakref
from types import CodeType

from tracer.cpython.emitter import Emitter
from tracer.cpython.flow import JUMPS, stack_shapes
from tracer.cpython.instructions import Handler, Instruction, Op, Routine
from tracer.cpython.lowering import INTRINSIC_STOPITERATION_ERROR, LOWERINGS, end_loop_before_opcode
from tracer.cpython.native_opcodes import ONE_OPCODE
from tracer.cpython.opcodes import ExceptionEntry, Opcode, read_opcodes

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ITERABLE_COROUTINE | inspect.CO_ASYNC_GENERATOR
_FRAME_READING_BUILTINS = frozenset({"locals", "vars", "dir", "eval", "exec", "breakpoint"})
_FRAME_READING_NAMES = frozenset({"locals", "_getframe", "currentframe", "f_locals", "set_trace"})

# A routine holds its code, so the id is its own for as long as the entry lasts. Only the latest routines are kept
# alive from here.
_routines: weakref.WeakValueDictionary[int, Routine] = weakref.WeakValueDictionary()
_latest: collections.deque[Routine] = collections.deque(maxlen=2048)
_latest_without_file: collections.deque[Routine] = collections.deque(maxlen=128)
"""Has a smaller bound of its own, since a program that uses `exec` may make new code without end."""


class Unsupported(Exception):
    """The code can't be decoded, so it has to run natively. The message says what kind of code it is."""


def decode(code: CodeType) -> Routine:
    """The routine of a function, a generator or a class body; the same one for as long as anything holds it."""
    routine = _routines.get(id(code))
    if routine is None:
        routine = _routines[id(code)] = _decode(code)
        (_latest_without_file if code.co_filename == "<string>" else _latest).append(routine)
    return routine


def _decode(code: CodeType) -> Routine:
    if code.co_flags & _ASYNCHRONOUS:
        raise Unsupported(f"`{code.co_qualname}` is a coroutine or an asynchronous generator")
    if code.co_name in ("<module>", ONE_OPCODE):
        raise Unsupported(f"`{code.co_qualname}` is the body of neither a function nor a class")
    opcodes = read_opcodes(code)
    _drop_generator_handlers(opcodes)
    out = _lower(code, opcodes)
    instructions = _link(out)
    return Routine(
        code=code,
        instructions=tuple(instructions),
        slot_names=out.slot_names,
        cell_slots=out.cell_slots,
        is_generator=bool(code.co_flags & inspect.CO_GENERATOR),
        reads_own_frame=_reads_own_frame(code, instructions),
        is_own=code.co_filename.startswith(_PACKAGE_FOLDER),
    )


def _drop_generator_handlers(opcodes: list[Opcode]) -> None:
    """Drops CPython's implicit handlers: a routine's runner converts StopIteration, and `yield from` gets its own."""
    for opcode in opcodes:
        while opcode.exception_entry is not None:
            first = opcodes[opcode.exception_entry.target]
            converts = (first.name, first.arg) == ("CALL_INTRINSIC_1", INTRINSIC_STOPITERATION_ERROR)
            if not converts and first.name != "CLEANUP_THROW":
                break
            opcode.exception_entry = None if converts else first.exception_entry


def _lower(code: CodeType, opcodes: list[Opcode]) -> Emitter:
    out = Emitter(code, opcodes)
    while out.index < len(opcodes):
        opcode = opcodes[out.index]
        lowering = LOWERINGS.get(opcode.name)
        if lowering is None:
            raise Unsupported(f"`{code.co_qualname}` uses the opcode {opcode.name}")
        if out.index in out.loop_ends:
            end_loop_before_opcode(out)
        out.place(out.index)
        lowering(out, opcode.arg)
        out.index += 1
    return out


def _link(out: Emitter) -> list[Instruction]:
    """Replaces labels by indexes, and gives each instruction its handler."""
    handlers: dict[ExceptionEntry | None, Handler | None] = {None: None}
    for exception_entry in {opcode.exception_entry for opcode in out.opcodes}:
        if exception_entry is not None:
            target, depth, lasti = exception_entry
            handlers[exception_entry] = Handler(
                out.labels[target], depth, lasti, _catches(out.opcodes, exception_entry)
            )
    instructions = [
        Instruction(op, out.labels[arg] if op in JUMPS else arg, handlers[at.exception_entry], at.offset, at.position)
        for op, arg, at in out.drafts
    ]
    shapes = stack_shapes(instructions) if out.delegations else {}
    for pc, label in out.delegations.items():
        if pc in shapes:
            around = instructions[pc].handler
            handler = Handler(out.labels[label], len(shapes[pc]) - 1, False, around is not None and around.catches)
            instructions[pc] = dataclasses.replace(instructions[pc], handler=handler)
    return instructions


def _catches(opcodes: list[Opcode], exception_entry: ExceptionEntry | None) -> bool:
    while exception_entry is not None:
        if _is_except_clause(opcodes, exception_entry.target):
            return True
        exception_entry = opcodes[exception_entry.target].exception_entry
    return False


def _is_except_clause(opcodes: list[Opcode], start: int) -> bool:
    """Whether a handler is an `except`, or a `finally` that drops the exception by `return`, `break` or `continue`."""
    if opcodes[start].name != "PUSH_EXC_INFO" or opcodes[start + 1].name == "WITH_EXCEPT_START":
        return False
    cleanup = opcodes[start].exception_entry
    return opcodes[start + 1].name == "POP_TOP" or any(
        opcode.exception_entry == cleanup
        and (opcode.name in ("CHECK_EXC_MATCH", "CHECK_EG_MATCH") or following.name == "POP_EXCEPT")
        for opcode, following in zip(opcodes[start:], opcodes[start + 1 :], strict=False)
    )


def _reads_own_frame(code: CodeType, instructions: list[Instruction]) -> bool:
    """Whether the code may look at its own frame. A method named like a builtin, as `model.eval` is, doesn't count."""
    if not _FRAME_READING_NAMES.isdisjoint(code.co_names):
        return True
    if _FRAME_READING_BUILTINS.isdisjoint(code.co_names):
        return False
    return "builtins" in code.co_names or any(
        instruction.op is Op.LOAD_GLOBAL and instruction.arg in _FRAME_READING_BUILTINS for instruction in instructions
    )
