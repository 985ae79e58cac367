"""The in-memory cache of segments. Functions with the same code and settings share one."""

from __future__ import annotations

import dataclasses
import weakref
from collections import deque
from collections.abc import Hashable
from types import CodeType
from typing import Any

from tracer.ir.continuation import Continuation
from tracer.runtime.segment import EntryPoint
from tracer.settings import Settings

_KEPT_WITHOUT_OWNER = 64


class CodeCache:
    """The entry points of one traced code object under one set of settings, each with its segments.

    The cache refers to code, but to no function, module or tensor of the user's.
    """

    def __init__(self, code: CodeType, settings: Settings) -> None:
        self.code, self.settings = code, settings
        self.starts: dict[int, EntryPoint] = {}
        """The entry point at the start of each code object, by the code's address."""
        self._by_content: dict[tuple[str, CodeType], EntryPoint] = {}
        self.continuations: dict[Continuation, EntryPoint] = {}
        self.drivers: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        """The driver of each function, so that tracing it again doesn't start its count of recompilations afresh."""
        self.unstable_sites: set[Hashable] = set()
        """`ValueProfile.unstable_sites`, which the value profiles of all these entry points share."""
        self.warnings: set[str] = set()
        """The reasons that the user has been warned of."""

    def start_of(self, code: CodeType) -> EntryPoint:
        """The entry point at a code's start. Code that `exec` makes anew on each call shares its first copy's."""
        point = self._by_content.setdefault((code.co_filename, code), EntryPoint(Continuation(), code))
        return self.starts.setdefault(id(point.code), point)

    def continuation(self, entry: Continuation) -> EntryPoint:
        return self.continuations.setdefault(entry, EntryPoint(entry, entry.positions[0].routine.code))

    def clear(self) -> None:
        for table in (self.starts, self._by_content, self.continuations, self.unstable_sites, self.warnings):
            table.clear()


_caches: weakref.WeakValueDictionary[Hashable, CodeCache] = weakref.WeakValueDictionary()
_recent: deque[CodeCache] = deque(maxlen=_KEPT_WITHOUT_OWNER)
"""Keeps the latest caches alive, so that `trace(f)(x)` doesn't compile on every call, though its wrapper dies."""


def cache_for(code: CodeType, settings: Settings) -> CodeCache:
    backend = settings.backend if isinstance(settings.backend, str) else _identity(settings.backend)
    key = id(code), backend, repr(dataclasses.replace(settings, backend=""))
    cache = _caches.get(key)
    if cache is None:
        cache = _caches[key] = CodeCache(code, settings)
        _recent.append(cache)
    return cache


def _identity(backend: Any) -> Hashable:
    """A key for a callable backend. A bound method is a new object each time that it is named, so its parts count."""
    return (id(backend.__self__), id(backend.__func__)) if hasattr(backend, "__func__") else id(backend)


def clear_all() -> None:
    for reference in _caches.valuerefs():
        if (cache := reference()) is not None:
            cache.clear()
    _recent.clear()
