"""Plans the rollback of a graph that fails, so that the failure looks as it does in eager mode."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

import torch
from torch import fx

from tracer.ir.modes import ModeValues
from tracer.ir.tensor_meta import Size, TensorMeta
from tracer.ir.trace import RollbackPlan
from tracer.recording.undo import UndoLog
from tracer.variables import TensorVariable, VariableTracker

_CHEAP_BYTES = 1 << 18
_BYTES_PER_COPY = 1 << 10
"""The fixed cost of copying a tensor, as the number of bytes that take as long to copy."""
_COPIES_WORTH_A_GUARD = 3
_BYTES_WORTH_A_BREAK = 1 << 20
"""Up to this many bytes are saved rather than end the graph, which would cost fusion and more compilations."""
_SHARE_OF_TRAFFIC = 1 / 8
"""More may be saved, up to this share of the bytes that the graph's inputs and results have."""


class RollbackPlanner:
    """Tracks what a graph changes ahead of an operator that may fail, and makes its `RollbackPlan`.

    A graph that fails is run again as plain Python, which is right only if it has left no effects. So the inputs that
    it changes ahead of such an operator are saved before each run, and so is the random state. Custom operators keep
    their results in a journal, which the second run reads in place of calling them. Where that would cost too much, the
    graph ends ahead of the operator: see `semantics/tensors/failures.py`.
    """

    def __init__(self, undo: UndoLog, graph: fx.Graph, hint: Callable[[Size], int]) -> None:
        self._undo, self._graph, self._hint = undo, graph, hint
        self.written: dict[TensorVariable, None] = {}
        """The inputs that are changed in place."""
        self._bytes = 0
        self._allowance = float(_BYTES_WORTH_A_BREAK)
        self._random_devices: tuple[torch.device, ...] = ()
        self._custom_calls: list[fx.Node] = []
        self.has_unrecorded_call = False
        """Whether a custom operator has given too much for the journal."""
        self.has_exchanged = False
        """Whether the graph has talked to other processes, which nothing can take back."""
        self.has_changed_history = False
        """Whether a write has given an input another `grad_fn`, which can't be put back."""
        self._exposed = 0
        """How many of `written` are changed ahead of an operator that may fail."""
        self._exposed_calls = 0
        self._saved_random_devices: tuple[torch.device, ...] = ()
        self._can_rerun = True
        self.is_handled = False
        """Whether an `except` clause waits for an operator that may fail."""
        self.must_rerun = False
        """Whether the graph checks a condition of the program's, whose error only plain Python can raise."""
        self.statements_before_failure: int | None = None
        """How many statements the epilogue had at the first operator that may fail."""

    def note_write(self, tensor: TensorVariable, changes_history: bool) -> None:
        if changes_history:
            self._undo.assign(self, "has_changed_history", True)
        if tensor not in self.written:
            self._undo.store(self.written, tensor, None)
            self._undo.assign(self, "_bytes", self._bytes + self._bytes_of(tensor.meta) + _BYTES_PER_COPY)

    def note_random(self, device: torch.device) -> None:
        if device not in self._random_devices and device.type != "meta":
            self._undo.assign(self, "_random_devices", (*self._random_devices, device))

    def note_exchange(self) -> None:
        self._undo.assign(self, "has_exchanged", True)

    def note_custom_call(self, node: fx.Node, written: list[TensorMeta]) -> None:
        node.meta["fits_journal"] = self._bytes_of([node.meta["value"], *written]) <= _CHEAP_BYTES
        self._undo.append(self._custom_calls, node)
        self._undo.assign(self, "has_unrecorded_call", self.has_unrecorded_call or not node.meta["fits_journal"])

    @property
    def is_cheap_to_save(self) -> bool:
        return self._bytes <= _CHEAP_BYTES and self.can_save

    @property
    def is_worth_a_guard(self) -> bool:
        """Whether saving costs more than a guard on indices would, as it does for one batch norm's buffers."""
        return len(self.written) >= _COPIES_WORTH_A_GUARD or not self.is_cheap_to_save

    @property
    def can_save_inputs(self) -> bool:
        if self._bytes > self._allowance:
            traffic = sum(self._bytes_of(node.meta["value"]) for node in self._graph.nodes if not _is_alias(node))
            self._allowance = max(_BYTES_WORTH_A_BREAK, traffic * _SHARE_OF_TRAFFIC)
        return self._bytes <= self._allowance and not self.has_changed_history

    @property
    def can_save(self) -> bool:
        return self.can_save_inputs and not self.has_exchanged and not self.has_unrecorded_call

    def note_possible_failure(self, statements: int) -> None:
        if self.statements_before_failure is None:
            self._undo.assign(self, "statements_before_failure", statements)
        self._undo.assign(self, "_saved_random_devices", self._random_devices)
        self._undo.assign(self, "_can_rerun", not self.has_exchanged and not self.has_changed_history)
        self._undo.assign(self, "_exposed", len(self.written) if self._can_rerun else 0)
        self._undo.assign(self, "_exposed_calls", len(self._custom_calls))

    def plan(self, inputs: Sequence[VariableTracker], modes: ModeValues) -> RollbackPlan:
        """The plan for a finished trace. `modes` has the initial values of the flags that the graph changes."""
        self._mark_journaled_calls()
        exposed = set(itertools.islice(self.written, self._exposed))
        can_rerun = not self.written if self.statements_before_failure is None else self._can_rerun
        return RollbackPlan(
            modes=modes,
            saved=tuple(position for position, each in enumerate(inputs) if each in exposed),
            random_devices=self._saved_random_devices if can_rerun else (),
            can_rerun=can_rerun,
            writes=bool(self.written),
            early_statements=0 if can_rerun else self.statements_before_failure or 0,
            checks_conditions=self.must_rerun,
        )

    def _mark_journaled_calls(self) -> None:
        """Marks the custom calls that come before an operator that may fail."""
        for node in self._custom_calls[: self._exposed_calls]:
            node.meta["is_journaled"] = True

    def _bytes_of(self, value: object) -> int:
        if isinstance(value, TensorMeta):
            return math.prod(map(self._hint, value.shape)) * value.dtype.itemsize
        return sum(map(self._bytes_of, value)) if isinstance(value, (tuple, list)) else 0


def _is_alias(node: fx.Node) -> bool:
    return bool(node.meta.get("is_alias"))
