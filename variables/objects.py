"""Trackers for instances of classes. Configs, modules and optimizers are all ordinary objects."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from tracer import _native
from tracer.ir.side_effects import Expression
from tracer.support.objects import set_field
from tracer.variables.base import NONE, ClassVariable, Codegen, ConstantVariable, VariableTracker


class ObjectVariable(VariableTracker):
    """An object with an identity. Subclasses add the content of the builtin that its class derives from.

    It is reconstructed in two steps, so that it may refer to itself: `reconstruct` makes it, and `fill` adds the rest.
    """

    namespace: Any = None
    """The DictVariable of its `__dict__`, once something has asked for it."""
    changed = False
    """Whether traced code has changed its content, so that its source no longer tells what it holds."""
    allocator: Callable[..., Any] | None = None
    """The `__new__` in C that made it, if traced code did."""
    on_escape: Callable[[Any], Any] | None = None
    """A call that is made only if the object escapes, such as entering a profiler's range."""
    constructor_fields: tuple[str, ...] = ()
    """The fields that `reconstruct` takes care of. `fill` assigns the others."""

    def __init__(self, cls: ClassVariable, **fields: VariableTracker | None) -> None:
        self._cls = cls
        self.fields: dict[str, VariableTracker | None] = fields
        """The known part of the state that C code keeps: slots, a method's `__self__` and so on. None means unset."""

    @property
    def cls(self) -> ClassVariable:
        return self._cls

    @property
    def progress(self) -> int:
        """How far an iterator or a generator has got. With its children, that is all that can change in an object."""
        return 0

    def children(self) -> Iterator[VariableTracker]:
        return filter(None, (*self.fields.values(), self.namespace))

    def reconstruct(self, codegen: Codegen) -> Expression:
        return codegen.call(self.allocator or self.cls.value.__new__, self.cls, *self.constructor_arguments())

    def constructor_arguments(self) -> list[VariableTracker]:
        return [self.fields[name] or NONE for name in self.constructor_fields]

    def fill(self, codegen: Codegen) -> None:
        """Adds the fields and the `__dict__` to the object that `reconstruct` has made."""
        for name, value in self.fields.items():
            if name not in self.constructor_fields and value is not None:
                codegen.effect(set_field, self, ConstantVariable(name), value)
        if self.namespace is not None and codegen.is_materialised(self.namespace):
            codegen.effect(object.__setattr__, self, ConstantVariable("__dict__"), self.namespace)
        elif self.namespace is not None:
            codegen.bind(self.namespace, codegen.call(_native.instance_dict, self))
            self.namespace.fill_entries(codegen)
        if self.on_escape is not None:
            codegen.effect(self.on_escape, self)


class BoxedVariable(ObjectVariable):
    """An instance of a subclass of `int`, `float` or `str`, such as a member of an `IntEnum`."""

    def __init__(self, cls: ClassVariable, content: Any) -> None:
        super().__init__(cls)
        self.content = content

    def reconstruct(self, codegen: Codegen) -> Expression:
        return codegen.call(type(self.content).__new__, self.cls, ConstantVariable(self.content))


class NativeObjectVariable(ObjectVariable):
    """A new instance of a class in C whose state is a few fields: a `zip`, a `partial`, a `property`, a dict's view.

    It is reconstructed as `constructor(*fields)`, from the fields that it is given here, in their order.
    """

    def __init__(self, cls: ClassVariable, constructor: Callable[..., Any], /, **fields: VariableTracker) -> None:
        super().__init__(cls, **fields)
        self.constructor, self.constructor_fields = constructor, tuple(fields)

    def reconstruct(self, codegen: Codegen) -> Expression:
        return codegen.call(self.constructor, *self.constructor_arguments())
