"""Models of the intrinsics that statements are lowered to, and of the builtins that inspect the running frame."""

from __future__ import annotations

import importlib.util
import inspect
import sys
import types
from typing import Any, NoReturn

from tracer import reasons
from tracer.cpython import intrinsics
from tracer.cpython.versions import FRAMES_KEEP_THEIR_LOCALS
from tracer.reasons import AbortTrace, GraphBreak
from tracer.semantics.builtins import dicts, sets
from tracer.semantics.builtins.instances import names_of, variables_of
from tracer.semantics.per_trace import PerTrace
from tracer.semantics.protocol import mappings
from tracer.semantics.protocol.attributes import find_or_none
from tracer.semantics.protocol.classes import lookup
from tracer.semantics.protocol.descriptors import bind
from tracer.semantics.protocol.fields import field, namespace_of
from tracer.semantics.protocol.frames import inline
from tracer.semantics.protocol.iteration import plain_items
from tracer.semantics.protocol.operators import is_identical
from tracer.semantics.protocol.scalars import constant_of
from tracer.semantics.registry import Constant, Realised, adapt, models, models_each
from tracer.semantics.space import CallSpace, Model, NotModelled, ObjectSpace, Outcome, ReadSpace, WriteSpace
from tracer.variables import (
    NONE,
    NULL,
    UNBOUND,
    ClassVariable,
    ConstantVariable,
    DictVariable,
    Frame,
    FunctionVariable,
    SetVariable,
    TupleVariable,
    VariableTracker,
)

_LOCALS = PerTrace[dict[Frame, DictVariable]](dict)
"""The one dict that `locals()` gives in each frame, on the Pythons that keep it."""


def _inline_intrinsic(space: WriteSpace, intrinsic: Any, *args: VariableTracker) -> Outcome:
    """Traces an intrinsic's own code, for the cases that its model leaves out."""
    return inline(space, space.literal(intrinsic), args, {})  # type: ignore[arg-type]


@models(intrinsics.build_dict)
def _build_dict(space: ObjectSpace, *keys_and_values: VariableTracker) -> VariableTracker:
    mapping = DictVariable()
    for key, value in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
        dicts.set_item(space, mapping, key, value)
    return mapping


@models(intrinsics.build_set)
def _build_set(space: ObjectSpace, *items: VariableTracker) -> VariableTracker:
    members = SetVariable()
    for item in items:
        sets.add(space, members, item)
    return members


@models(intrinsics.update_dict)
def _update_dict(space: ObjectSpace, target: DictVariable, mapping: Realised) -> Outcome:
    if not dicts.is_plain_mapping(space, mapping):
        return _inline_intrinsic(space, intrinsics.update_dict, target, mapping)
    return dicts.update(space, dict.update, target, mapping)


@models(intrinsics.merge_keywords)
def _merge_keywords(space: ObjectSpace, target: DictVariable, mapping: Realised, callee: VariableTracker) -> Outcome:
    if dicts.is_plain_mapping(space, mapping):
        if mappings.entries_of(space, target).keys().isdisjoint(mappings.entries_of(space, mapping)):  # type: ignore[arg-type]
            return dicts.update(space, dict.update, target, mapping)
    return _inline_intrinsic(space, intrinsics.merge_keywords, target, mapping, callee)


@models(intrinsics.star_arguments)
def _star_arguments(space: ObjectSpace, iterable: Realised, callee: VariableTracker) -> Outcome:
    items = plain_items(space, iterable)
    return (
        _inline_intrinsic(space, intrinsics.star_arguments, iterable, callee) if items is None else TupleVariable(items)
    )


@models(intrinsics.make_function)
def _make_function(space: ReadSpace, *parts: VariableTracker) -> VariableTracker:
    names = ("__code__", "__globals__", "__defaults__", "__kwdefaults__", "annotations", "__closure__")
    return FunctionVariable(**dict(zip(names, parts, strict=True)))


@models(intrinsics._lookup)
def _lookup(space: ReadSpace, cls: ClassVariable, name: str) -> VariableTracker:
    return lookup(space, cls, name) or NULL


