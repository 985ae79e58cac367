"""Trackers for Python functions, bound methods, the cells of closures, and `super` objects."""

from __future__ import annotations

from types import CellType, FunctionType, MethodType

from tracer.cpython.intrinsics import make_function
from tracer.ir.side_effects import Expression
from tracer.support.objects import bind_native_method, new_super_object
from tracer.variables.base import Codegen, VariableTracker, fixed_class
from tracer.variables.objects import ObjectVariable


class FunctionVariable(ObjectVariable):
    """A Python function. It is guarded by its code, and by the defaults, cells and globals that are used."""

    constructor_fields = ("__code__", "__globals__", "__defaults__", "__kwdefaults__", "annotations", "__closure__")

    def __init__(self, **fields: VariableTracker | None) -> None:
        super().__init__(fixed_class(FunctionType), **fields)

    def reconstruct(self, codegen: Codegen) -> Expression:
        return codegen.call(make_function, *self.constructor_arguments())


class MethodVariable(ObjectVariable):
    """A function that is bound to an object, whether the function is written in Python or in C."""

    constructor_fields = ("__func__", "__self__")

    def reconstruct(self, codegen: Codegen) -> Expression:
        bind = MethodType if self.cls.value is MethodType else bind_native_method
        return codegen.call(bind, *self.constructor_arguments())


class CellVariable(ObjectVariable):
    """A closure's cell. Its one field is `cell_contents`."""

    def reconstruct(self, codegen: Codegen) -> Expression:
        return codegen.call(CellType)


class SuperVariable(ObjectVariable):
    """The result of `super()`."""

    constructor_fields = ("__thisclass__", "__self__", "__self_class__")

    def reconstruct(self, codegen: Codegen) -> Expression:
        return codegen.call(new_super_object, *self.constructor_arguments())
