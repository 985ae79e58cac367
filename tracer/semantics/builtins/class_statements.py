"""Models of class statements and of `type(name, bases, namespace)`.

On each call the prologue makes a blank class with the right bases, layout and constants. From there on it is a class
from outside like any other, and its methods are assigned to it as side effects.
"""

from __future__ import annotations

import builtins
import collections
import dataclasses
import types
from typing import Any, NoReturn

from tracer import reasons
from tracer.cpython.lowering.class_bodies import namespace_of_body
from tracer.reasons import GraphBreak
from tracer.semantics.builtins.callables import keywords_of
from tracer.semantics.per_trace import PerTrace
from tracer.semantics.protocol import mappings
from tracer.semantics.protocol.classes import ancestors, inherits, lookup, lookup_in
from tracer.semantics.protocol.descriptors import call_special, is_data_descriptor
from tracer.semantics.protocol.fields import class_namespace, store_field
from tracer.semantics.protocol.frames import code_of, new_frame
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.protocol.values import made_in_prologue, plain_value
from tracer.semantics.registry import Realised, models
from tracer.semantics.space import CallSpace, NotModelled, ObjectSpace, Outcome, ReadSpace
from tracer.support.builtin_types import blank_class, named_tuple
from tracer.variables import (
    NONE,
    ClassVariable,
    ConstantVariable,
    DictVariable,
    FunctionVariable,
    TupleVariable,
    VariableTracker,
)

_CELLS = ("__classcell__", "__classdictcell__")
_IMPLICIT_WRAPPERS = {"__new__": staticmethod, "__init_subclass__": classmethod, "__class_getitem__": classmethod}
_NAMESPACES = PerTrace[list[VariableTracker]](list)
"""The namespaces of the class bodies that are running, innermost last."""


@models(builtins.__build_class__)
def _class_statement(space: CallSpace, /, *args: VariableTracker, **keywords: VariableTracker) -> VariableTracker:
    return space.apply(_build_class, *args, **keywords)


def _build_class(body: Any, name: str, /, *bases: Any, **keywords: Any) -> Any:
    resolved = types.resolve_bases(bases)
    metaclass, namespace, keywords = types.prepare_class(name, resolved, keywords)
    _run_body(body, namespace)
    if resolved is not bases:
        namespace["__orig_bases__"] = bases
    return metaclass(name, resolved, namespace, **keywords)


def _run_body(body: Any, namespace: Any) -> None:
    raise NotImplementedError("only a trace can call this")


@models(_run_body)
def _trace_body(space: CallSpace, body: FunctionVariable, namespace: VariableTracker) -> VariableTracker:
    namespaces = _NAMESPACES.of(space)
    namespaces.append(namespace)
    code = code_of(space, body)
    try:
        if not {"locals", "vars"}.isdisjoint(code.co_names):
            raise NotModelled
        return space.run_to_end(new_frame(space, body, code, []))
    finally:
        namespaces.pop()


@models(namespace_of_body)
def _namespace_of_body(space: ReadSpace) -> VariableTracker:
    return _NAMESPACES.of(space)[-1]


@models(vars(type)["__prepare__"])
def _prepare(space: ReadSpace, /, *args: VariableTracker, **kwargs: VariableTracker) -> VariableTracker:
    return DictVariable()


@models(type.__init__, vars(object)["__init_subclass__"])
def _do_nothing(space: ReadSpace, cls: ClassVariable, *args: VariableTracker) -> VariableTracker:
    if len(args) not in (0, 3):
        raise NotModelled
    return NONE


@models(type)
def _type(space: CallSpace, /, first: Realised, *rest: VariableTracker) -> Outcome:
    return space.tail_call(type.__new__, space.literal(type), first, *rest) if rest else first.cls


@models(type.__new__)
def _new_class(
    space: ObjectSpace, metaclass: ClassVariable, name: str, bases: TupleVariable, namespace: DictVariable
) -> VariableTracker:
    _require_no_hooks(space, metaclass, bases)
    if not all(type(key) is str for key in mappings.entries_of(space, namespace)):
        raise NotModelled
    members = keywords_of(space, namespace)
    cells: dict[str, Any] = {key: space.realise(members.pop(key)) for key in _CELLS if key in members}
    if any(cell.cls.value is not types.CellType for cell in cells.values()):
        raise NotModelled
    members.setdefault("__module__", _module_name(space))
    content = tuple((key, _placeholder(space, key, value)) for key, value in members.items())
    cls: Any = made_in_prologue(space, blank_class, metaclass, ConstantVariable(name), bases, ConstantVariable(content))
    for key, placeholder in content:
        if placeholder is NotImplemented:
            _assign(space, cls, key, members[key])
    for key, cell in cells.items():
        store_field(space, cell, "cell_contents", cls if key == "__classcell__" else class_namespace(space, cls))
    for key, member in members.items():
        if (set_name := lookup(space, space.realise(member).cls, "__set_name__")) is not None:
            space.run_to_end(call_special(space, set_name, space.realise(member), cls, ConstantVariable(key)))
    return cls


def _require_no_hooks(space: ReadSpace, metaclass: ClassVariable, bases: TupleVariable) -> None:
    """Raises NotModelled if making the class could run the program's code, which the prologue must never do."""
    for base in map(space.realise, items_of(space, bases)):
        if not isinstance(base, ClassVariable) or base.cls not in ancestors(space, metaclass):
            raise NotModelled
        hook = lookup_in(space, ancestors(space, base), "__init_subclass__")
        if hook is None or hook.value is not vars(object)["__init_subclass__"]:
            raise NotModelled
    if not inherits(space, metaclass, "mro", type.mro):
        raise NotModelled


def _module_name(space: CallSpace) -> VariableTracker:
    return mappings.find(space, space.realise(space.frames[-1].globals), "__name__") or NONE  # type: ignore[arg-type]


def _placeholder(space: ReadSpace, name: str, member: VariableTracker) -> Any:
    """What the blank class holds under this name: the member itself if it is a constant, else NotImplemented."""
    member = space.realise(member)
    if name == "__slots__":
        return plain_value(space, member)
    return member.value if type(member) is ConstantVariable else NotImplemented


def _assign(space: ObjectSpace, cls: ClassVariable, name: str, member: VariableTracker) -> None:
    special = lookup(space, cls.cls, name)
    if special is not None and is_data_descriptor(space, special) and name != "__annotations__":
        raise NotModelled
    if name in _IMPLICIT_WRAPPERS and isinstance(space.realise(member), FunctionVariable):
        member = space.apply(_IMPLICIT_WRAPPERS[name], member)
    space.undo.store(space.changed_class_attributes, name, None)
    mappings.store(space, class_namespace(space, cls), name, ConstantVariable(name), member)
    space.side_effects.effect(type.__setattr__, cls, ConstantVariable(name), member)


@models(collections.namedtuple)
def _new_named_tuple(space: CallSpace, /, *args: VariableTracker, **kwargs: VariableTracker) -> VariableTracker:
    values = tuple(plain_value(space, arg) for arg in args)
    options = {name: plain_value(space, arg) for name, arg in ({"module": _module_name(space)} | kwargs).items()}
    return made_in_prologue(space, named_tuple, ConstantVariable(values), ConstantVariable(options))


@models(dataclasses._process_class)  # type: ignore[attr-defined]
def _new_dataclass(space: ReadSpace, /, *args: VariableTracker, **kwargs: VariableTracker) -> NoReturn:
    """Breaks once for the whole dataclass. Tracing it would break at each method, whose source it compiles."""
    raise GraphBreak(reasons.FRAME_ACCESS, function="dataclass")
