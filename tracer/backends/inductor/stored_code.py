"""The stored forms of Inductor's code. All but the Bundle load without importing Inductor."""

from __future__ import annotations

import ctypes
import functools
import importlib.machinery
import importlib.util
import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tracer.backends.aot.node import BoxedCall, NodeSignature, differentiable
from tracer.backends.isolation import COMPILER_LOCK, compiling
from tracer.support.huge_pages import use_huge_pages
from tracer.support.products import product, thin_product

OWN_KERNELS: dict[str, Callable[..., Any]] = {
    "tracer_product": product,
    "tracer_thin_product": thin_product,
    "tracer_use_huge_pages": use_huge_pages,
}
"""What generated code may call besides torch's functions, by its name among Inductor's `extern_kernels`."""

_POINTER_READER = "_TORCHINDUCTOR_PYOBJECT_TENSOR_DATA_PTR"
"""The environment variable where a loading kernel finds the function that turns an argument into a pointer."""


@dataclass(frozen=True)
class Library:
    """A shared library of kernels. Storing one copies it into the disk cache, and only that copy may be loaded."""

    path: Path


@dataclass(frozen=True)
class StandaloneCode:
    """Python source that defines `call(args)`, and the values of the global names that it leaves undefined."""

    source: str
    kernels: dict[str, tuple[Library, str]]
    """For each kernel, its library and its name in that. The source passes kernels addresses, as ints."""
    constants: dict[str, Any]

    def load(self) -> BoxedCall:
        kernels = {name: _load_kernel(*kernel) for name, kernel in self.kernels.items()}
        namespace: dict[str, Any] = {**self.constants, **kernels, **OWN_KERNELS}
        exec(compile(self.source, "<stored Inductor code>", "exec"), namespace)
        return namespace["call"]


def _load_kernel(library: Library, name: str) -> Any:
    """Loads a kernel. A library has either one, or a batch and a function that gives each by its number."""
    entry = _load_library(library).kernel
    return entry if name == "kernel" else entry(int(name.removeprefix("kernel_")))


@functools.cache  # A library can't be unloaded anyway.
def _load_library(library: Library) -> Any:
    loader = importlib.machinery.ExtensionFileLoader("tracer_stored.kernel", os.path.abspath(library.path))
    with COMPILER_LOCK:
        before = os.environ.get(_POINTER_READER)
        os.environ[_POINTER_READER] = str(ctypes.cast(ctypes.pythonapi.PyLong_AsVoidPtr, ctypes.c_void_p).value)
        try:
            return importlib.util.module_from_spec(
                importlib.machinery.ModuleSpec(loader.name, loader, origin=loader.path)
            )
        finally:
            if before is None:
                del os.environ[_POINTER_READER]
            else:
                os.environ[_POINTER_READER] = before


@dataclass(frozen=True)
class StandalonePair:
    """The code of a forward and of its backward."""

    forward: StandaloneCode
    backward: StandaloneCode
    signature: NodeSignature

    def load(self) -> BoxedCall:
        return differentiable(self.forward.load(), self.backward.load(), self.signature)


@dataclass(frozen=True)
class Bundle:
    """A pickled entry of AOTAutograd's cache. Loading it imports Inductor, which builds any kernel that it lacks."""

    entry: bytes

    def load(self) -> Callable[..., Any]:
        results = importlib.import_module("torch._functorch._aot_autograd.aot_autograd_result")
        batches = importlib.import_module("tracer.backends.inductor.kernel_batches")
        importlib.import_module("tracer.backends.inductor.products")  # It adds OWN_KERNELS to Inductor's.
        with compiling(), batches.building_in_batches():
            return results.deserialize_bundled_cache_entry(pickle.loads(self.entry))


StoredCode = StandaloneCode | StandalonePair | Bundle
