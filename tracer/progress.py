"""Shows what a long compilation is doing, on one line of a terminal or a notebook that is wiped afterwards."""

from __future__ import annotations

import contextlib
import importlib
import itertools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator

_QUIET_SECONDS = 2.0
_SECONDS_PER_FRAME = 0.2
_WIPE = "\r\x1b[K"

Display = Callable[[str], None]
"""Replaces the line that is shown. An empty one wipes it."""

listeners: list[Callable[[str, str], None]] = []
"""Each is told the function's name and the stage, as that begins."""

_tasks: list[list[str]] = []
"""The name and the stage of each compilation under way. There are several if a backend calls traced code."""


@contextlib.contextmanager
def shown(name: str) -> Iterator[None]:
    display = None if _tasks else _terminal() or _notebook()
    task, depth, done = [name, "starting"], len(_tasks), threading.Event()
    painter = threading.Thread(target=_paint, args=(display, task, done), name="tracer progress", daemon=True)
    try:
        _tasks.append(task)
        if display is not None:
            painter.start()
        yield
    finally:
        del _tasks[depth:]
        done.set()
        if painter.is_alive():
            painter.join()


def note(stage: str) -> None:
    if _tasks:
        _tasks[-1][1] = stage
        for listener in listeners:
            listener(*_tasks[-1])


def _terminal() -> Display | None:
    """Standard error, if that is a terminal and this process is in its foreground."""
    try:
        descriptor = sys.stderr.fileno()
        in_front = os.isatty(descriptor) and os.tcgetpgrp(descriptor) == os.getpgrp()
    except (AttributeError, OSError, ValueError):
        return None

    def show(line: str) -> None:
        width = os.get_terminal_size(descriptor).columns or 80
        # The cursor goes back to the start, so that other output is written over the line.
        os.write(descriptor, (f"{_WIPE}{line[: width - 1]}\r" if line else _WIPE).encode())

    return show if in_front and os.environ.get("TERM", "dumb") != "dumb" else None


def _notebook() -> Display | None:
    """An output of the running cell, which is made when there is first something to show."""
    ipython = sys.modules.get("IPython")
    if getattr(ipython and ipython.get_ipython(), "kernel", None) is None:
        return None
    output, is_made = importlib.import_module("IPython.display").DisplayHandle(), False

    def show(line: str) -> None:
        nonlocal is_made
        (output.update if is_made else output.display)({"text/plain": line}, raw=True)
        is_made = True

    return show


def _paint(display: Display, task: list[str], done: threading.Event) -> None:
    began = time.monotonic()
    if done.wait(_QUIET_SECONDS):
        return
    with contextlib.suppress(OSError):
        for spinner in itertools.cycle("|/-\\"):
            what = ": ".join(task).encode("unicode_escape").decode()
            display(f"{spinner} tracer, {time.monotonic() - began:.0f} s: {what}")
            if done.wait(_SECONDS_PER_FRAME):
                break
        display("")
