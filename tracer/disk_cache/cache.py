"""The disk cache: finds the stored segment that fits a call, and stores new ones. No fault of it fails a call."""

from __future__ import annotations

import contextlib
import hashlib
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tracer import backends
from tracer.backends.inductor.options import caches_are_disabled
from tracer.backends.job import CompileJobs
from tracer.disk_cache import storage
from tracer.disk_cache.graphs import load_or_compile
from tracer.disk_cache.names import NameNotFound, Unstorable, code_digest
from tracer.disk_cache.portability import check_graph
from tracer.disk_cache.serialisation import dump_segment, frames_of, load_segment
from tracer.errors import TracerWarning
from tracer.events import innermost_user_span
from tracer.ir.segment import CompiledSegment, CompileRequest
from tracer.ir.trace import Trace
from tracer.settings import Settings

_warned_about: set[Path | None] = set()


class DiskCache:
    """Loads and stores the segments that start at one entry point, under the settings of this moment."""

    def __init__(self, request: CompileRequest) -> None:
        self._request = request
        self._key: str | None = None
        self._why_no_key = ""
        if storage.folder() is not None:
            try:
                self._key = _key_for(request)
            except Unstorable as cause:
                self._why_no_key = f"not stored: {cause}"
            except Exception as error:
                self._why_no_key = f"not stored: {_describe(error)}"
                self._warn("The disk cache is passed over, since its key can't be worked out", error)

    def load(self) -> CompiledSegment | None:
        for entry in self._unseen_entries():
            try:
                segment = load_segment(storage.read(entry), self._request)
            except (NameNotFound, FileNotFoundError):  # The entry is another program's, or has just been evicted.
                continue
            except Exception as error:
                with contextlib.suppress(OSError):
                    storage.remove(entry)
                self._warn("An entry of the disk cache can't be used, so its code is compiled again", error)
                continue
            if segment is not None:
                storage.mark_used(entry)
                self._request.known_entries.add(entry.name)
                return segment
        return None

    def graphs(self, jobs: Sequence[backends.Job], compile_jobs: CompileJobs) -> list[backends.CompiledGraph]:
        """The `GraphCache` for the segment that is being compiled."""
        if self._key is None:
            return compile_jobs(jobs)
        return load_or_compile(backends.environment_key(self._request.settings), jobs, compile_jobs)

    def store(self, segment: CompiledSegment, trace: Trace, inputs: Sequence[Any]) -> str:
        """Stores a segment if it can, and gives the outcome as text for `SegmentInfo.storage`."""
        if self._key is None:
            return self._why_no_key
        request = self._request
        try:
            if trace.graph is not None:
                check_graph(trace.graph.module, inputs)
            entry = storage.write(self._key, request.rank, dump_segment(segment, request))
        except Unstorable as cause:
            return f"not stored: {cause}"
        except Exception as error:
            self._warn("The disk cache can't be written, so the next process will compile again", error)
            return f"not stored: {_describe(error)}"
        request.known_entries.add(entry.name)
        return "stored"

    def _unseen_entries(self) -> list[Path]:
        try:
            entries = [] if self._key is None else storage.entries(self._key)
        except OSError as error:
            self._warn("The disk cache can't be read, so all is compiled again", error)
            return []
        return [entry for entry in entries if entry.name not in self._request.known_entries]

    def _warn(self, what: str, error: Exception) -> None:
        """Warns once for each cache folder."""
        if (folder := storage.folder()) not in _warned_about:
            _warned_about.add(folder)
            hint = f"Its folder is {folder}. Set TRACER_CACHE_DIR to another, or to `off`."
            warning = TracerWarning(f"{what}: {_describe(error)}. {hint}")
            warning.__cause__ = error
            span = innermost_user_span(self._request.start)
            warnings.warn_explicit(warning, TracerWarning, span.file, span.line)


def _describe(error: Exception) -> str:
    return (isinstance(error, OSError) and error.strerror) or f"{type(error).__name__}: {error}"


def why_nothing_is_kept(settings: Settings) -> str | None:
    """The reason why no work is cached under these settings, or None if it is."""
    if settings.backend != "inductor":
        return "only Inductor's work is kept"
    if caches_are_disabled():
        return "torch's `force_disable_caches` is set"
    return "`verify=True` checks each graph as it is compiled" if settings.verify else None


def _key_for(request: CompileRequest) -> str:
    """Hashes all that a segment depends on and that no guard checks, such as the code of the frames that it resumes."""
    settings, continuation = request.settings, request.continuation
    if (why := why_nothing_is_kept(settings)) is not None:
        raise Unstorable(why)
    parts = [
        sys.version,
        getattr(sys.modules.get("numpy"), "__version__", None),
        backends.environment_key(settings),
        (settings.fullgraph, settings.dynamic),
        list(map(code_digest, frames_of(request))),
        [(pc, depth) for _, pc, depth in continuation.positions],
        continuation.throws,
    ]
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:40]
