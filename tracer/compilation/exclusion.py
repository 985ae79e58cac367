"""Lets one thread compile at a time, since neither fake tensors nor Inductor may be used by two."""

from __future__ import annotations

import concurrent.futures.thread  # noqa: F401 (its lock must be taken after ours at a fork, so it registers first)
import contextlib
import gc
import os
import sys
import threading
from collections.abc import Iterator

from tracer.backends.isolation import COMPILER_LOCK
from tracer.compilation.interrupts import restored_if_interrupted
from tracer.compilation.signals import imports_uninterrupted

_SECONDS_TO_DELAY_A_FORK = 120
_OBJECTS_PER_COLLECTION = 20_000
_NEVER = 1 << 30
_forking = threading.local()


@contextlib.contextmanager
def exclusive_compilation() -> Iterator[None]:
    """Holds the compiler's lock, and afterwards restores the global state that compiling changes."""
    with (
        COMPILER_LOCK,
        restored_if_interrupted(),
        imports_uninterrupted(),
        _recursion_limit_kept(),
        _garbage_collected(),
    ):
        yield


@contextlib.contextmanager
def _recursion_limit_kept() -> Iterator[None]:
    """Restores the recursion limit, which Inductor raises and never lowers."""
    limit = sys.getrecursionlimit()
    try:
        yield
    finally:
        if sys.getrecursionlimit() != limit:
            sys.setrecursionlimit(limit)


@contextlib.contextmanager
def _garbage_collected() -> Iterator[None]:
    """Frees a trace's reference cycles at once: they hold the program's tensors, and can't wait for a full collection.

    What is made in the block is kept out of the oldest generation, so one collection of the others frees it. That also
    spares a compilation the full collections that it would set off.
    """
    thresholds = gc.get_threshold()
    try:
        gc.set_threshold(thresholds[0] and max(thresholds[0], _OBJECTS_PER_COLLECTION), _NEVER, _NEVER)
        yield
    finally:
        gc.set_threshold(*thresholds)
    gc.collect(1)


def _before_fork() -> None:
    """Waits for any compilation, or the child would inherit half-imported modules and half-changed settings."""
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
