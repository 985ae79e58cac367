"""Shows what a long compilation is doing, on one line of a terminal that is wiped afterwards."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import threading
import time
from collections.abc import Iterator

_QUIET_SECONDS = 2.0
_SECONDS_PER_FRAME = 0.2
_WIPE = "\r\x1b[K"

_tasks: list[list[str]] = []
"""The name and the stage of each compilation under way. There are several if a backend calls traced code."""


@contextlib.contextmanager
def shown(name: str) -> Iterator[None]:
    terminal = None if _tasks else _terminal()
    task, depth, done = [name, "starting"], len(_tasks), threading.Event()
    painter = threading.Thread(target=_paint, args=(terminal, task, done), name="tracer progress", daemon=True)
    try:
        _tasks.append(task)
        if terminal is not None:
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


def _terminal() -> int | None:
    """The descriptor of standard error, if that is a terminal and this process is in its foreground."""
    try:
        descriptor = sys.stderr.fileno()
        in_front = os.isatty(descriptor) and os.tcgetpgrp(descriptor) == os.getpgrp()
    except (AttributeError, OSError, ValueError):
        return None
    return descriptor if in_front and os.environ.get("TERM", "dumb") != "dumb" else None


def _paint(terminal: int, task: list[str], done: threading.Event) -> None:
    began = time.monotonic()
    if done.wait(_QUIET_SECONDS):
        return
    with contextlib.suppress(OSError):
        for spinner in itertools.cycle("|/-\\"):
            what = ": ".join(task).encode("unicode_escape").decode()
            line = f"{spinner} tracer, {time.monotonic() - began:.0f} s: {what}"
            width = os.get_terminal_size(terminal).columns or 80
            # The cursor goes back to the start, so that other output is written over the line.
            os.write(terminal, f"{_WIPE}{line[: width - 1]}\r".encode())
            if done.wait(_SECONDS_PER_FRAME):
                break
        os.write(terminal, _WIPE.encode())
