"""The files of the disk cache: bytes under a key, checksummed, private to the user and bounded in size.

A key is a subfolder, and each of its entries a file that is named by its rank and checksum. So writers never
conflict, and damage shows. The command line uses this module, which therefore imports no torch.
"""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tracer.limits import Limit

_MEGABYTES = Limit("TRACER_CACHE_MB", 2048)
_ENTRY, _PARTIAL = ".segment", ".partial"
_ENTRIES_PER_KEY = 128
_TRIMS_PER_LIMIT = 32
"""Trimming looks at every file, so a process trims again only after it has written this share of the limit."""

_written_since_trim: dict[Path, int] = {}
_turned_off: list[bool] = []


class Damaged(OSError):
    """An entry's content doesn't match its checksum."""


def folder() -> Path | None:
    """The cache's folder, which need not exist yet, or None if the cache is turned off."""
    if _turned_off:
        return None
    chosen = os.environ.get("TRACER_CACHE_DIR")
    if chosen is not None:
        return None if chosen.strip().lower() in ("", "off") else Path(os.path.expanduser(chosen))
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(os.path.join("~", ".cache"))
    return Path(caches, "tracer") if os.path.isabs(caches) else None


@contextlib.contextmanager
def turned_off() -> Iterator[None]:
    """Turns the cache off for all threads of this process, but not for the programs that it starts."""
    _turned_off.append(False)
    try:
        yield
    finally:
        _turned_off.pop()


def usage() -> tuple[int, int, int]:
    """The number of entries, their bytes, and the most bytes that are kept."""
    files = _files()
    return sum(path.suffix == _ENTRY for path, _ in files), sum(status.st_size for _, status in files), _limit()


def clear() -> int:
    """Removes all entries, and gives their number. Files that aren't ours stay."""
    paths = [path for path, _ in _files()]
    for path in paths:
        remove(path)
    return sum(path.suffix == _ENTRY for path in paths)


def entries(key: str) -> list[Path]:
    """The entries of a key by `CompileRequest.rank`, and within one rank the most recently used first."""
    return sorted((path for path, _ in _files(key) if path.suffix == _ENTRY), key=lambda path: path.name[:3])


def read(entry: Path) -> bytes:
    """Reads an entry. It holds code that will be run, so one that another user could have written is refused."""
    with entry.open("rb") as file:
        status = os.fstat(file.fileno())
        if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise PermissionError(errno.EACCES, "another user could have written this file", str(entry))
        data = file.read()
    if entry.stem[4:] != _checksum(entry.parent.name, data):
        raise Damaged(errno.EBADMSG, "the checksum is wrong", str(entry))
    return data


def mark_used(entry: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(entry)


def write(key: str, rank: int, data: bytes) -> Path:
    """Writes an entry atomically, and evicts the least recently used ones that are over the limits."""
    root = _root()
    assert root is not None, "the cache is turned off"
    root.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    for inner in (root, root / key):
        inner.mkdir(mode=0o700, exist_ok=True)
    entry = root / key / f"{min(rank, 999):03}-{_checksum(key, data)}{_ENTRY}"
    descriptor, partial = tempfile.mkstemp(_PARTIAL, dir=entry.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
        os.replace(partial, entry)
    except BaseException:
        remove(Path(partial))
        raise
    for old, _ in _files(key)[_ENTRIES_PER_KEY:]:
        remove(old)
    _keep_within_limit(root, len(data))
    return entry


def remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # The key's folder has other entries.
        path.parent.rmdir()


def _root() -> Path | None:
    chosen = folder()
    return None if chosen is None else chosen / "segments"


def _limit() -> int:
    return _MEGABYTES.read() << 20


def _checksum(key: str, data: bytes) -> str:
    digest = hashlib.sha256(key.encode())
    digest.update(data)
    return digest.hexdigest()


def _files(key: str | None = None) -> list[tuple[Path, os.stat_result]]:
    """The files of one key or of all keys, the most recently used first."""
    root = _root()
    if root is None:
        return []
    found = []
    for inner in _children(root) if key is None else [root / key]:
        for path in _children(inner):
            if path.suffix in (_ENTRY, _PARTIAL):
                with contextlib.suppress(FileNotFoundError):  # Another process has just removed it.
                    found.append((path, path.stat()))
    return sorted(found, key=lambda each: -each[1].st_mtime_ns)


def _children(path: Path) -> Iterator[Path]:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        yield from path.iterdir()


def _keep_within_limit(root: Path, added: int) -> None:
    limit = _limit()
    slack = limit // _TRIMS_PER_LIMIT
    written = _written_since_trim[root] = _written_since_trim.get(root, slack) + added
    if written > slack:
        _written_since_trim[root] = 0
        room = limit - slack
        for path, status in _files():
            room -= status.st_size
            if room < 0:
                remove(path)
