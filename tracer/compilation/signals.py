"""Holds Ctrl-C back while a compilation imports a module.

Many of torch's modules register things as they are imported, and fail if that happens twice. So an interrupted import
would leave the compilers broken for the rest of the process, which in a notebook goes on.
"""

from __future__ import annotations

import _thread
import contextlib
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from types import FrameType

_SECONDS_BETWEEN_TRIES = 0.05
_MOST_SECONDS = 30


@contextlib.contextmanager
def imports_uninterrupted() -> Iterator[None]:
    previous = signal.getsignal(signal.SIGINT)
    if not callable(previous) or threading.current_thread() is not threading.main_thread():
        yield
        return
    of_the_program, deadline = _import_frames(sys._getframe()), None

    def handle(number: int, frame: FrameType | None) -> None:
        nonlocal deadline
        deadline = deadline or time.monotonic() + _MOST_SECONDS
        if _import_frames(frame) > of_the_program and time.monotonic() < deadline:
            threading.Timer(_SECONDS_BETWEEN_TRIES, _thread.interrupt_main).start()
        else:
            previous(number, frame)

    try:
        signal.signal(signal.SIGINT, handle)
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is handle:
            signal.signal(signal.SIGINT, previous)


def _import_frames(frame: FrameType | None) -> int:
    return sum(each.f_code.co_filename.startswith("<frozen importlib") for each, _ in traceback.walk_stack(frame))
