"""Restores torch's state after an interrupt, which may strike half way into or out of any `with` block."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.utils import _python_dispatch

from tracer.torch_compat.modes import modes_restored

_C: Any = torch._C
_FLAGS = ("_is_in_torch_dispatch_mode", "_is_in_non_infra_torch_dispatch_mode", "_is_in_any_mode_without_ignore")


@contextlib.contextmanager
def restored_if_interrupted() -> Iterator[None]:
    with modes_restored():
        restorers = [_function_modes(), _dispatch_modes(), _dispatch_keys(), _dispatch_flags()]
        try:
            yield
        except BaseException as error:
            if not isinstance(error, Exception):
                # A block that was entered and never left changes the state once more when it is freed.
                traceback.clear_frames(error.__traceback__)
                for restore in restorers:
                    restore()
            raise


def _function_modes() -> Callable[[], None]:
    modes = [_C._get_function_stack_at(index) for index in range(_C._len_torch_function_stack())]
    state = _C._get_torch_function_state()

    def restore() -> None:
        _C._set_torch_function_state(state)
        while _C._len_torch_function_stack():
            _C._pop_torch_function_stack()
        for mode in modes:
            _C._push_on_torch_function_stack(mode)

    return restore


def _dispatch_modes() -> Callable[[], None]:
    count = _C._len_torch_dispatch_stack()

    def restore() -> None:
        while _C._len_torch_dispatch_stack() > count:
            _C._pop_torch_dispatch_stack(None)

    return restore


def _dispatch_keys() -> Callable[[], None]:
    included, excluded = _C._dispatch_tls_local_include_set(), _C._dispatch_tls_local_exclude_set()

    def restore() -> None:
        for key in _C.DispatchKey.__members__.values():
            if 0 < int(key) < int(_C.DispatchKey.StartOfDenseBackends):
                _C._dispatch_tls_set_dispatch_key_included(key, included.has(key))
                _C._dispatch_tls_set_dispatch_key_excluded(key, excluded.has(key))

    return restore


def _dispatch_flags() -> Callable[[], None]:
    state = vars(_python_dispatch)
    return partial(state.update, {name: value for name, value in state.items() if name.startswith(_FLAGS)})
