"""Writes a file so that a reader finds either the old content or all of the new."""

from __future__ import annotations

import os
import shutil
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], text: str) -> None:
    content = text.encode("utf-8", "backslashreplace")
    target = Path(path)
    if target.exists() and not target.is_file():
        target.write_bytes(content)  # A pipe or a device must not be replaced.
        return
    target = target.resolve()
    draft = target.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        draft.write_bytes(content)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)
