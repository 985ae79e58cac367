"""Rewrites of a graph for speed, and to say what Inductor can take. Each leaves the results as they are."""

from __future__ import annotations

from tracer.backends.passes.floats import floats_to_tensors
from tracer.backends.passes.foreach import unroll_foreach_on_cpu
from tracer.backends.passes.launches import join_numbers_in_one_launch
from tracer.backends.passes.pieces import separate_written_pieces

ON_TRACED_GRAPH = (unroll_foreach_on_cpu, separate_written_pieces, floats_to_tensors)
"""In the order in which they run, which is ahead of the workarounds."""

BEFORE_LOWERING = (join_numbers_in_one_launch,)
"""These see a functional graph of ATen operators."""
