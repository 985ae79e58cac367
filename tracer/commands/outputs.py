"""The files that commands write, with failures worded for the command line."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from tracer.commands.status import UsageError
from tracer.report.files import write_atomically


def check(name: str, inputs: Iterable[str | Path]) -> Path:
    """Find out before a long run whether `name` can be written. The result survives a change of directory."""
    path = Path(os.path.abspath(name))
    if os.path.isdir(path) or name.endswith(("/", os.sep)):
        raise UsageError(f"can't write {name}: it is a folder; give the name of a file")
    if not os.path.isdir(path.parent):
        raise UsageError(f"can't write {name}: the folder {path.parent} doesn't exist")
    if not os.access(path if os.path.exists(path) else path.parent, os.W_OK):
        raise UsageError(f"can't write {name}: permission denied")
    if any(os.path.realpath(path) == os.path.realpath(other) for other in inputs):
        raise UsageError(f"won't write {name}: this command already uses that file")
    return path


def write(path: Path, text: str) -> None:
    try:
        write_atomically(path, text)
    except OSError as error:
        raise UsageError(f"can't write {path}: {error.strerror}") from None
