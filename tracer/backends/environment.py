"""The part of a cache key that covers all that compiled code depends on besides its graph and torch's modes."""

from __future__ import annotations

import functools
import hashlib
import os
import sysconfig
from pathlib import Path
from typing import Any

import torch

from tracer import _kernels, _native
from tracer.backends.inductor.options import cache_key_tag, changed_settings, kernel_settings, triton_version
from tracer.settings import Settings
from tracer.torch_compat.processor import processor
from tracer.torch_compat.versions import torch_build

_VARIABLES = ("TORCHINDUCTOR_", "INDUCTOR_", "TRITON_", "ATEN_CPU_CAPABILITY", "CXX")
_WITHOUT_EFFECT_ON_CODE = ("_CACHE_DIR", "_COMPILE_THREADS", "_WORKER_START", "_LIBDEVICE_PATH", "_PTXAS_PATH")


def environment_key(settings: Settings) -> str:
    """A key that two processes share only if one can run the other's compiled code. It doesn't import Inductor."""
    variables = {
        name: value
        for name, value in os.environ.items()
        if name.startswith(_VARIABLES) and not name.endswith(_WITHOUT_EFFECT_ON_CODE)
    }
    parts = {
        "torch": torch_build(),
        "tracer": own_digest(),
        "triton": triton_version(),
        "tag": cache_key_tag(),
        "python": sysconfig.get_config_var("EXT_SUFFIX"),
        "processor": processor(),
        "backend": settings.backend if isinstance(settings.backend, str) else None,
        "mode": settings.mode or "default",
        "options": dict(settings.options),
        "verify": settings.verify,
        "settings": changed_settings(),
        "kernels": kernel_settings(),
        "variables": variables,
    }
    return "\n".join(f"{name}: {_spell(part)}" for name, part in parts.items())


@functools.cache
def own_digest() -> str:
    """A hash of the tracer's own files. Unlike a version number, it changes without anyone having to remember."""
    digest = hashlib.sha256(Path(_native.__file__).read_bytes() + Path(_kernels.__file__).read_bytes())
    for folder, inner, names in os.walk(Path(_native.__file__).parent, followlinks=True):
        inner[:] = sorted(name for name in inner if name != "__pycache__")
        for name in sorted(name for name in names if name.endswith((".py", ".pyc"))):
            digest.update(name.encode() + Path(folder, name).read_bytes())
    return digest.hexdigest()


def key_is_complete(settings: Settings) -> bool:
    """Whether the key covers all settings. It can't cover one that is an object, such as a pass of the user's."""
    return _is_plain([settings.options, changed_settings()])


def gpus() -> tuple[str, ...]:
    """Describes the GPUs. That starts CUDA, which a key must not do, so artifacts with GPU code check this on load."""
    properties = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return tuple(f"{gpu.name} sm_{gpu.major}{gpu.minor} x{gpu.multi_processor_count}" for gpu in properties)


def _spell(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(sorted(f'{key!r}: {_spell(item)}' for key, item in value.items()))}}}"
    if isinstance(value, (set, frozenset)):
        return f"{{{', '.join(sorted(map(_spell, value)))}}}"
    return repr(value)


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, (list, tuple, set, frozenset)):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, (int, float, str, torch.dtype))
