"""Finds the ATen operators that a program has given kernels of its own, with `torch.library`."""

from __future__ import annotations

import functools
import re

import torch

from tracer.libraries import is_torch_file

_REGISTERED: set[str] = torch.library._impls
"""Each kernel that Python code has registered, as in `aten/add.Tensor/CPU`."""

count_python_kernels = _REGISTERED.__len__
"""A quick count that changes when a kernel is registered or removed."""


def overridden_operators() -> frozenset[str]:
    """The names of the operators that have a user's kernel, without overloads or a closing underscore."""
    return _overridden_among(frozenset(_REGISTERED))


@functools.lru_cache(maxsize=1)
def _overridden_among(registered: frozenset[str]) -> frozenset[str]:
    kernels = (entry.split("/") for entry in registered if entry.startswith("aten/") and not entry.endswith("/Meta"))
    return frozenset(name.partition(".")[0].removesuffix("_") for _, name, key in kernels if _is_users(name, key))


def _is_users(name: str, key: str) -> bool:
    """Whether the program registered this kernel, and not torch. `library.py` registers on its caller's behalf."""
    listing = torch._C._dispatch_dump(f"aten::{name}")
    place = re.search(rf"^{key}(?:\[alias\])?: registered at (.*):\d+ ::", listing, re.MULTILINE)
    return place is None or not is_torch_file(place[1]) or place[1] == torch.library.__file__
