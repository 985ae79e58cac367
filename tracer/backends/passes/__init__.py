"""Rewrites of a graph ahead of Inductor. Each leaves the results as they are, up to rounding."""

from __future__ import annotations

import enum
from collections.abc import Callable

from torch.fx import Graph

from tracer.backends.passes.alpha import multiply_by_alpha
from tracer.backends.passes.floats import floats_to_tensors
from tracer.backends.passes.folding import (
    drop_unread_addends,
    keep_floor_division,
    keep_products_with_zero,
    keep_running_sums,
)
from tracer.backends.passes.foreach import unroll_foreach_on_cpu
from tracer.backends.passes.indices import refuse_negative_indices
from tracer.backends.passes.launches import join_numbers_in_one_launch
from tracer.backends.passes.lost_copies import (
    fence_results,
    keep_results_apart,
    read_before_writing,
    scatter_from_copies,
    scatter_into_copies,
)
from tracer.backends.passes.pieces import separate_written_pieces
from tracer.backends.passes.writes import (
    fill_diagonals_through_views,
    keep_written_layouts,
    reshape_out_of_place,
    save_no_overwritten_input,
)

Pass = Callable[[Graph], None]


class Stage(enum.Enum):
    """When a pass runs. Those after TRACED see functional ATen graphs, and the value is Inductor's name for them."""

    TRACED = ""
    BEFORE_FOLDING = "joint_custom_pre_pass"
    AFTER_FOLDING = "joint_custom_post_pass"
    BEFORE_LOWERING = "post_grad_custom_post_pass"


PASSES: dict[Pass, Stage] = {
    # For speed, and to say what Inductor can take:
    unroll_foreach_on_cpu: Stage.TRACED,
    separate_written_pieces: Stage.TRACED,
    floats_to_tensors: Stage.TRACED,
    join_numbers_in_one_launch: Stage.BEFORE_LOWERING,
    # Against wrong results:
    keep_products_with_zero: Stage.TRACED,
    drop_unread_addends: Stage.TRACED,
    refuse_negative_indices: Stage.TRACED,
    keep_written_layouts: Stage.TRACED,
    fill_diagonals_through_views: Stage.TRACED,
    reshape_out_of_place: Stage.TRACED,
    multiply_by_alpha: Stage.BEFORE_FOLDING,
    fence_results: Stage.BEFORE_FOLDING,
    keep_results_apart: Stage.AFTER_FOLDING,
    keep_running_sums: Stage.AFTER_FOLDING,
    save_no_overwritten_input: Stage.AFTER_FOLDING,
    keep_floor_division: Stage.BEFORE_LOWERING,
    read_before_writing: Stage.BEFORE_LOWERING,
    scatter_from_copies: Stage.BEFORE_LOWERING,
    scatter_into_copies: Stage.BEFORE_LOWERING,
}
"""In the order in which they run."""


def passes_at(stage: Stage) -> list[Pass]:
    return [rewrite for rewrite, its_stage in PASSES.items() if its_stage is stage]
