"""Turns real values into variables, and guards what that takes for granted."""

from __future__ import annotations

import operator
import re
import types
from collections import deque
from typing import Any

import torch

from tracer.cpython.decode import decode
from tracer.cpython.flags import BUILTIN_BASES, IMMUTABLE_TYPE, is_immutable
from tracer.cpython.instructions import Marker
from tracer.cpython.iterators import SEQUENCE_ITERATORS
from tracer.events import is_own_file
from tracer.ir.guards.predicates import Equal, Length, Same
from tracer.ir.guards.sources import Attribute, Computed, Element, Entry, Literal, Source, TypeOf, is_passed_in
from tracer.ir.value_profile import ValueProfile
from tracer.recording.aliasing import own_storage
from tracer.recording.guard_log import GuardLog
from tracer.recording.tensor_inputs import TensorInputs
from tracer.support.generators import FINISHED, SuspendedGenerator, state_of
from tracer.support.tensors import PLAIN_TENSORS, unusual_kind
from tracer.variables import (
    EXHAUSTED,
    FALSE,
    NONE,
    NOT_IMPLEMENTED,
    NULL,
    NUMPY_TYPES,
    TRUE,
    UNBOUND,
    BoxedVariable,
    CellVariable,
    ClassVariable,
    ConstantVariable,
    DictVariable,
    ExceptionVariable,
    Frame,
    FunctionVariable,
    GeneratorVariable,
    InputScalar,
    LazyVariable,
    ListVariable,
    MethodVariable,
    NumpyNdarrayVariable,
    ObjectVariable,
    OpaqueTensorVariable,
    RealIterator,
    SetVariable,
    SliceVariable,
    StorageVariable,
    SuperVariable,
    TensorVariable,
    TracebackVariable,
    TupleVariable,
    VariableTracker,
    fixed_class,
)

SCALARS = frozenset({int, float, str, bytes})
"""The constants that become symbolic once they change."""
VALUES = SCALARS | {bool, complex, range, types.CodeType, torch.device, re.Pattern, torch._C._SDPBackend}
"""The constants that are guarded by equality."""
UNIQUE = frozenset(
    {
        *(type(None), type(...), type(NotImplemented), Marker),
        *(types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType),
        *(torch.dtype, torch.layout, torch.memory_format, torch.qscheme),
        *(torch._ops.OpOverload, torch._ops.TorchBindOpOverload, torch._ops.OpOverloadPacket),
        *(torch._ops._OpNamespace, torch._ops._Ops),
    }
)
"""The constants that are guarded by identity."""
RESULTS = frozenset({re.Match, torch.finfo, torch.iinfo})
"""Values that are constants when a pure function has just made them, though no guard could compare them."""
CONSTANTS = VALUES | UNIQUE | RESULTS

_SINGLETONS = {id(each.value): each for each in (NONE, TRUE, FALSE, NOT_IMPLEMENTED, NULL, UNBOUND, EXHAUSTED)}
_BOXES = {int: int.__int__, float: float.__float__, str: str.__str__}
_TRACKERS: dict[type, type[ObjectVariable]] = {
    **dict.fromkeys((types.MethodType, types.BuiltinMethodType, types.MethodWrapperType), MethodVariable),
    slice: SliceVariable,
    super: SuperVariable,
    types.CellType: CellVariable,
    types.TracebackType: TracebackVariable,
    torch.UntypedStorage: StorageVariable,
}
_LAYOUT_FLAGS = IMMUTABLE_TYPE | BUILTIN_BASES


def is_fixed(cls: type) -> bool:
    return is_immutable(cls) or cls in CONSTANTS


def is_constant(value: Any) -> bool:
    kind = type(value)
    if kind is types.BuiltinFunctionType:
        owner = value.__self__
        return owner is None or isinstance(owner, (types.ModuleType, type)) or _is_pybind_record(owner)
    if kind is types.GetSetDescriptorType:
        return value.__name__ not in ("__dict__", "__weakref__")  # Each class has its own of these two.
    if kind is types.MethodWrapperType:
        # Such as `Tensor.shape.__get__`, which is what `__torch_function__` is given for an attribute.
        return getattr(value.__self__, "__objclass__", None) is torch._C.TensorBase
    return kind in VALUES or kind in UNIQUE


