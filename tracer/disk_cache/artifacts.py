"""Turns a compiled graph's stored form into bytes and back. Its kernels become entries that graphs can share."""

from __future__ import annotations

import errno
import functools
import hashlib
import io
import pickle
from typing import Any

from tracer.backends.inductor.stored_code import Library
from tracer.disk_cache import storage
from tracer.disk_cache.storage import Kind


def dumps(value: Any) -> bytes:
    """Pickles a value that holds artifacts, and copies their libraries into the cache."""
    file = io.BytesIO()
    _Pickler(file).dump(value)
    return file.getvalue()


def loads(data: bytes) -> Any:
    """Unpickles, and checks the libraries. Raises FileNotFoundError if one has been evicted."""
    return _Unpickler(io.BytesIO(data)).load()


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._store = functools.cache(_store_library)

    def persistent_id(self, value: Any) -> str | None:
        return self._store(value) if type(value) is Library else None


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._find = functools.cache(_find_library)

    def persistent_load(self, key: str) -> Library:
        return self._find(key)


def _store_library(library: Library) -> str:
    code = library.path.read_bytes()
    key = hashlib.sha256(code).hexdigest()[:40]
    storage.write(key, 0, code, Kind.KERNELS)
    return key


def _find_library(key: str) -> Library:
    for entry in storage.entries(key, Kind.KERNELS):
        storage.read(entry)
        storage.mark_used(entry)
        return Library(entry)
    raise FileNotFoundError(errno.ENOENT, "the kernels have been evicted", key)
