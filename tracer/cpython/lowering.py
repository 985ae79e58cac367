"""The instructions that each opcode becomes.

Opcodes that a Python doesn't have are never looked up, so one table serves all versions. Where an opcode changed
its meaning, the lowering asks `versions`. Each lowering has its opcode's stack effect, so that the depths in the
exception table stay true.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from tracer.cpython import exception_groups, intrinsics, native_opcodes, patterns, versions
from tracer.cpython.emitter import Emitter
from tracer.cpython.flow import ENDS_FLOW
from tracer.cpython.instructions import Marker, Op

Lowering = Callable[[Emitter, int], None]
LOWERINGS: dict[str, Lowering] = {}

_ARITHMETIC = "add and_ floordiv lshift matmul mul mod or_ pow rshift sub truediv xor".split()
_BINARY_OPERATORS = (
    *(getattr(operator, name) for name in _ARITHMETIC),
    *(getattr(operator, "i" + name.rstrip("_")) for name in _ARITHMETIC),
    operator.getitem,
)
_COMPARISONS = (operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge)
_GIVE_BOOLS = (operator.is_, operator.is_not, operator.not_, operator.truth, operator.contains)
_CONVERSIONS: dict[int, Callable[[object], str]] = {1: str, 2: repr, 3: ascii}
_COMMON_CONSTANTS = (AssertionError, NotImplementedError, tuple, all, any)
_SPECIAL_METHODS = ("__enter__", "__exit__")
_FUNCTION_PARTS = {1: "defaults", 2: "kwdefaults", 4: "annotations", 16: "annotations", 8: "closure"}
_SEQUENCE_FLAG, _MAPPING_FLAG = 1 << 5, 1 << 6
_INTRINSIC_POSITIVE, _INTRINSIC_LIST_TO_TUPLE = 5, 6
INTRINSIC_STOPITERATION_ERROR = 3
_INTRINSIC_PREP_RERAISE_STAR = 1


def lowers(names: str) -> Callable[[Lowering], Lowering]:
    def register(lowering: Lowering) -> Lowering:
        LOWERINGS.update(dict.fromkeys(names.split(), lowering))
        return lowering

    return register


def _becomes(op: Op) -> Lowering:
    return lambda out, arg: out.emit(op)


def _becomes_with_argument(op: Op) -> Lowering:
    return lambda out, arg: out.emit(op, arg)


def _applies(function: Callable[..., Any], count: int) -> Lowering:
    return lambda out, arg: out.apply(function, count)


LOWERINGS.update(
    POP_TOP=_becomes(Op.POP),
    POP_ITER=_becomes(Op.POP),
    RETURN_VALUE=_becomes(Op.RETURN),
    YIELD_VALUE=_becomes(Op.YIELD),
    RERAISE=_becomes(Op.RERAISE),
    PUSH_EXC_INFO=_becomes(Op.ENTER_HANDLER),
    POP_EXCEPT=_becomes(Op.LEAVE_HANDLER),
    COPY=_becomes_with_argument(Op.COPY),
    SWAP=_becomes_with_argument(Op.SWAP),
    LOAD_SMALL_INT=_becomes_with_argument(Op.CONST),
    LOAD_FAST_CHECK=_becomes_with_argument(Op.LOAD),
    LOAD_CLOSURE=_becomes_with_argument(Op.LOAD_RAW),
    STORE_FAST=_becomes_with_argument(Op.STORE),
    MAKE_CELL=_becomes_with_argument(Op.MAKE_CELL),
    LOAD_DEREF=_becomes_with_argument(Op.LOAD_CELL),
    STORE_DEREF=_becomes_with_argument(Op.STORE_CELL),
    BUILD_TUPLE=_becomes_with_argument(Op.TUPLE),
    BUILD_LIST=_becomes_with_argument(Op.LIST),
    UNARY_POSITIVE=_applies(operator.pos, 1),
    UNARY_NEGATIVE=_applies(operator.neg, 1),
    UNARY_INVERT=_applies(operator.invert, 1),
    UNARY_NOT=_applies(operator.not_, 1),
    BINARY_SUBSCR=_applies(operator.getitem, 2),
    GET_ITER=_applies(iter, 1),
    GET_YIELD_FROM_ITER=_applies(iter, 1),
    LIST_TO_TUPLE=_applies(tuple, 1),
    FORMAT_SIMPLE=_applies(format, 1),
    FORMAT_WITH_SPEC=_applies(format, 2),
    BUILD_TEMPLATE=_applies(intrinsics.build_template, 2),
    PREP_RERAISE_STAR=_applies(exception_groups.combine_raised, 2),
    PUSH_NULL=lambda out, arg: out.null(),
    LOAD_CONST=lambda out, arg: out.const(out.code.co_consts[arg]),
    LOAD_ASSERTION_ERROR=lambda out, arg: out.const(AssertionError),
    LOAD_COMMON_CONSTANT=lambda out, arg: out.const(_COMMON_CONSTANTS[arg]),
    LOAD_BUILD_CLASS=lambda out, arg: out.emit(Op.LOAD_GLOBAL, "__build_class__"),
    BINARY_OP=lambda out, arg: out.apply(_BINARY_OPERATORS[arg], 2),
    IS_OP=lambda out, arg: out.apply(operator.is_not if arg else operator.is_, 2),
    CONVERT_VALUE=lambda out, arg: out.apply(_CONVERSIONS[arg], 1),
    BUILD_SLICE=lambda out, arg: out.apply(slice, arg),
    BUILD_SET=lambda out, arg: out.apply(intrinsics.build_set, arg),
    BUILD_MAP=lambda out, arg: out.apply(intrinsics.build_dict, 2 * arg),
    BUILD_STRING=lambda out, arg: out.apply(intrinsics.build_string, arg),
    RETURN_GENERATOR=lambda out, arg: out.skip(1),
)


@lowers("NOP RESUME PRECALL NOT_TAKEN COPY_FREE_VARS CLEANUP_THROW")
def nothing(out: Emitter, arg: int) -> None:
    pass


# Variables


@lowers("LOAD_FAST LOAD_FAST_BORROW")
def load_fast(out: Emitter, slot: int) -> None:
    out.emit(Op.LOAD_RAW if slot in out.cell_slots else Op.LOAD, slot)


@lowers("LOAD_FAST_LOAD_FAST LOAD_FAST_BORROW_LOAD_FAST_BORROW")
def load_two(out: Emitter, slots: int) -> None:
    load_fast(out, slots >> 4)
    load_fast(out, slots & 15)


@lowers("STORE_FAST_LOAD_FAST")
def store_and_load(out: Emitter, slots: int) -> None:
    out.emit(Op.STORE, slots >> 4)
    load_fast(out, slots & 15)


@lowers("STORE_FAST_STORE_FAST")
def store_two(out: Emitter, slots: int) -> None:
    out.emit(Op.STORE, slots >> 4)
    out.emit(Op.STORE, slots & 15)


@lowers("LOAD_FAST_AND_CLEAR")
def load_and_clear(out: Emitter, slot: int) -> None:
    out.emit(Op.LOAD_RAW, slot)
    out.const(Marker.UNBOUND)
    out.emit(Op.STORE, slot)


@lowers("DELETE_FAST DELETE_DEREF")
def delete_variable(out: Emitter, slot: int) -> None:
    load, store = (Op.LOAD, Op.STORE) if out.opcode.name == "DELETE_FAST" else (Op.LOAD_CELL, Op.STORE_CELL)
    out.emit(load, slot)
    out.emit(Op.POP)
    out.const(Marker.UNBOUND)
    out.emit(store, slot)


@lowers("LOAD_GLOBAL")
def load_global(out: Emitter, arg: int) -> None:
    if arg & 1 and not versions.NULL_IS_ABOVE_CALLEE:
        out.null()
    out.emit(Op.LOAD_GLOBAL, out.name(arg >> 1))
    if arg & 1 and versions.NULL_IS_ABOVE_CALLEE:
        out.null()


@lowers("STORE_GLOBAL")
def store_global(out: Emitter, name: int) -> None:
    out.emit(Op.GLOBALS)
    out.const(out.name(name))
    out.reorder(("value", "globals", "name"), ("globals", "name", "value"))
    out.perform(dict.__setitem__, 3)


@lowers("DELETE_GLOBAL")
def delete_global(out: Emitter, name: int) -> None:
    out.emit(Op.GLOBALS)
    out.const(out.name(name))
    out.perform(intrinsics.delete_global, 2)


@lowers("LOAD_FROM_DICT_OR_GLOBALS LOAD_FROM_DICT_OR_DEREF")
def load_from_class_namespace(out: Emitter, arg: int) -> None:
    """namespace -- value"""
    is_cell = out.opcode.name == "LOAD_FROM_DICT_OR_DEREF"
    name = out.slot_names[arg] if is_cell else out.name(arg)
    absent = (out.index, "absent")
    out.const(name)
    out.apply(intrinsics.find_in_namespace, 2)
    out.emit(Op.JUMP_IF_EXHAUSTED, absent)
    out.emit(Op.JUMP, out.index + 1)
    out.place(absent)
    out.emit(Op.POP)
    out.emit(*((Op.LOAD_CELL, arg) if is_cell else (Op.LOAD_GLOBAL, name)))


# Attributes, items and operators


def _get_attribute(out: Emitter, name: str, *, to_call: bool) -> None:
    out.const(name)
    out.apply(getattr, 2)
    if to_call:
        out.null()


@lowers("LOAD_ATTR")
def load_attribute(out: Emitter, arg: int) -> None:
    name, to_call = divmod(arg, 2) if versions.LOAD_ATTR_LOADS_METHODS else (arg, 0)
    _get_attribute(out, out.name(name), to_call=bool(to_call))


@lowers("LOAD_METHOD")
def load_method(out: Emitter, name: int) -> None:
    _get_attribute(out, out.name(name), to_call=True)


@lowers("LOAD_SUPER_ATTR")
def load_super_attribute(out: Emitter, arg: int) -> None:
    """super class self -- attribute"""
    out.null()
    out.reorder(("class", "self", "null"), ("null", "class", "self"))
    out.call(2)
    _get_attribute(out, out.name(arg >> 2), to_call=bool(arg & 1))


@lowers("STORE_ATTR")
def store_attribute(out: Emitter, name: int) -> None:
    out.const(out.name(name))
    out.reorder(("value", "owner", "name"), ("owner", "name", "value"))
    out.perform(setattr, 3)


@lowers("DELETE_ATTR")
def delete_attribute(out: Emitter, name: int) -> None:
    out.const(out.name(name))
    out.perform(delattr, 2)


@lowers("STORE_SUBSCR")
def store_item(out: Emitter, arg: int) -> None:
    out.reorder(("value", "container", "key"), ("container", "key", "value"))
    out.perform(operator.setitem, 3)


@lowers("DELETE_SUBSCR")
def delete_item(out: Emitter, arg: int) -> None:
    out.perform(operator.delitem, 2)


@lowers("BINARY_SLICE")
def load_slice(out: Emitter, arg: int) -> None:
    out.apply(slice, 2)
    out.apply(operator.getitem, 2)


@lowers("STORE_SLICE")
def store_slice(out: Emitter, arg: int) -> None:
    out.apply(slice, 2)
    store_item(out, arg)


@lowers("COMPARE_OP")
def compare(out: Emitter, arg: int) -> None:
    out.apply(_COMPARISONS[arg >> versions.COMPARISON_SHIFT], 2)
    if arg & versions.COMPARISON_TO_BOOL:
        out.apply(operator.truth, 1)


@lowers("CONTAINS_OP")
def contains(out: Emitter, negated: int) -> None:
    out.emit(Op.SWAP, 2)
    out.apply(operator.contains, 2)
    if negated:
        out.apply(operator.not_, 1)


@lowers("TO_BOOL")
def to_bool(out: Emitter, arg: int = 0) -> None:
    last = out.just_pushed()
    if last is None or last.op is not Op.APPLY or last.arg[0] not in _GIVE_BOOLS:
        out.apply(operator.truth, 1)


@lowers("CALL_INTRINSIC_1")
def unary_intrinsic(out: Emitter, which: int) -> None:
    known: dict[int, Callable[[Any], Any]] = {_INTRINSIC_POSITIVE: operator.pos, _INTRINSIC_LIST_TO_TUPLE: tuple}
    if which != INTRINSIC_STOPITERATION_ERROR:
        out.apply(known.get(which) or native_opcodes.as_function("CALL_INTRINSIC_1", which, 1), 1)


@lowers("CALL_INTRINSIC_2")
def binary_intrinsic(out: Emitter, which: int) -> None:
    if which == _INTRINSIC_PREP_RERAISE_STAR:
        out.apply(exception_groups.combine_raised, 2)
    else:
        out.apply(native_opcodes.as_function("CALL_INTRINSIC_2", which, 2), 2)


# Containers and strings


def _fetch_container(out: Emitter, distance: int) -> None:
    """container ... value -- container ... container value"""
    out.emit(Op.COPY, distance + 1)
    out.emit(Op.SWAP, 2)


def _adds_with(function: Callable[..., Any]) -> Lowering:
    def lowering(out: Emitter, distance: int) -> None:
        _fetch_container(out, distance)
        out.perform(function, 2)

    return lowering


LOWERINGS.update(
    LIST_APPEND=_adds_with(list.append),
    SET_ADD=_adds_with(set.add),
    SET_UPDATE=_adds_with(set.update),
    DICT_UPDATE=_adds_with(intrinsics.update_dict),
)


@lowers("LIST_EXTEND")
def extend_list(out: Emitter, distance: int) -> None:
    last = out.just_pushed()
    if last is None or last.op is not Op.CONST or type(last.arg) is not tuple:
        out.apply(intrinsics.check_starred, 1)
    _fetch_container(out, distance)
    out.perform(list.extend, 2)


@lowers("MAP_ADD")
def add_to_dict(out: Emitter, distance: int) -> None:
    out.emit(Op.COPY, distance + 2)
    out.reorder(("key", "value", "dict"), ("dict", "key", "value"))
    out.perform(operator.setitem, 3)


@lowers("BUILD_CONST_KEY_MAP")
def build_dict_with_constant_keys(out: Emitter, count: int) -> None:
    for key in out.take_constant():
        out.const(key)
    out.reorder([*range(1, 2 * count, 2), *range(0, 2 * count, 2)], range(2 * count))
    out.apply(intrinsics.build_dict, 2 * count)


@lowers("UNPACK_SEQUENCE")
def unpack(out: Emitter, count: int) -> None:
    out.const(count)
    out.apply(intrinsics.unpack, 2)
    out.emit(Op.SPREAD, count)


@lowers("UNPACK_EX")
def unpack_starred(out: Emitter, arg: int) -> None:
    after, before = divmod(arg, 256)
    out.const(before)
    out.const(after)
    out.apply(intrinsics.unpack_starred, 3)
    out.emit(Op.SPREAD, before + 1 + after)


@lowers("FORMAT_VALUE")
def format_value(out: Emitter, flags: int) -> None:
    conversion, has_spec = _CONVERSIONS.get(flags & 3), flags & 4
    if conversion and has_spec:
        out.emit(Op.SWAP, 2)
        out.apply(conversion, 1)
        out.emit(Op.SWAP, 2)
    elif conversion:
        out.apply(conversion, 1)
    out.apply(format, 2 if has_spec else 1)


@lowers("BUILD_INTERPOLATION")
def build_interpolation(out: Emitter, flags: int) -> None:
    if not flags & 1:
        out.const("")
    out.const((None, "s", "r", "a")[flags >> 2])
    out.apply(intrinsics.build_interpolation, 4)


# Jumps and loops


@lowers("JUMP_FORWARD JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT")
def jump(out: Emitter, arg: int) -> None:
    out.emit(Op.JUMP, out.opcode.target)


@lowers("POP_JUMP_IF_TRUE POP_JUMP_FORWARD_IF_TRUE POP_JUMP_BACKWARD_IF_TRUE")
@lowers("POP_JUMP_IF_FALSE POP_JUMP_FORWARD_IF_FALSE POP_JUMP_BACKWARD_IF_FALSE")
def jump_on_truth(out: Emitter, arg: int) -> None:
    to_bool(out)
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
    _fetch_container(out, 1)
    out.apply(intrinsics.delegate_send, 2)
    out.place(stepped)
    out.emit(Op.SPREAD, 2)
    out.emit(Op.JUMP_IF_TRUE, finished)
    out.delegations[len(out.drafts)] = thrown
    out.emit(Op.YIELD)
    out.emit(Op.JUMP, start)
    out.place(thrown)
    _fetch_container(out, 1)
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
    _fetch_container(out, distance)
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
    _fetch_container(out, 1)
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
    out.emit(Op.COPY, 3 + versions.EXIT_METHOD_PLACES)
    out.null()
    out.emit(Op.COPY, 3)
    out.apply(type, 1)
    out.emit(Op.COPY, 4)
    out.emit(Op.COPY, 1)
    _get_attribute(out, "__traceback__", to_call=False)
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
