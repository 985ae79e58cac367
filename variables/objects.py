"""Instances: a config, a module and an optimizer alike."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracer.variables.base import ClassVariable, VariableTracker


class ObjectVariable(VariableTracker):
    """An object with an identity. Subclasses add the content of the builtin that its class derives from."""

    namespace: Any = None
    """The DictVariable of its `__dict__`, once something has asked for it."""
    changed = False
    """Whether traced code has changed its content, so that its source no longer tells what it holds."""
    allocator: Callable[..., Any] | None = None
    """The `__new__` in C that made it, if traced code did."""
    on_escape: Callable[[Any], Any] | None = None
    """A call that was put off in case the object never comes to exist, such as entering a profiler's range."""

    def __init__(self, cls: ClassVariable, **fields: VariableTracker | None) -> None:
        self._cls = cls
        self.fields: dict[str, VariableTracker | None] = fields
        """What C code keeps in it, as far as known: slots, a method's `__self__`, a cell's content. None: unset."""

    @property
    def cls(self) -> ClassVariable:
        return self._cls


class BoxedVariable(ObjectVariable):
    """An instance of a subclass of `int`, `float` or `str`, such as a member of an `IntEnum`."""

    def __init__(self, cls: ClassVariable, content: Any) -> None:
        super().__init__(cls)
        self.content = content


class ExceptionVariable(ObjectVariable):
    """Its arguments, its chain and its traceback are fields."""
