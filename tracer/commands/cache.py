"""`tracer cache info|clear`: shows or empties the disk cache."""

from __future__ import annotations

import argparse

from tracer.commands.status import UsageError
from tracer.disk_cache import storage
from tracer.report.layout import printable


def run(options: argparse.Namespace) -> int:
    folder = storage.folder()
    if folder is None:
        print("The disk cache is turned off. Set TRACER_CACHE_DIR to a folder to turn it on.")
        return 0
    try:
        if options.action == "clear":
            print(f"Removed {_entries(storage.clear())} from {printable(str(folder))}")
        else:
            print(f"Folder  {printable(str(folder))}\nHolds   {describe_usage()}")
    except OSError as error:
        raise UsageError(f"can't use the cache folder {folder}: {error.strerror}") from None
    return 0


def describe_usage() -> str:
    entries, used, limit = storage.usage()
    return f"{_entries(entries)}, {_size(used)} of at most {_size(limit)}"


def _entries(number: int) -> str:
    return f"{number:,} {'entry' if number == 1 else 'entries'}"


def _size(size: int) -> str:
    for power, unit in ((30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size >> power:
            return f"{size / 2**power:.1f} {unit}"
    return f"{size} B"
