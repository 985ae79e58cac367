"""Lowers the opcodes for jumps, calls, functions, imports, exceptions and patterns."""

from __future__ import annotations

import operator

from tracer.cpython import exception_groups, intrinsics, patterns, versions
from tracer.cpython.emitter import Emitter
from tracer.cpython.flow import ENDS_FLOW
from tracer.cpython.instructions import Marker, Op
from tracer.cpython.lowering.table import lowers
from tracer.cpython.lowering.values import fetch_container, get_attribute, to_bool

_SPECIAL_METHODS = ("__enter__", "__exit__")
_FUNCTION_PARTS = {1: "defaults", 2: "kwdefaults", 4: "annotations", 16: "annotations", 8: "closure"}
_SEQUENCE_FLAG, _MAPPING_FLAG = 1 << 5, 1 << 6


# Jumps and loops


@lowers("JUMP_FORWARD JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT")
def jump(out: Emitter, arg: int) -> None:
    out.emit(Op.JUMP, out.opcode.target)


@lowers("POP_JUMP_IF_TRUE POP_JUMP_FORWARD_IF_TRUE POP_JUMP_BACKWARD_IF_TRUE")
@lowers("POP_JUMP_IF_FALSE POP_JUMP_FORWARD_IF_FALSE POP_JUMP_BACKWARD_IF_FALSE")
def jump_on_truth(out: Emitter, arg: int) -> None:
    to_bool(out, arg)
    out.emit(Op.JUMP_IF_TRUE if "TRUE" in out.opcode.name else Op.JUMP_IF_FALSE, out.opcode.target)


@lowers("POP_JUMP_IF_NONE POP_JUMP_FORWARD_IF_NONE POP_JUMP_BACKWARD_IF_NONE")
@lowers("POP_JUMP_IF_NOT_NONE POP_JUMP_FORWARD_IF_NOT_NONE POP_JUMP_BACKWARD_IF_NOT_NONE")
def jump_on_none(out: Emitter, arg: int) -> None:
    out.const(None)
    out.apply(operator.is_, 2)
    out.emit(Op.JUMP_IF_FALSE if "NOT" in out.opcode.name else Op.JUMP_IF_TRUE, out.opcode.target)


@lowers("JUMP_IF_TRUE_OR_POP JUMP_IF_FALSE_OR_POP")
def jump_or_pop(out: Emitter, arg: int) -> None:
    out.emit(Op.COPY, 1)
    jump_on_truth(out, arg)
    out.emit(Op.POP)


@lowers("RETURN_CONST")
def return_constant(out: Emitter, index: int) -> None:
    out.const(out.code.co_consts[index])
    out.emit(Op.RETURN)


@lowers("FOR_ITER")
def next_item(out: Emitter, arg: int) -> None:
    out.emit(Op.COPY, 1)
    out.apply(intrinsics.advance, 1)
    if versions.LOOPS_HAVE_END_OPCODES:
        out.emit(Op.JUMP_IF_EXHAUSTED, out.opcode.target)
    else:
        out.loop_ends.add(out.opcode.target)
        out.emit(Op.JUMP_IF_EXHAUSTED, (out.opcode.target, "exhausted"))


def end_loop_before_opcode(out: Emitter) -> None:
    """Does the work of END_FOR, on a Python that has none."""
    if out.drafts[-1].op not in ENDS_FLOW:
        out.emit(Op.JUMP, out.index)
    out.place((out.index, "exhausted"))
    out.emit(Op.POP)
    out.emit(Op.POP)


@lowers("END_FOR")
def end_for(out: Emitter, arg: int) -> None:
    for _ in range(versions.END_FOR_POPS):
        out.emit(Op.POP)


