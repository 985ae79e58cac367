"""Lets one thread compile at a time, since neither fake tensors nor Inductor may be used by two."""

from __future__ import annotations

import concurrent.futures.thread  # noqa: F401 (its lock must be taken after ours at a fork, so it registers first)
import contextlib
import os
import sys
import threading
from collections.abc import Iterator

from tracer.torch_compat.interrupts import mended_if_interrupted
from tracer.torch_compat.isolation import COMPILER_LOCK

_SECONDS_TO_DELAY_A_FORK = 120
_forking = threading.local()


@contextlib.contextmanager
def compiling_alone() -> Iterator[None]:
    """The program finds all as it was afterwards, though Inductor raises the recursion limit."""
    with COMPILER_LOCK, mended_if_interrupted():
        limit = sys.getrecursionlimit()
        try:
            yield
        finally:
            if sys.getrecursionlimit() != limit:
                sys.setrecursionlimit(limit)


def _before_fork() -> None:
    """A child would inherit half-imported modules and half-changed settings from a thread that it doesn't have."""
    _forking.has_lock = COMPILER_LOCK.acquire(timeout=_SECONDS_TO_DELAY_A_FORK)


def _in_parent() -> None:
    if getattr(_forking, "has_lock", False):
        _forking.has_lock = False
        COMPILER_LOCK.release()


def _in_child() -> None:
    if getattr(_forking, "has_lock", False):
        _in_parent()
    else:
        COMPILER_LOCK._at_fork_reinit()  # type: ignore[attr-defined]


os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
