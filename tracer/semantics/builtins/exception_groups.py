"""Models of exception groups. Splitting one is a polyfill, since it calls the program's condition and `derive`."""

from __future__ import annotations

from typing import Any

from tracer.cpython import exception_groups
from tracer.semantics.builtins.instances import allocated
from tracer.semantics.protocol.classes import is_subclass
from tracer.semantics.protocol.fields import realised_field
from tracer.semantics.protocol.sequences import items_of
from tracer.semantics.protocol.tracebacks import extend_traceback
from tracer.semantics.registry import Realised, models, models_each
from tracer.semantics.space import CallSpace, NotModelled, ObjectSpace, Outcome, ReadSpace, WriteSpace
from tracer.variables import (
    NONE,
    ClassVariable,
    ExceptionVariable,
    FunctionVariable,
    SequenceVariable,
    TupleVariable,
    VariableTracker,
    boolean,
    fixed_class,
)


@models(BaseExceptionGroup.__new__)
def _new(space: WriteSpace, cls: ClassVariable, message: Realised, sequence: SequenceVariable) -> VariableTracker:
    members = [space.realise(member) for member in items_of(space, sequence)]
    is_well_formed = message.cls.value is str and sequence.cls.value in (list, tuple) and members
    if not is_well_formed or not all(isinstance(member, ExceptionVariable) for member in members):
        raise NotModelled
    if all(is_subclass(space, member.cls, fixed_class(Exception)) for member in members):
        cls = space.literal(ExceptionGroup) if cls.value is BaseExceptionGroup else cls  # type: ignore[assignment]
    elif is_subclass(space, cls, fixed_class(Exception)):
        raise NotModelled
    args = TupleVariable([message, sequence])
    group = ExceptionVariable(cls, args=args, message=message, exceptions=TupleVariable(members))
    return allocated(space, group, BaseExceptionGroup.__new__)


@models(BaseExceptionGroup.__init__)
def _init(space: CallSpace, group: ExceptionVariable, *args: VariableTracker) -> Outcome:
    return space.tail_call(BaseException.__init__, group, *args)


@models(exception_groups.start_traceback)
def _start_traceback(space: ObjectSpace, wrapper: ExceptionVariable) -> VariableTracker:
    frame = space.frames[-2]
    extend_traceback(space, wrapper, frame, frame.pc)
    return NONE


@models(BaseExceptionGroup.derive)
def _derive(space: CallSpace, group: ExceptionVariable, members: VariableTracker) -> Outcome:
    return space.tail_call(BaseExceptionGroup, realised_field(space, group, "message"), members)


@models_each(BaseExceptionGroup.split, BaseExceptionGroup.subgroup)
def _split(space: CallSpace, method: Any, group: ExceptionVariable, condition: Realised) -> Outcome:
    is_function = isinstance(condition, FunctionVariable)
    if not is_function and not _names_exceptions(space, condition):
        raise NotModelled
    polyfill = exception_groups.split if method is BaseExceptionGroup.split else exception_groups.subgroup
    return space.tail_call(polyfill, group, condition, boolean(is_function))


def _names_exceptions(space: ReadSpace, condition: VariableTracker) -> bool:
    classes = map(space.realise, items_of(space, condition)) if isinstance(condition, TupleVariable) else [condition]
    return all(
        isinstance(cls, ClassVariable) and is_subclass(space, cls, fixed_class(BaseException)) for cls in classes
    )
