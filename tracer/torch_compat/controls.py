"""Reads the switches by which programs steer `torch.compile`, so that they steer the tracer too.

Most live in Dynamo's modules. A program that has used one has imported Dynamo, so nothing here needs to.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.autograd import profiler

_DISABLING_VARIABLES = ("TRACER_DISABLE", "TORCH_COMPILE_DISABLE", "TORCHDYNAMO_DISABLE")


class Stance(NamedTuple):
    """The arguments of `torch.compiler.set_stance` that matter here."""

    stance: str = "default"
    backend: Any = None


_USUAL_STANCE = Stance()


def _state(module: str, name: str, default: Any = None) -> Any:
    return getattr(sys.modules.get(f"torch._dynamo.{module}"), name, default)


def disabled_by() -> str | None:
    """The name of a switch that turns compiling off, if one is set."""
    for name in _DISABLING_VARIABLES:
        if os.environ.get(name, "").strip().lower() in ("1", "true", "yes", "on"):
            return name
    return "torch._dynamo.config.disable" if _state("config", "disable") else None


def current_stance() -> Stance:
    stance: Stance = _state("eval_frame", "_stance", _USUAL_STANCE)
    return stance


def calls_need_care() -> bool:
    """Whether calls run eagerly or under a profiler. Every traced call asks, so this is written for speed."""
    frames = sys.modules.get("torch._dynamo.eval_frame")
    if frames is not None and getattr(frames, "_stance", _USUAL_STANCE).stance == "force_eager":
        return True
    return profiler._is_profiler_enabled


def is_profiling() -> bool:
    return bool(profiler._is_profiler_enabled)


def breaks_are_errors() -> bool:
    """The flag that `torch._dynamo.error_on_graph_break` sets."""
    return bool(_state("utils", "_error_on_graph_break"))


def make_breaks_errors(are_errors: bool) -> None:
    _state("utils", "_set_error_on_graph_break")(are_errors)


def mark_step() -> None:
    """Does what `cudagraph_mark_step_begin` does, if Inductor's CUDA graphs are in use."""
    if (trees := sys.modules.get("torch._inductor.cudagraph_trees")) is not None:
        trees.mark_step_begin()


def registered_backend(name: str) -> Callable[..., Any] | None:
    """The backend of this name that the program has registered with torch, or that a package offers to it."""
    if (found := _state("backends.registry", "_COMPILER_FNS", {}).get(name)) is not None:
        return found
    offers = importlib.import_module("importlib.metadata").entry_points(group="torch_dynamo_backends", name=name)
    return next((offer.load() for offer in offers), None)


def default_backend() -> Any:
    """What `torch.compile` uses when it is given none."""
    return _state("backends.registry", "get_default_backend", lambda: "inductor")()


def marked_bounds(tensor: torch.Tensor, dim: int) -> tuple[int | None, int | None]:
    """The `min` and `max` that `mark_dynamic` or `mark_unbacked` was given for this dimension."""
    ranges = ((each.min, each.max) for each in vars(tensor).get("_dynamo_dynamic_range", ()) if each.dim == dim)
    return next(ranges, None) or vars(tensor).get("_dynamo_unbacked_bounds", {}).get(dim, (None, None))


def unbacked_dimensions(tensor: torch.Tensor) -> set[int]:
    state = vars(tensor)
    marked = (*state.get("_dynamo_unbacked_indices", ()), *state.get("_dynamo_strict_unbacked_indices", ()))
    return {dim % tensor.dim() for dim in marked}


def take_sizes_as_general(env: Any) -> None:
    """Notes that 0 and 1 are no special cases for the sizes of this ShapeEnv, as `mark_unbacked` asks."""
    env.takes_sizes_as_general = True


def size_rules_of(env: Any) -> contextlib.AbstractContextManager[Any]:
    """The context for work on this ShapeEnv's sizes. In it, torch takes its general path rather than guard a 0 or 1."""
    if not getattr(env, "takes_sizes_as_general", False):
        return contextlib.nullcontext()
    return importlib.import_module("torch.fx.experimental._config").patch(backed_size_oblivious=True)
