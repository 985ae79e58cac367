"""Restores how results that share memory stand to one another.

Compiled code gives results without a history as separate tensors over the same memory. If something that needs a
gradient were written into one of them later, the others would hold its values and pass no gradient back. It may
also give one object for `x` and `x.detach()`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tracer.recording.epilogue import Epilogue
from tracer.support.results import make_inference_tensors, relate, separate
from tracer.variables import TensorVariable


def separating_lines(epilogue: Epilogue) -> list[str]:
    """Like those of `relating_lines`, these are for the epilogue's opening, and change `out` in place."""
    first: dict[Any, int] = {}
    lines = []
    for tensor, position in _results(epilogue):
        earlier = first.setdefault((tensor.storage, tensor.meta), position)
        if earlier != position:
            lines.append(epilogue.call(separate, "out", repr(position), repr(earlier)))
    return lines


def inference_lines(epilogue: Epilogue) -> list[str]:
    """Compiled code makes ordinary tensors, also where the traced code has turned inference mode on."""
    positions = {position: None for tensor, position in _results(epilogue) if tensor.meta.is_inference}
    return [epilogue.call(make_inference_tensors, "out", repr(list(positions)))] if positions else []


def relating_lines(epilogue: Epilogue) -> list[str]:
    families: dict[TensorVariable, dict[int, None]] = {}
    for tensor, position in _results(epilogue):
        root = tensor.base or tensor
        if not root.meta.requires_grad and not root.meta.is_inference and tensor.meta.dtype == root.meta.dtype:
            families.setdefault(root, {})[position] = None
    lines = []
    for root, positions in families.items():
        if len(positions) > 1:
            base = epilogue.outputs.get(root.node)  # type: ignore[arg-type]
            lines.append(epilogue.call(relate, "out", repr(base), repr([each for each in positions if each != base])))
    return lines


def _results(epilogue: Epilogue) -> Iterator[tuple[TensorVariable, int]]:
    """Those that have no history and no input's memory, with their positions."""
    for tensor in epilogue.names:
        if isinstance(tensor, TensorVariable) and tensor.node is not None and tensor.node in epilogue.outputs:
            if tensor.storage.owner is None and not tensor.meta.requires_grad:
                yield tensor, epilogue.outputs[tensor.node]
