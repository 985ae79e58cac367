"""`tracer doctor`: tries out what the tracer and Inductor need."""

from __future__ import annotations

import argparse
import functools
import importlib
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import tracer
from tracer.commands.cache import describe_usage
from tracer.commands.status import FAILED_CHECK
from tracer.disk_cache import storage
from tracer.report.layout import Drawing, Sheet, plain, prose

_MARKS = {"ok": ("✓", "green"), "absent": ("·", "dim"), "broken": ("✗", "red")}
_PROBE = "#include <Python.h>\n#include <optional>\nstd::optional<int> probe() { return PY_MAJOR_VERSION; }\n"


class _Result(NamedTuple):
    state: str
    detail: str


def run(options: argparse.Namespace) -> int:
    checks: dict[str, tuple[Callable[[], _Result], str]] = {
        "Python": (_python, "Install tensor-tracer again with this Python, so that its C extension is built for it."),
        "torch": (_torch, "Install torch for this Python."),
        "Tracing": (_tracing, "Check that this version of torch is one that the README lists."),
        "C++ compiler": (_compiler, "Inductor needs one, and Python's headers. Install them, or point `CXX` at one."),
        "CUDA": (_cuda, "Check the driver with `nvidia-smi`."),
        "Triton": (_triton, "Inductor needs it on a GPU. Install the version that goes with this torch."),
        "Cache": (_cache, "Set `TRACER_CACHE_DIR` to a folder that you can write to."),
    }
    results = {name: _attempt(check, remedy) for name, (check, remedy) in checks.items()}
    Drawing(functools.partial(_draw, results)).show()
    return FAILED_CHECK if any(result.state == "broken" for result in results.values()) else 0


def _attempt(check: Callable[[], _Result], remedy: str) -> _Result:
    try:
        result = check()
    except Exception as error:
        result = _Result("broken", f"{type(error).__name__}: {error}")
    return result._replace(detail=f"{result.detail}\n{remedy}") if result.state == "broken" else result


def _draw(results: dict[str, _Result], sheet: Sheet) -> None:
    for name, (state, detail) in results.items():
        mark, style = _MARKS[state]
        sheet.write(prose(detail), plain(f"{mark} ", style) + plain(name, "bold"), 16)


def _python() -> _Result:
    importlib.import_module("tracer._native")
    return _Result("ok", f"{platform.python_implementation()} {platform.python_version()}, {sys.executable}")


def _torch() -> _Result:
    return _Result("ok", str(importlib.import_module("torch").__version__))


def _tracing() -> _Result:
    sample = importlib.import_module("torch").arange(3.0)
    with tracer.record() as report:
        result = tracer.trace(lambda x: x * 2 + 1, backend="eager", fullgraph=True)(sample)
    if result.tolist() != [1.0, 3.0, 5.0] or len(report.graphs) != 1:
        return _Result("broken", f"a small function gave {result.tolist()} with {len(report.graphs)} graphs")
    return _Result("ok", "a small function is captured as one graph, with the right result")


def _compiler() -> _Result:
    name = os.environ.get("CXX") or {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++")
    path = shutil.which(name)
    if path is None:
        return _Result("broken", f"`{name}` was not found")
    flags = ["/nologo", "/std:c++17", "/c"] if Path(path).stem.lower() == "cl" else ["-std=c++17", "-c"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "probe.cpp").write_text(_PROBE)
        command = [os.path.abspath(path), *flags, f"-I{sysconfig.get_path('include')}", "probe.cpp"]
        built = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", timeout=60)
    if built.returncode:
        errors = [line for line in (built.stderr + built.stdout).splitlines() if "error" in line]
        return _Result("broken", f"{path} can't build a test file: {errors[0] if errors else 'it gave no reason'}")
    return _Result("ok", f"{path} builds against Python's headers")


def _cuda() -> _Result:
    torch = sys.modules.get("torch")
    if torch is None or not torch.backends.cuda.is_built():
        return _Result("absent", "not in this build of torch; needed only on a GPU")
    if not torch.cuda.is_available():
        return _Result("absent", "torch is built for it, but finds no GPU")
    names = ", ".join(torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count()))
    return _Result("ok", f"{torch.version.cuda or torch.version.hip}, {names}")


def _triton() -> _Result:
    try:
        return _Result("ok", str(importlib.import_module("triton").__version__))
    except ModuleNotFoundError:
        if _cuda().state == "ok":
            raise
        return _Result("absent", "not installed; needed only on a GPU")


def _cache() -> _Result:
    folder = storage.folder()
    if folder is None:
        return _Result("absent", "turned off, so each process traces afresh")
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        return _Result("broken", f"{nearest} is not a folder that can be written to")
    return _Result("ok", f"{folder}: {describe_usage()}")
