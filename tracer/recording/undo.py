"""Takes back a call that turned out to need a graph break, so that nothing is traced twice."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


class UndoLog:
    """Logs changes to the state of a trace, so that they can be undone.

    What was merely learnt is not logged: guards stay, and so do the values that they cover.
    """

    def __init__(self) -> None:
        self.steps: list[tuple[Any, ...]] = []

    def on_undo(self, function: Callable[..., Any], *args: Any) -> None:
        """Logs a call to be made when the log is rolled back."""
        self.steps.append((function, *args))

    def assign(self, owner: object, name: str, value: object) -> None:
        self.steps.append((setattr, owner, name, getattr(owner, name)))
        setattr(owner, name, value)

    def store(self, table: dict[Any, Any], key: object, value: object) -> None:
        self.steps.append((table.__setitem__, key, table[key]) if key in table else (table.pop, key, None))
        table[key] = value

    def append(self, items: Any, item: object) -> None:
        self.steps.append((items.pop,))
        items.append(item)

    def snapshot(self, owner: object, name: str) -> None:
        """Logs the whole content of the container `owner.name`. It must be called before the container changes."""
        container = getattr(owner, name)
        self.steps.append((_refill, container, container.copy()))

    def undo_to(self, mark: int = 0) -> None:
        while len(self.steps) > mark:
            function, *args = self.steps.pop()
            function(*args)


def _refill(container: Any, content: Any) -> None:
    container.clear()
    (container.update if hasattr(container, "update") else container.extend)(content)
