"""Builds a graph's C++ kernels in as few runs of the compiler as there are workers.

Inductor runs the compiler once for each kernel, and most of each run goes into reading the same header. Ahead of its
first kernel it also precompiles that header, and builds a test program for each instruction set.
"""

from __future__ import annotations

import contextlib
import functools
import re
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch._inductor import config
from torch._inductor.async_compile import AsyncCompile, get_compile_threads
from torch._inductor.codecache import _HEADER_DIR, CppPythonBindingsCodeCache

from tracer import progress
from tracer.backends.inductor.kernel_errors import FAILURE_CLASS, with_errors_carried

_PLAIN_KERNEL = re.compile(
    r'(\s*#include <torch/csrc/inductor/cpp_prefix\.h>\s*extern "C"\s+void\s+kernel)(\(.*)', re.S
)
"""A kernel with nothing ahead of it but the common header. Others, such as templates, are built on their own."""

_BINDING = """
static PyObject* call_kernel_{index}(PyObject* self, PyObject* args) {{
    try {{
        if (PyTuple_GET_SIZE(args) != {count}) throw std::runtime_error("requires {count} args");
        kernel_{index}({arguments});
        Py_RETURN_NONE;
    }} catch (std::exception const& error) {{
        PyErr_SetString(PyExc_RuntimeError, error.what());
    }} catch (...) {{
        PyErr_SetString(PyExc_RuntimeError, "unhandled error");
    }}
    return nullptr;
}}
"""

_FLAGS = ("-w",)
"""Nobody sees the warnings that Inductor asks for, and torch's headers give thousands."""

_BUILDS_BEFORE_PRECOMPILING = 2
"""Precompiling the header takes as long as reading it two or three times, so it doesn't pay for a single graph."""
_BUILD_COUNT = Path(_HEADER_DIR, "tracer-builds")
"""A file with one byte for each build so far. Like the precompiled header, it serves all of the user's projects."""


@dataclass(frozen=True)
class _Kernel:
    types: tuple[str, ...]
    head: str
    rest: str


@contextlib.contextmanager
def building_in_batches() -> Iterator[None]:
    """Builds the kernels of all generated modules that this thread loads, at the end of the block.

    Such a module asks for each kernel, and then waits. It gets a stand-in, which builds early if it is called, as it is
    by autotuning.
    """
    waiting: list[tuple[dict[str, Any], str, _Kernel]] = []
    thread, build_one, wait = threading.get_ident(), AsyncCompile.cpp_pybinding, AsyncCompile.wait

    def defer(self: AsyncCompile, argtypes: list[str], source_code: str) -> Any:
        if threading.get_ident() == thread and (parts := _PLAIN_KERNEL.fullmatch(source_code)):
            return _Kernel(tuple(argtypes), *parts.groups())
        return build_one(self, argtypes, source_code)

    def wait_for_others(self: AsyncCompile, scope: dict[str, Any]) -> None:
        for name, kernel in [(name, value) for name, value in scope.items() if isinstance(value, _Kernel)]:
            waiting.append((scope, name, kernel))
            scope[name] = functools.partial(build_and_call, scope, name)
        wait(self, scope)

    def build_and_call(scope: dict[str, Any], name: str, *arguments: Any) -> Any:
        build_waiting()
        return scope[name](*arguments)

    def build_waiting() -> None:
        built = _build(list(dict.fromkeys(kernel for _, _, kernel in waiting)))
        for scope, name, kernel in waiting:
            scope[name] = built[kernel]
        waiting.clear()

    shortcuts = {"cpp.vec_isa_ok": True} if config.cpp.vec_isa_ok is None and _torch_uses_widest_vectors() else {}
    with mock.patch.multiple(AsyncCompile, cpp_pybinding=defer, wait=wait_for_others), config.patch(shortcuts):
        yield
        build_waiting()


def _torch_uses_widest_vectors() -> bool:
    """Whether torch is a wheel that uses the CPU's widest vectors, and so has what Inductor's test programs seek."""
    # The linker looks beside Python first. A torch there, such as conda's, may keep them in another library.
    if sys.platform != "linux" or Path(sysconfig.get_config_var("LIBDIR") or "", "libtorch_cpu.so").exists():
        return False
    capability = torch.backends.cpu.get_cpu_capability()
    return capability == ("AVX512" if torch.cpu._is_avx512_supported() else "AVX2")


def _build(kernels: list[_Kernel]) -> dict[_Kernel, Any]:
    if kernels:
        progress.note(f"building {len(kernels):,} C++ kernels")
    workers = min(get_compile_threads(), len(kernels))
    kernels.sort(key=lambda kernel: len(kernel.rest))  # So that the batches come out alike in size.
    batches = [kernels[start::workers] for start in range(workers)]
    started: list[Future[None]] = []

    # Inductor's own `submit` builds at once if it has one thread, and waits forever for a lock that its caller holds.
    def submit(build: Callable[[], None]) -> Future[None]:
        started.append(pool.submit(build))
        return started[-1]

    precompile = config.cpp_cache_precompile_headers and _header_pays()
    with ThreadPoolExecutor(max(workers, 1)) as pool, config.patch(cpp_cache_precompile_headers=precompile):
        libraries = [CppPythonBindingsCodeCache.load_async(_source(batch), "cpu", submit, _FLAGS) for batch in batches]
    if started and not precompile:
        with contextlib.suppress(OSError):
            _BUILD_COUNT.parent.mkdir(parents=True, exist_ok=True)
            with _BUILD_COUNT.open("ab") as file:
                file.write(b".")
    return {
        kernel: library().kernel(index)
        for batch, library in zip(batches, libraries, strict=True)
        for index, kernel in enumerate(batch)
    }


def _header_pays() -> bool:
    builds = _BUILD_COUNT.stat().st_size if _BUILD_COUNT.exists() else 0
    return builds >= _BUILDS_BEFORE_PRECOMPILING or any(Path(_HEADER_DIR).glob("*.[gp]ch"))


def _source(batch: Sequence[_Kernel]) -> str:
    """The C++ of an extension module whose `kernel(index)` gives the function called `kernel_INDEX`."""
    definitions, bindings, table = [FAILURE_CLASS], [], []
    for index, kernel in enumerate(batch):
        arguments = (f"parse_arg<{kind.replace('const ', '')}>(args, {at})" for at, kind in enumerate(kernel.types))
        definitions.append(f"{kernel.head}_{index}{with_errors_carried(kernel.rest)}")
        bindings.append(_BINDING.format(index=index, count=len(kernel.types), arguments=", ".join(arguments)))
        table.append(f'{{"kernel_{index}", call_kernel_{index}, METH_VARARGS, ""}}')
    return "".join(definitions) + CppPythonBindingsCodeCache.suffix_template.format(
        entry_func="kernel",
        arg_len=1,
        extra_parse_arg=f"{''.join(bindings)}static PyMethodDef kernels[] = {{{', '.join(table)}}};",
        call_entry_func="return PyCFunction_New(&kernels[parse_arg<int64_t>(args, 0)], self);",
    )
