"""The passes, in the order in which they run."""

from __future__ import annotations

from tracer.backends.passes.floats import floats_to_tensors
from tracer.backends.passes.foreach import unroll_foreach_on_cpu
from tracer.backends.passes.inlining import store_slow_factors, store_values_on_many_paths
from tracer.backends.passes.launches import join_numbers_in_one_launch
from tracer.backends.passes.pieces import separate_written_pieces

ON_TRACED_GRAPH = (unroll_foreach_on_cpu, separate_written_pieces, floats_to_tensors)
"""The passes on the torch-level graph, in the order in which they run. The workarounds come after them."""

BEFORE_LOWERING = (join_numbers_in_one_launch, store_values_on_many_paths, store_slow_factors)
"""The passes on the functional graph of ATen operators, just before Inductor lowers it."""
