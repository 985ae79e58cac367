"""Compares the C functions behind the special methods of native classes."""

from __future__ import annotations

import ctypes

_SLOTS = {"__getattribute__": 58, "__setattr__": 69, "__delattr__": 69}  # From typeslots.h, a part of the stable ABI.
_get_slot = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_int)(("PyType_GetSlot", ctypes.pythonapi))


def has_ordinary_slot(cls: type, name: str) -> bool:
    """Whether a native class that lists this method as its own has the very one that `object` has."""
    return _get_slot(cls, _SLOTS[name]) == _get_slot(object, _SLOTS[name])
