"""Validates and reads Inductor's modes and options. For the defaults, nothing here imports Inductor."""

from __future__ import annotations

import difflib
import functools
import importlib
import importlib.util
import sys
import typing
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch.compiler import config as compiler_config
from torch.utils._config_module import _UNSET_SENTINEL

from tracer.settings import Settings

_CONFIGS = ("torch._inductor.config", "torch._functorch.config")
_WITHOUT_EFFECT_ON_CODE = ("trace.", "compile_threads", "worker_", "aot_inductor.metadata")


def mode_options(mode: str | None) -> dict[str, Any]:
    if mode is None or mode == "default":
        return {}
    modes = importlib.import_module("torch._inductor").list_mode_options()
    choices = f"choose one of {', '.join(map(repr, modes))}"
    if not isinstance(mode, str):
        raise TypeError(f"mode can't be {mode!r}: {choices}")
    if mode not in modes:
        raise ValueError(f"unknown mode {mode!r}: {choices}")
    return dict(modes[mode])


def inductor_options(mode: str | None, options: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """The options of `mode`, and over them `options`, checked against Inductor's own list."""
    chosen = mode_options(mode)
    for given, value in options:
        config = importlib.import_module("torch._inductor.config")
        name = str(given).replace("-", "_")
        if name not in config._config:
            nearest = ", ".join(map(repr, difflib.get_close_matches(name, config._config, n=5, cutoff=0)))
            raise ValueError(
                f"unknown option {given!r}: the nearest are {nearest}, and torch._inductor.list_options() has them all"
            )
        kind = config.get_type(name)
        if typing.get_origin(kind) is None and kind in (bool, int, float, str):
            if not isinstance(value, (int, float) if kind is float else kind):
                raise TypeError(f"option {given!r} takes a value of type {kind.__name__}, not {value!r}")
        chosen[name] = value
    return chosen


def uses_cuda_graphs(settings: Settings, devices: Iterable[torch.device]) -> bool:
    if settings.backend != "inductor" or not any(device.type == "cuda" for device in devices):
        return False
    default = importlib.import_module("torch._inductor.config").triton.cudagraphs
    return bool(inductor_options(settings.mode, settings.options).get("triton.cudagraphs", default))


def changed_settings() -> dict[str, Any]:
    """What the program has assigned in the configuration of Inductor and AOTAutograd."""
    changed = {}
    for module in _CONFIGS:
        for name, entry in getattr(sys.modules.get(module), "_config", {}).items():
            value = entry.user_override
            value = value.get() if type(value).__name__ == "ContextVar" else value
            if value is not _UNSET_SENTINEL and value != entry.default and not name.startswith(_WITHOUT_EFFECT_ON_CODE):
                changed[f"{module}.{name}"] = value
    return changed


def caches_are_disabled() -> bool:
    """Whether torch's `force_disable_caches` is on. Inductor's configuration and two environment variables set it."""
    return bool(compiler_config.force_disable_caches)


def cache_key_tag() -> str:
    return compiler_config.cache_key_tag


@functools.cache
def triton_version() -> str | None:
    """Triton's version, as the name of pip's folder for it: it has several distributions, and is slow to import."""
    spec = importlib.util.find_spec("triton")
    if spec is None or spec.origin is None:
        return None
    return " ".join(sorted(each.name for each in Path(spec.origin).parent.parent.glob("*triton*-info")))


def kernel_settings() -> tuple[object, ...]:
    """Switches of torch that decide, at compile time, which kernel an operator becomes."""
    backends: Any = torch.backends
    return (
        backends.mkldnn.enabled,
        backends.cudnn.enabled,
        backends.cuda.matmul.fp32_precision,
        backends.mkldnn.matmul.fp32_precision,
        backends.cuda.flash_sdp_enabled(),
        backends.cuda.mem_efficient_sdp_enabled(),
        backends.cuda.cudnn_sdp_enabled(),
        backends.cuda.math_sdp_enabled(),
    )
