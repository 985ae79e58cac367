"""Rewrites of a graph ahead of Inductor. Each leaves the results as they are, up to rounding."""

from __future__ import annotations

import enum
from collections.abc import Callable

from torch.fx import Graph

from tracer.backends.passes.alpha import multiply_by_alpha
from tracer.backends.passes.floats import floats_to_tensors
from tracer.backends.passes.foreach import unroll_foreach_on_cpu
from tracer.backends.passes.pieces import separate_written_pieces

Pass = Callable[[Graph], None]


class Level(enum.Enum):
    TORCH = "the graph as it was traced"
    ATEN = "the functional ATen graph, forward and backward, that AOTAutograd makes of it"


PASSES: dict[Pass, Level] = {
    unroll_foreach_on_cpu: Level.TORCH,
    separate_written_pieces: Level.TORCH,
    floats_to_tensors: Level.TORCH,
    multiply_by_alpha: Level.ATEN,
}
"""In the order in which they run."""


def passes_at(level: Level) -> list[Pass]:
    return [rewrite for rewrite, its_level in PASSES.items() if its_level is level]
