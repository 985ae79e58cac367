"""Copies an iterator over a dict in constant time. `copy.copy` would list all the items that are left.

CPython keeps such an iterator's place in a few fields, which have been the same from 3.11 to 3.14.
"""

from __future__ import annotations

import ctypes
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any


class _DictIterator(ctypes.Structure):
    _fields_ = (
        ("mapping", ctypes.py_object),
        ("size", ctypes.c_ssize_t),
        ("position", ctypes.c_ssize_t),
        ("spare_pair", ctypes.c_void_p),
        ("left", ctypes.c_ssize_t),
    )


class _OrderedIterator(ctypes.Structure):
    _fields_ = (
        ("kind", ctypes.c_int),
        ("mapping", ctypes.py_object),
        ("size", ctypes.c_ssize_t),
        ("state", ctypes.c_size_t),
        ("next_key", ctypes.c_void_p),
        ("spare_pair", ctypes.c_void_p),
    )


_DICT_STARTS: dict[type, tuple[Callable[..., Any], Callable[..., Any]]] = {
    type(start(view({}))): (start, view)
    for start in (iter, reversed)
    for view in (dict.keys, dict.values, dict.items)  # type: ignore[operator]
}
_REVERSED, _KEYS, _VALUES = 1, 2, 4
_ORDERED_VIEWS: dict[int, Any] = {
    _KEYS: OrderedDict.keys,
    _VALUES: OrderedDict.values,
    _KEYS | _VALUES: OrderedDict.items,
}

DICT_ITERATORS = frozenset({*_DICT_STARTS, type(iter(OrderedDict()))})


def copy_of(iterator: Any) -> Iterator[Any]:
    """Another iterator at the same place, which notices the same changes of the dict."""
    is_plain = type(iterator) in _DICT_STARTS
    original = _fields_of(iterator, _DictIterator if is_plain else _OrderedIterator)
    try:
        mapping = original.mapping
    except ValueError:  # The iterator has ended, and has let go of the dict.
        return iter(())
    return _plain_copy(type(iterator), original, mapping) if is_plain else _ordered_copy(original, mapping)


def _plain_copy(kind: type, original: Any, mapping: Any) -> Iterator[Any]:
    start, view = _DICT_STARTS[kind]
    copy = start(view(mapping))
    fields = _fields_of(copy, _DictIterator)
    fields.size, fields.position, fields.left = original.size, original.position, original.left
    return copy


def _ordered_copy(original: Any, mapping: Any) -> Iterator[Any]:
    try:
        key = ctypes.py_object.from_address(ctypes.addressof(original) + _OrderedIterator.next_key.offset).value
    except ValueError:  # The last item has been taken.
        return iter(())
    start: Any = reversed if original.kind & _REVERSED else iter
    copy = start(_ORDERED_VIEWS[original.kind & ~_REVERSED](mapping))
    fields = _fields_of(copy, _OrderedIterator)
    first_key = fields.next_key
    ctypes.pythonapi.Py_IncRef(ctypes.c_void_p(id(key)))
    fields.size, fields.state, fields.next_key = original.size, original.state, id(key)
    ctypes.pythonapi.Py_DecRef(ctypes.c_void_p(first_key))
    return copy


def _fields_of(iterator: Any, layout: Any) -> Any:
    if type(iterator).__basicsize__ != object.__basicsize__ + ctypes.sizeof(layout):
        raise TypeError(f"this Python lays out a {type(iterator).__name__} in another way")
    return layout.from_address(id(iterator) + object.__basicsize__)
