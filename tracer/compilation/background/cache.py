"""The `GraphCache` that leaves what is missing to the worker."""

from __future__ import annotations

import atexit
import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from tracer import backends
from tracer.backends.environment import key_is_complete
from tracer.backends.inductor.options import uses_cuda_graphs
from tracer.backends.job import CompileJobs, Postponed
from tracer.compilation.background import orders
from tracer.compilation.background.process import Worker, end_workers, place_order
from tracer.disk_cache import storage
from tracer.disk_cache.cache import why_nothing_is_kept
from tracer.disk_cache.graphs import Missing, load_or_compile
from tracer.ir.graph import devices_of
from tracer.settings import Settings
from tracer.torch_compat.modes import has_saved_tensor_hooks

_ordered: dict[tuple[Path, str | None], Callable[[], bool]] = {}
"""For each graph that has been ordered, the function that says whether it is still awaited."""


def graphs(settings: Settings, jobs: Sequence[backends.Job], compile_jobs: CompileJobs) -> list[backends.CompiledGraph]:
    """Gives the compiled graphs, or raises Postponed if the worker is to compile some."""
    if why_nothing_is_kept(settings) or not key_is_complete(settings):
        return compile_jobs(jobs)
    folder = storage.folder() or _temporary_folder()
    with storage.in_folder(folder):
        postpone = functools.partial(_postpone, settings, folder.absolute())
        return load_or_compile(backends.environment_key(settings), jobs, compile_jobs, postpone)


def _postpone(settings: Settings, folder: Path, missing: Missing) -> None:
    """Raises Postponed, unless these graphs have to be compiled here."""
    has_cuda_graphs = any(uses_cuda_graphs(settings, devices_of(job.module.graph)) for job in missing.jobs)
    if None in missing.keys or has_cuda_graphs or has_saved_tensor_hooks():
        return
    earlier = [_ordered.get((folder, key)) for key in missing.keys]
    if None not in earlier:
        awaited = next((each for each in earlier if each and each()), None)
        if awaited is None:  # The worker has had its turn, and has failed or died.
            return
        raise Postponed(awaited)
    try:
        awaited = functools.partial(_is_awaited, *place_order(orders.dumps(orders.Order.of(missing, folder, settings))))
    except Exception:
        return
    _ordered.update({(folder, key): awaited for key in missing.keys})
    raise Postponed(awaited)


def _is_awaited(worker: Worker, number: int) -> bool:
    """Nothing waits inside a checkpoint, whose second run must find the same graphs as its first."""
    return worker.is_busy_with(number) and not has_saved_tensor_hooks()


@functools.cache
def _temporary_folder() -> Path:
    """Where the worker leaves its graphs while the disk cache is off."""
    folder = Path(tempfile.mkdtemp(prefix="tracer-"))
    atexit.register(_remove, folder, os.getpid())
    return folder


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        end_workers()
        shutil.rmtree(folder, ignore_errors=True)
