"""Sorts code by where it comes from, which decides how a graph break inside it is handled."""

from __future__ import annotations

import functools
import os
import sysconfig

import torch

_STDLIB = sysconfig.get_path("stdlib") + os.sep
TORCH = os.path.dirname(torch.__file__) + os.sep

# These mostly pass control on to the user's code.
_CONTROL_FLOW = ("contextlib", "functools", "_collections_abc", "collections", "dataclasses", "enum")
_TORCH_CONTROL_FLOW = (
    *("nn", "optim", "ao", "distributions", "amp", "_compile.py", "_jit_internal.py", "_functorch"),
    *(os.path.join("utils", name) for name in ("_contextlib.py", "_pytree.py")),
    os.path.join("distributed", "algorithms"),
)


def is_torch_file(file: str) -> bool:
    return file.startswith(TORCH)


@functools.lru_cache(maxsize=4096)
def is_skipped_file(file: str) -> bool:
    """Whether a break in this file's code makes the whole call into it run natively.

    That holds for most of the standard library and of torch's internals: they have no tensor work to capture, and
    one `tqdm.update` or `torch.save` would otherwise be cut into dozens of segments.
    """
    if file.startswith("<frozen "):
        return not file.removeprefix("<frozen ").startswith(_CONTROL_FLOW)
    if is_torch_file(file):
        return not file.removeprefix(TORCH).startswith(_TORCH_CONTROL_FLOW)
    if _is_stdlib_file(file):
        return not file.removeprefix(_STDLIB).startswith(_CONTROL_FLOW)
    return _is_numpy_file(file)


def only_switches_modes(file: str) -> bool:
    """Whether the context managers in this file do nothing but set grad mode or autocast, which a graph restores."""
    return file in (os.path.join(TORCH, "autograd", "grad_mode.py"), os.path.join(TORCH, "amp", "autocast_mode.py"))


def is_modelled_library(file: str) -> bool:
    """Whether the file is part of the standard library, torch or NumPy, which are all that the tracer has models of."""
    return _is_stdlib_file(file) or is_torch_file(file) or _is_numpy_file(file)


def _is_stdlib_file(file: str) -> bool:
    return file.startswith("<frozen ") or (file.startswith(_STDLIB) and "site-packages" not in file)


def _is_numpy_file(file: str) -> bool:
    return f"-packages{os.sep}numpy{os.sep}" in file