@lowers("SEND")
def yield_from(out: Emitter, arg: int) -> None:
    """iterator sent -- iterator result; the whole loop, with the yield, the resume and the jump that follow."""
    stepped, thrown, finished = ((out.index, name) for name in ("stepped", "thrown", "finished"))
    start = out.index
    out.skip(1)
    fetch_container(out, 1)
    out.apply(intrinsics.delegate_send, 2)
    out.place(stepped)
    out.emit(Op.SPREAD, 2)
    out.emit(Op.JUMP_IF_TRUE, finished)
    out.delegations[len(out.drafts)] = thrown
    out.emit(Op.YIELD)
    out.emit(Op.JUMP, start)
    out.place(thrown)
    fetch_container(out, 1)
    out.apply(intrinsics.delegate_throw, 2)
    out.emit(Op.JUMP, stepped)
    out.place(finished)
    if not versions.LOOPS_HAVE_END_OPCODES:
        end_send(out, arg)
    out.emit(Op.JUMP, out.opcodes[start].target)
    out.skip(2)


@lowers("END_SEND")
def end_send(out: Emitter, arg: int) -> None:
    out.emit(Op.SWAP, 2)
    out.emit(Op.POP)


# Calls, functions and imports

_CALLEE_DISTANCE = 2 if versions.NULL_IS_ABOVE_CALLEE else 1


@lowers("KW_NAMES")
def name_keywords(out: Emitter, index: int) -> None:
    out.keywords = out.code.co_consts[index]


@lowers("CALL")
def call(out: Emitter, count: int) -> None:
    if count == 0 and _is_implicit_super(out):
        out.emit(Op.LOAD_CELL, len(out.slot_names) - 1 - out.slot_names[::-1].index("__class__"))
        out.emit(Op.LOAD_CELL if 0 in out.cell_slots else Op.LOAD, 0)
        count = 2
    out.call(count, out.keywords)
    out.keywords = ()


def _is_implicit_super(out: Emitter) -> bool:
    loader = out.drafts[-1].origin
    loads_super = loader.name == "LOAD_GLOBAL" and loader.arg & 1 == 1 and out.name(loader.arg >> 1) == "super"
    return loads_super and out.code.co_argcount > 0 and "__class__" in out.code.co_freevars


@lowers("CALL_KW")
def call_with_keywords(out: Emitter, count: int) -> None:
    out.call(count, out.take_constant())


@lowers("CALL_FUNCTION_EX")
def call_unpacked(out: Emitter, has_keywords: int) -> None:
    if versions.UNPACKED_CALL_HAS_KEYWORD_PLACE:
        has_keywords = out.drafts[-1].arg is not Marker.NULL
        if not has_keywords:
            out.take_constant()
    if has_keywords:
        out.emit(Op.SWAP, 2)
        out.emit(Op.COPY, _CALLEE_DISTANCE + 2)
        out.apply(intrinsics.star_arguments, 2)
        out.emit(Op.SWAP, 2)
    else:
        out.emit(Op.COPY, _CALLEE_DISTANCE + 1)
        out.apply(intrinsics.star_arguments, 2)
        out.apply(intrinsics.build_dict, 0)
    out.emit(Op.CALL_UNPACKED)


@lowers("DICT_MERGE")
def merge_keywords(out: Emitter, distance: int) -> None:
    fetch_container(out, distance)
    out.emit(Op.COPY, _CALLEE_DISTANCE + distance + 3)
    out.perform(intrinsics.merge_keywords, 3)


@lowers("MAKE_FUNCTION")
def make_function(out: Emitter, flags: int) -> None:
    while versions.FUNCTION_ATTRIBUTES_FOLLOW and out.opcodes[out.index + 1].name == "SET_FUNCTION_ATTRIBUTE":
        out.skip(1)
        flags |= out.opcode.arg
    parts = ("defaults", "kwdefaults", "annotations", "closure")
    given = [part for flag, part in _FUNCTION_PARTS.items() if flags & flag]
    absent = [part for part in parts if part not in given]
    out.emit(Op.GLOBALS)
    for _ in absent:
        out.const(None)
    out.reorder((*given, "code", "globals", *absent), ("code", "globals", *parts))
    out.apply(intrinsics.make_function, 6)


