"""Draws from a copy of a `torch.Generator` or of one of NumPy's streams, so that guards can foresee the numbers."""

from __future__ import annotations

import copy
import threading
from typing import Any

import torch

from tracer.support.objects import call_by_names

_spares = threading.local()
"""A NumPy stream of each kind, since making one takes much longer than setting its state."""


def state_of_stream(stream: Any) -> Any:
    if type(stream) is torch.Generator:
        return stream.get_state()
    return stream.get_state(legacy=False) if hasattr(stream, "get_state") else stream.bit_generator.state


def set_state_of_stream(stream: Any, state: Any) -> None:
    if hasattr(stream, "set_state"):
        stream.set_state(state)
    else:
        stream.bit_generator.state = state


def is_own_generator(generator: Any) -> bool:
    """Whether this isn't a device's default generator, which the graph draws from."""
    defaults: Any = torch.default_generator, *torch.cuda.default_generators
    return generator.device.type in ("cpu", "cuda") and all(generator._cdata != each._cdata for each in defaults)


def bits_of(stream: Any) -> Any:
    """The bit generator of one of NumPy's streams. Several streams may share one."""
    return getattr(stream, "bit_generator", None) or stream._bit_generator


def draw_from_copy(stream: Any, state: Any, function: Any, names: tuple[str, ...], *values: Any) -> tuple[Any, Any]:
    """Draws by one of torch's functions, or by the name of a NumPy method. Returns the result and the next state."""
    if type(stream) is torch.Generator:
        spare = torch.Generator(stream.device)
        spare.set_state(state)
        return call_by_names(function, (*names, "generator"), *values, spare), spare.get_state()
    kind = type(stream), type(bits_of(stream))
    spares = vars(_spares).setdefault("streams", {})
    spare = spares.get(kind) or spares.setdefault(kind, copy.deepcopy(stream))
    set_state_of_stream(spare, state)
    return call_by_names(getattr(spare, function), names, *values), state_of_stream(spare)
