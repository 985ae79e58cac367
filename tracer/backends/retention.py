"""Lets generated code be freed once nothing calls it. Torch would keep all of it until the process ends."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from tracer.backends.patching import patched
from tracer.ir.graph import forget_source_with


def fx_sources_not_retained() -> contextlib.AbstractContextManager[None]:
    def generate(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return forget_source_with(original(*args, **kwargs))

    return patched("torch.fx.graph_module:_method_from_src", generate)


@contextlib.contextmanager
def inductor_modules_not_retained() -> Iterator[None]:
    """Drops each graph's module, which holds its constants, from Inductor's cache. Shared kernel modules stay."""

    def load(
        original: Any, cache: Any, key: str, path: str, linemap: Any = None, attrs: Any = None, **rest: Any
    ) -> Any:
        module = original(cache, key, path, linemap, attrs, **rest)
        if attrs is not None:
            loaded.append((cache, module))
        return module

    loaded: list[tuple[Any, ModuleType]] = []
    try:
        with patched("torch._inductor.codecache:PyCodeCache.load_by_key_path", load):
            yield
    finally:
        for cache, module in loaded:
            cache.linemaps.pop(module.__file__, None)
            if module in cache.modules:
                cache.modules.remove(module)
            if sys.modules.get(module.__name__) is module:
                del sys.modules[module.__name__]
