"""The files of the disk cache: bytes under a key, checksummed, private to the user and bounded in size.

Each kind of entry has a folder. A key is a subfolder of that, and each of its entries a file that is named by its rank
and checksum. So writers never conflict, and damage shows. The command line uses this module, so it imports no torch.
"""

from __future__ import annotations

import contextlib
import enum
import errno
import hashlib
import os
import stat
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from tracer.limits import Limit

_MEGABYTES = Limit("TRACER_CACHE_MB", 2048)
_PARTIAL = ".partial"
_ENTRIES_PER_KEY = 128
_TRIMS_PER_LIMIT = 32
"""Trimming looks at every file, so a process trims again only after it has written this share of the limit."""

_written_since_trim: dict[Path, int] = {}
_overrides: list[Path | None] = []


class Kind(enum.Enum):
    """What an entry holds. The value is the suffix of its file, and the name in lower case is its folder."""

    SEGMENTS = ".segment"
    GRAPHS = ".graph"
    KERNELS = ".so"


class Damaged(OSError):
    """An entry's content doesn't match its checksum."""


def folder() -> Path | None:
    """The cache's folder, which need not exist yet, or None if the cache is turned off."""
    if _overrides:
        return _overrides[-1]
    chosen = os.environ.get("TRACER_CACHE_DIR")
    if chosen is not None:
        return None if chosen.strip().lower() in ("", "off") else Path(os.path.expanduser(chosen))
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(os.path.join("~", ".cache"))
    return Path(caches, "tracer") if os.path.isabs(caches) else None


@contextlib.contextmanager
def in_folder(path: Path | None) -> Iterator[None]:
    """Moves the cache for all threads of this process, but not for the programs that it starts."""
    _overrides.append(path)
    try:
        yield
    finally:
        _overrides.pop()


def turned_off() -> contextlib.AbstractContextManager[None]:
    return in_folder(None)


def usage() -> tuple[int, int, int]:
    """The number of segments, the bytes of all entries, and the most bytes that are kept."""
    files = _files()
    return (
        sum(path.suffix == Kind.SEGMENTS.value for path, _ in files),
        sum(status.st_size for _, status in files),
        _limit(),
    )


def clear() -> int:
    """Removes all entries, and gives the number of segments. Files that aren't ours stay."""
    paths = [path for path, _ in _files()]
    for path in paths:
        remove(path)
    return sum(path.suffix == Kind.SEGMENTS.value for path in paths)


def entries(key: str, kind: Kind = Kind.SEGMENTS) -> list[Path]:
    """The entries of a key by `CompileRequest.rank`, and within one rank the most recently used first."""
    return sorted(
        (path for path, _ in _files(key, [kind]) if path.suffix == kind.value), key=lambda path: path.name[:3]
    )


def read(entry: Path) -> bytes:
    """Reads an entry. It holds code that will be run, so only this user and root may have been able to write it."""
    with entry.open("rb") as file:
        status = os.fstat(file.fileno())
        if status.st_uid not in (os.geteuid(), 0) or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise PermissionError(errno.EACCES, "another user could have written this file", str(entry))
        data = file.read()
    if entry.stem[4:] != _checksum(entry.parent.name, data):
        raise Damaged(errno.EBADMSG, "the checksum is wrong", str(entry))
    return data


def mark_used(entry: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(entry)


def write(key: str, rank: int, data: bytes, kind: Kind = Kind.SEGMENTS) -> Path:
    """Writes an entry atomically, and evicts the least recently used ones that are over the limits."""
    top = folder()
    assert top is not None, "the cache is turned off"
    root = top / kind.name.lower()
    top.mkdir(mode=0o700, parents=True, exist_ok=True)
    for inner in (root, root / key):
        inner.mkdir(mode=0o700, exist_ok=True)
    entry = root / key / f"{min(rank, 999):03}-{_checksum(key, data)}{kind.value}"
    descriptor, partial = tempfile.mkstemp(_PARTIAL, dir=entry.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
        os.replace(partial, entry)
    except BaseException:
        remove(Path(partial))
        raise
    for old, _ in _files(key, [kind])[_ENTRIES_PER_KEY:]:
        remove(old)
    _keep_within_limit(top, len(data))
    return entry


def remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # The key's folder has other entries.
        path.parent.rmdir()


def _limit() -> int:
    return _MEGABYTES.read() << 20


def _checksum(key: str, data: bytes) -> str:
    digest = hashlib.sha256(key.encode())
    digest.update(data)
    return digest.hexdigest()


def _files(key: str | None = None, kinds: Iterable[Kind] = Kind) -> list[tuple[Path, os.stat_result]]:
    """The files of one key or of all keys, the most recently used first."""
    top = folder()
    if top is None:
        return []
    found = []
    for kind in kinds:
        root = top / kind.name.lower()
        for inner in _children(root) if key is None else [root / key]:
            for path in (each for each in _children(inner) if each.suffix in (kind.value, _PARTIAL)):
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
