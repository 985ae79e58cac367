"""Builds a graph's C++ kernels in as few runs of the compiler as there are workers.

Inductor runs the compiler once for each kernel, and most of each run goes into reading the same header.
"""

from __future__ import annotations

import contextlib
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from unittest import mock

from torch._inductor.async_compile import AsyncCompile, get_compile_threads
from torch._inductor.codecache import CppPythonBindingsCodeCache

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


@dataclass(frozen=True)
class _Kernel:
    types: tuple[str, ...]
    head: str
    rest: str


@contextlib.contextmanager
def building_in_batches() -> Iterator[None]:
    """Applies to the generated modules that this thread loads. They ask for each kernel, and then wait for all."""
    thread, build_one, wait = threading.get_ident(), AsyncCompile.cpp_pybinding, AsyncCompile.wait

    def put_off(self: AsyncCompile, argtypes: list[str], source_code: str) -> Any:
        if threading.get_ident() == thread and (parts := _PLAIN_KERNEL.fullmatch(source_code)):
            return _Kernel(tuple(argtypes), *parts.groups())
        return build_one(self, argtypes, source_code)

    def build_and_wait(self: AsyncCompile, scope: dict[str, Any]) -> None:
        kernels = {name: value for name, value in scope.items() if isinstance(value, _Kernel)}
        built = _build(list(dict.fromkeys(kernels.values())), self.submit)
        scope.update({name: built[kernel] for name, kernel in kernels.items()})
        wait(self, scope)

    with mock.patch.multiple(AsyncCompile, cpp_pybinding=put_off, wait=build_and_wait):
        yield


def _build(kernels: list[_Kernel], submit: Callable[..., Any]) -> dict[_Kernel, Any]:
    workers = min(get_compile_threads(), len(kernels))
    kernels.sort(key=lambda kernel: len(kernel.rest))  # So that the batches come out alike in size.
    batches = [kernels[start::workers] for start in range(workers)]
    # With one thread, `submit` would build at once, and wait forever for a lock that its caller holds.
    submit_fn = submit if workers > 1 else None
    libraries = [CppPythonBindingsCodeCache.load_async(_source(batch), "cpu", submit_fn) for batch in batches]
    return {
        kernel: library().kernel(index)
        for batch, library in zip(batches, libraries, strict=True)
        for index, kernel in enumerate(batch)
    }


def _source(batch: Sequence[_Kernel]) -> str:
    """An extension module whose `kernel(index)` gives the function called `kernel_INDEX`."""
    definitions, bindings, table = [], [], []
    for index, kernel in enumerate(batch):
        arguments = (f"parse_arg<{kind.replace('const ', '')}>(args, {at})" for at, kind in enumerate(kernel.types))
        definitions.append(f"{kernel.head}_{index}{kernel.rest}")
        bindings.append(_BINDING.format(index=index, count=len(kernel.types), arguments=", ".join(arguments)))
        table.append(f'{{"kernel_{index}", call_kernel_{index}, METH_VARARGS, ""}}')
    return "".join(definitions) + CppPythonBindingsCodeCache.suffix_template.format(
        entry_func="kernel",
        arg_len=1,
        extra_parse_arg=f"{''.join(bindings)}static PyMethodDef kernels[] = {{{', '.join(table)}}};",
        call_entry_func="return PyCFunction_New(&kernels[parse_arg<int64_t>(args, 0)], self);",
    )
