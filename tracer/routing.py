"""Sends calls of `torch.compile` to the tracer, for frameworks that make those calls themselves."""

from __future__ import annotations

import functools
import inspect
import sys
import warnings
from collections.abc import Callable
from typing import Any

import torch

from tracer.api import trace
from tracer.backends.choice import BACKENDS, resolve_backend
from tracer.errors import TracerWarning
from tracer.torch_compat.controls import default_backend

_COMPILE_FOR_USERS = ("torch.compiler", "torch.nn.modules.module")
"""Torch's other calls, as in an eager `torch.cond`, are steps of its own operators and need Dynamo."""
_SHARED = ("fullgraph", "dynamic", "mode", "name", "disable", "recompile_limit")
_OPTIONS_NOT_HONOURED = ("guard_filter_fn", "use_aoti")


class Router:
    """Stands in for `torch.compile`."""

    def __init__(self, original: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self.original: Any = original
        self.is_on, self.was_used = True, False

    def __call__(self, *args: Any, **settings: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if not self.is_on or (caller.startswith("torch.") and caller not in _COMPILE_FOR_USERS):
            return self.original(*args, **settings)
        given = inspect.signature(self.original).bind(*args, **settings).arguments
        model, options = given.pop("model", None), dict(given.pop("options", None) or {})
        ignored = [name for name in _OPTIONS_NOT_HONOURED if options.pop(name, None)]
        # Each traced function counts its own recompilations anyway.
        ignored += [name for name in given.keys() - {*_SHARED, "backend", "isolate_recompiles"} if given[name]]
        backend = resolve_backend(given.get("backend") or default_backend())
        if isinstance(backend, str) and backend not in BACKENDS:
            ignored, backend = [*ignored, f"backend={backend!r}"], "inductor"
        for name in ignored:
            warnings.warn(f"The tracer ignores `{name}` in this call of torch.compile.", TracerWarning, stacklevel=2)
        shared = {name: given[name] for name in _SHARED if given.get(name) is not None}
        shared |= {name: bool(shared[name]) for name in ("fullgraph", "dynamic", "disable") if name in shared}
        self.was_used |= not shared.get("disable")
        decorate = trace(backend=backend, options=options, **shared)
        return decorate if model is None else decorate(model)


_routers: list[Router] = []


def install() -> None:
    """Routes `torch.compile` and `Module.compile` to the tracer, until `uninstall()`."""
    if not _routers:
        _routers.append(Router(torch.compile))
        vars(torch)["compile"] = _routers[0]


def uninstall() -> None:
    """Gives `torch.compile` back to torch. What has been traced stays so."""
    if _routers:
        router = _routers.pop()
        router.is_on = False  # A module may have imported it by name, or patched over it.
        if vars(torch)["compile"] is router:
            torch.compile = router.original


def has_routed() -> bool:
    return any(router.was_used for router in _routers)
