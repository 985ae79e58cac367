"""Lowers the opcodes for variables, attributes, operators, containers and strings."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from tracer.cpython import exception_groups, intrinsics, native_opcodes, versions
from tracer.cpython.emitter import Emitter
from tracer.cpython.instructions import Marker, Op
from tracer.cpython.lowering.table import LOWERINGS, Lowering, lowers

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
_INTRINSIC_POSITIVE, _INTRINSIC_LIST_TO_TUPLE = 5, 6
INTRINSIC_STOPITERATION_ERROR = 3
_INTRINSIC_PREP_RERAISE_STAR = 1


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
    is_cell = out.opcode.name.endswith("DEREF")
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


def get_attribute(out: Emitter, name: str, *, to_call: bool) -> None:
    out.const(name)
    out.apply(getattr, 2)
    if to_call:
        out.null()


@lowers("LOAD_ATTR")
def load_attribute(out: Emitter, arg: int) -> None:
    name, to_call = divmod(arg, 2) if versions.LOAD_ATTR_LOADS_METHODS else (arg, 0)
    get_attribute(out, out.name(name), to_call=bool(to_call))


@lowers("LOAD_METHOD")
def load_method(out: Emitter, name: int) -> None:
    get_attribute(out, out.name(name), to_call=True)


@lowers("LOAD_SUPER_ATTR")
def load_super_attribute(out: Emitter, arg: int) -> None:
    """super class self -- attribute"""
    out.null()
    out.reorder(("class", "self", "null"), ("null", "class", "self"))
    out.call(2)
    get_attribute(out, out.name(arg >> 2), to_call=bool(arg & 1))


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
def to_bool(out: Emitter, arg: int) -> None:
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


def fetch_container(out: Emitter, distance: int) -> None:
    """container ... value -- container ... container value"""
    out.emit(Op.COPY, distance + 1)
    out.emit(Op.SWAP, 2)


def _adds_with(function: Callable[..., Any]) -> Lowering:
    def lowering(out: Emitter, distance: int) -> None:
        fetch_container(out, distance)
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
    fetch_container(out, distance)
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