def _is_pybind_record(owner: object) -> bool:
    return type(owner).__name__ == "PyCapsule" or type(owner).__module__ == "pybind11_builtins"


def constant_variable(value: Any) -> ConstantVariable:
    return _SINGLETONS.get(id(value)) or ConstantVariable(value)


class VariableBuilder:
    """Picks the tracker for each value from outside, and guards the facts that the choice rests on."""

    def __init__(self, guards: GuardLog, tensors: TensorInputs, profile: ValueProfile, dynamic: bool | None) -> None:
        self._guards, self._tensors, self._profile, self._dynamic = guards, tensors, profile, dynamic
        self.seen: dict[int, VariableTracker] = {}
        """The one variable of each object from outside that has an identity."""

    def realise(self, variable: VariableTracker) -> VariableTracker:
        """The variable itself, or for a lazy one the variable of its kind. From here on that kind is guarded."""
        if type(variable) is not LazyVariable:
            return variable
        if variable.resolved is None:
            variable.resolved = self.build(variable.source, variable.value, variable.volatile)
        return variable.resolved

    def literal(self, value: Any) -> VariableTracker:
        """The variable of an object that is the same on every call: a constant, or a library's function or table."""
        if is_constant(value):
            return constant_variable(value)
        if type(value) is tuple:
            return TupleVariable(map(self.literal, value))
        return self.seen.get(id(value)) if self._is_seen_as_literal(value) else self.build(Literal(value), value)  # type: ignore[return-value]

    def _is_seen_as_literal(self, value: Any) -> bool:
        known = self.seen.get(id(value))
        return known is not None and type(known.source) is Literal

    def build(self, source: Source, value: Any, volatile: bool = False) -> VariableTracker:
        kind = type(value)
        if kind in SCALARS and self._changes(source, value, volatile):
            self._guards.add(Same(TypeOf(source), Literal(kind)))
            return InputScalar(source, value)
        if is_constant(value) and not (kind is range and volatile):  # The range of a loop whose length keeps changing.
            return self._constant(source, value)
        known = self.seen.get(id(value))
        if known is not None:
            self._guards.add(Same(source, known.source))  # type: ignore[arg-type]
            return known
        if issubclass(kind, type):
            return self.build_class(source, value)
        cls = self.build_class(TypeOf(source), kind) if type(source) is not Literal else self._class_literal(kind)
        variable = self._instance(source, value, cls)
        if variable.source is None:
            variable.source, variable.value = source, value
        if not isinstance(variable, TupleVariable):
            self.seen[id(value)] = variable
        return variable

    def _changes(self, source: Source, value: Any, volatile: bool) -> bool:
        if type(source) is Literal:
            return False
        if volatile or self._profile.changes(source, None, value):
            return True
        return self._dynamic is True and type(value) in (int, float) and is_passed_in(source)

    def _constant(self, source: Source, value: Any) -> VariableTracker:
        if type(source) is not Literal:
            by_equality = type(value) in VALUES or type(value) is types.MethodWrapperType
            self._guards.add(Equal(source, value) if by_equality else Same(source, Literal(value)))
        return constant_variable(value)

    def _class_literal(self, value: type) -> ClassVariable:
        return fixed_class(value) if is_fixed(value) else self.build_class(Literal(value), value)

    def build_class(self, source: Source, value: type) -> ClassVariable:
        known: Any = fixed_class(value) if is_fixed(value) else self.seen.get(id(value))
        if known is None:
            known = ClassVariable(Literal(value) if value in PLAIN_TENSORS else source, value)
            self.seen[id(value)] = known
            self._guard_same(source, known.source)
            self._guard_layout(known)
            known.metaclass = self.build_class(TypeOf(known.source), type(value))
        else:
            self._guard_same(source, known.source)
        return known

    def _guard_layout(self, cls: ClassVariable) -> None:
        """Guards the class's flags, which pick the tracker. Otherwise None could pass for an instance of any class."""
        if type(cls.source) is not Literal:
            flags = Computed(operator.and_, (Attribute(cls.source, "__flags__"), Literal(_LAYOUT_FLAGS)))
            self._guards.add(Equal(flags, cls.value.__flags__ & _LAYOUT_FLAGS))

    def _guard_same(self, source: Source, other: Source) -> None:
        if source is not other and not (type(source) is Literal and type(other) is Literal):
            self._guards.add(Same(source, other))

    def _instance(self, source: Source, value: Any, cls: ClassVariable) -> VariableTracker:
        kind = type(value)
        if kind is types.FunctionType:
            return self._function(source, value)
        if issubclass(kind, torch.Tensor):
            return self._tensor(source, value, cls)
        if kind in NUMPY_TYPES:
            return NumpyNdarrayVariable(cls)
        if issubclass(kind, (dict, list, tuple, deque, set, frozenset)):
            return self._container(value, cls)
        if issubclass(kind, BaseException):
            return ExceptionVariable(cls)
        if kind in SEQUENCE_ITERATORS:
            return RealIterator(cls)
        if kind in (types.GeneratorType, SuspendedGenerator):
            return self._generator(source, value, cls)
        for base, unbox in _BOXES.items():
            if issubclass(kind, base):
                self._guards.add(Equal(Computed(unbox, (source,)), content := unbox(value)))
                return BoxedVariable(cls, content)
        return _TRACKERS.get(kind, ObjectVariable)(cls)

    def _function(self, source: Source, value: types.FunctionType) -> FunctionVariable:
        if type(source) is not Literal or not is_own_file(value.__code__.co_filename):
            return FunctionVariable()
        # The tracer's own functions need no guards.
        return FunctionVariable(
            __code__=ConstantVariable(value.__code__), __defaults__=self.literal(value.__defaults__)
        )

    @staticmethod
    def _container(value: Any, cls: ClassVariable) -> VariableTracker:
        variable: Any
        kind = type(value)
        if issubclass(kind, dict):
            variable = DictVariable(cls)
        elif issubclass(kind, tuple):
            variable = TupleVariable((), cls)
        elif issubclass(kind, (set, frozenset)):
            variable = SetVariable(cls)
        else:
            variable = ListVariable([] if issubclass(kind, list) else deque(), cls)
        variable.loaded = False
        return variable

    def _tensor(self, source: Source, value: torch.Tensor, cls: ClassVariable) -> VariableTracker:
        if kind := unusual_kind(value):
            self._guards.add(Equal(Computed(unusual_kind, (source,)), kind))
            return OpaqueTensorVariable(cls)
        variable = TensorVariable.tracker_for(cls)(cls, self._tensors.describe(source, value, _is_buffer(source)), None)
        own_storage(variable)
        return variable

    def _generator(self, source: Source, value: Any, cls: ClassVariable) -> VariableTracker:
        state, at = state_of(value), Computed(state_of, (source,))
        if self._guards.identity(at, state, None) or state is None:
            return ObjectVariable(cls)
        if state is not FINISHED and (known := self.seen.get(id(state))):
            self._guards.add(Same(at, Computed(state_of, (known.source,))))  # type: ignore[arg-type]
            return known
        for name in ("code", "pc", "started", "running"):
            self._guards.add(Equal(Attribute(at, name), getattr(state, name)))
        variable = GeneratorVariable(None, state.started)
        if state is not FINISHED:
            self.seen[id(state)] = variable
        variable.running = state.running
        if state.code is not None and state.frame is not None:
            routine, saved = decode(state.code), Attribute(at, "frame")
            self._guards.add(Length(saved, len(state.frame)))
            globals_, handled, *values = (
                LazyVariable(Element(saved, Literal(index)), item) for index, item in enumerate(state.frame)
            )
            for each in values:
                each.may_be_marker = True
            variable.frame = frame = Frame(routine, globals_, list(values[: len(routine.slot_names)]))
            frame.stack, frame.handled, frame.pc = list(values[len(routine.slot_names) :]), handled, state.pc
        return variable


def _is_buffer(source: Source) -> bool:
    if not isinstance(source, Entry) or not isinstance(source.base, Entry):
        return False
    return isinstance(source.base.key, Literal) and source.base.key.value == "_buffers"