@models(intrinsics.lookup_special)
def _lookup_special(space: ObjectSpace, owner: Realised, name: str) -> Outcome:
    found = lookup(space, owner.cls, name)
    return NULL if found is None else bind(space, found, owner, owner.cls)


def module_attribute(space: WriteSpace, module: Any, name: str) -> Any:
    return space.realise(mappings.find(space, namespace_of(space, space.literal(module)), name))  # type: ignore[arg-type]


def _imported(space: WriteSpace, name: str) -> VariableTracker:
    module = mappings.find(space, module_attribute(space, sys, "modules"), name)
    if module is None or is_identical(space, module, NONE):
        raise GraphBreak(reasons.IMPORT, module=name)
    return module


@models(intrinsics.import_name)
def _import(space: ObjectSpace, name: str, globals_: DictVariable, wanted: Constant, level: int) -> VariableTracker:
    if level:
        package = constant_of(space, mappings.find(space, globals_, "__package__") or NONE)
        try:
            name = importlib.util.resolve_name("." * level + name, package)
        except ImportError:
            raise NotModelled from None
    module = _imported(space, name)
    if not wanted:
        return _imported(space, name.partition(".")[0])
    for each in wanted:
        if (found := find_or_none(space, space.realise(module), each)) is None:
            raise GraphBreak(reasons.IMPORT, module=f"{name}.{each}")
        space.run_to_end(found)
    return module


@models(importlib.import_module)
def _import_module(space: WriteSpace, name: str) -> VariableTracker:
    return _imported(space, name)


@models(globals)
def _globals(space: CallSpace) -> VariableTracker:
    return space.frames[-1].globals


@models(locals)
def _locals(space: ObjectSpace) -> VariableTracker:
    frame, variables = space.frames[-1], DictVariable()
    if FRAMES_KEEP_THEIR_LOCALS:
        variables = _LOCALS.of(space).setdefault(frame, variables)
    for slot, (name, value) in enumerate(zip(frame.routine.slot_names, frame.slots, strict=True)):
        if slot in frame.routine.cell_slots:
            value = field(space, space.realise(value), "cell_contents") or UNBOUND
        if not is_identical(space, value, UNBOUND):
            dicts.set_item(space, variables, ConstantVariable(name), value)
        elif name in variables.entries:
            space.apply(dict.pop, variables, ConstantVariable(name))
    return variables


@models(vars)
def _vars(space: ObjectSpace, owner: Realised | None = None) -> Outcome:
    return _locals(space) if owner is None else variables_of(space, owner)


@models(dir)
def _dir(space: CallSpace, owner: VariableTracker | None = None) -> Outcome:
    return _needs_a_frame(space, dir) if owner is None else space.tail_call(names_of, owner)


@models_each(eval, exec, sys._getframe, inspect.currentframe, inspect.stack)
def _needs_a_frame(space: CallSpace, function: Any, /, *args: VariableTracker, **kwargs: VariableTracker) -> NoReturn:
    reads_them_back = not {"locals", "vars", "eval"}.isdisjoint(space.frames[-1].routine.code.co_names)
    if function is exec and len(args) == 1 and reads_them_back and FRAMES_KEEP_THEIR_LOCALS:
        raise AbortTrace(reasons.FRAME_ACCESS, function="exec")  # What `exec` assigns lives in the real frame.
    raise GraphBreak(reasons.FRAME_ACCESS, function=function.__name__)


@models(breakpoint)
def start_debugger(space: ReadSpace, /, *args: VariableTracker, **kwargs: VariableTracker) -> NoReturn:
    """A break wouldn't do: the debugger would step through the stand-in for the user's frame."""
    raise AbortTrace(reasons.DEBUGGER)


def debugger_model(code: types.CodeType) -> Model | None:
    """`pdb.set_trace` is known by its name, as are those of `ipdb` and `pudb`."""
    return adapt(start_debugger) if code.co_qualname == "set_trace" and "db" in code.co_filename else None
