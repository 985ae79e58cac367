"""Monkeypatches a function of torch's for one thread, and only while that thread compiles."""

from __future__ import annotations

import contextlib
import functools
import inspect
import pkgutil
import threading
from collections.abc import Callable, Iterator
from typing import Any


def find_function(target: str) -> tuple[Any, str] | None:
    """Resolves `module:Class.name` to its owner (a module or class) and the name, or to None if it doesn't exist."""
    path, _, name = target.replace(":", ".").rpartition(".")
    try:
        owner = pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return None
    return (owner, name) if hasattr(owner, name) else None


@contextlib.contextmanager
def patched(target: str, fix: Callable[..., Any]) -> Iterator[None]:
    """Sends this thread's calls of `target` to `fix(original, ...)`. Does nothing if torch has no such function."""
    if (found := find_function(target)) is None:
        yield
        return
    owner, name = found
    stored = inspect.getattr_static(owner, name)
    is_wrapped = isinstance(stored, (staticmethod, classmethod))
    original, thread = stored.__func__ if is_wrapped else stored, threading.get_ident()

    @functools.wraps(original, updated=())
    def choose(*args: Any, **kwargs: Any) -> Any:
        return fix(original, *args, **kwargs) if threading.get_ident() == thread else original(*args, **kwargs)

    is_inherited = name not in vars(owner)
    setattr(owner, name, type(stored)(choose) if is_wrapped else choose)
    try:
        yield
    finally:
        thread = 0  # Somebody may have kept `choose`.
        if is_inherited:
            delattr(owner, name)
        else:
            setattr(owner, name, stored)