@lowers("IMPORT_NAME")
def import_name(out: Emitter, name: int) -> None:
    out.const(out.name(name))
    out.emit(Op.GLOBALS)
    out.reorder(("level", "fromlist", "name", "globals"), ("name", "globals", "fromlist", "level"))
    out.apply(intrinsics.import_name, 4)


@lowers("IMPORT_FROM")
def import_from(out: Emitter, name: int) -> None:
    out.emit(Op.COPY, 1)
    out.const(out.name(name))
    out.apply(intrinsics.import_from, 2)


# Exceptions and `with`


@lowers("RAISE_VARARGS")
def raise_exception(out: Emitter, count: int) -> None:
    if count == 0:
        out.apply(intrinsics.handled_exception, 0)
        out.apply(intrinsics.check_reraised, 1)
        out.emit(Op.RERAISE)
    else:
        out.apply(intrinsics.make_exception if count == 1 else intrinsics.make_exception_from, count)
        out.emit(Op.RAISE)


@lowers("CHECK_EXC_MATCH")
def check_exception(out: Emitter, arg: int) -> None:
    fetch_container(out, 1)
    out.apply(intrinsics.exception_matches, 2)


@lowers("CHECK_EG_MATCH")
def check_exception_group(out: Emitter, arg: int) -> None:
    """exception classes -- rest match; a match becomes the exception that is being handled."""
    out.apply(exception_groups.split_group, 2)
    out.emit(Op.SPREAD, 2)
    out.emit(Op.COPY, 1)
    out.const(None)
    out.apply(operator.is_, 2)
    out.emit(Op.JUMP_IF_TRUE, out.index + 1)
    out.emit(Op.ENTER_HANDLER)
    out.emit(Op.SWAP, 2)
    out.emit(Op.POP)


def _context_method(out: Emitter, name: str) -> None:
    out.const(name)
    out.apply(intrinsics.context_method, 2)


@lowers("BEFORE_WITH")
def enter_context(out: Emitter, arg: int) -> None:
    """manager -- exit entered"""
    out.emit(Op.COPY, 1)
    _context_method(out, "__enter__")
    out.emit(Op.SWAP, 2)
    _context_method(out, "__exit__")
    out.emit(Op.SWAP, 2)
    out.null()
    out.call(0)


@lowers("LOAD_SPECIAL")
def load_special(out: Emitter, which: int) -> None:
    _context_method(out, _SPECIAL_METHODS[which])
    out.null()


@lowers("WITH_EXCEPT_START")
def exit_context(out: Emitter, arg: int) -> None:
    """exit lasti previous exception -- exit lasti previous exception suppress"""
    out.emit(Op.COPY, 3 + versions.EXIT_METHOD_ENTRIES)
    out.null()
    out.emit(Op.COPY, 3)
    out.apply(type, 1)
    out.emit(Op.COPY, 4)
    out.emit(Op.COPY, 1)
    get_attribute(out, "__traceback__", to_call=False)
    out.call(3)


# Patterns


@lowers("GET_LEN")
def get_length(out: Emitter, arg: int) -> None:
    out.emit(Op.COPY, 1)
    out.apply(len, 1)


@lowers("MATCH_SEQUENCE MATCH_MAPPING")
def match_kind(out: Emitter, arg: int) -> None:
    out.emit(Op.COPY, 1)
    out.apply(intrinsics.type_flags, 1)
    out.const(_SEQUENCE_FLAG if out.opcode.name == "MATCH_SEQUENCE" else _MAPPING_FLAG)
    out.apply(operator.and_, 2)
    out.apply(operator.truth, 1)


@lowers("MATCH_KEYS")
def match_keys(out: Emitter, arg: int) -> None:
    out.emit(Op.COPY, 2)
    out.emit(Op.COPY, 2)
    out.apply(patterns.match_keys, 2)


@lowers("MATCH_CLASS")
def match_class(out: Emitter, positional: int) -> None:
    out.const(positional)
    out.apply(patterns.match_class, 4)
