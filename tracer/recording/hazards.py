"""Tracks what a graph changes before an operator that may fail, so that a failure can be made to look eager's."""

from __future__ import annotations

import torch

from tracer.recording.undo import UndoLog
from tracer.variables import TensorVariable

_MOST_BYTES_TO_SAVE = 1 << 18
_BYTES_PER_COPY = 1 << 10
"""Copying any tensor takes about as long as copying this much more."""


class Hazards:
    """A graph that fails is run again as plain Python, which is right only if it has left no trace.

    So the inputs that it changes ahead of an operator that may fail are saved before each run, and so is the random
    state. Where that would cost too much, the graph can't be run again, and its error is raised as it is.
    """

    def __init__(self, undo: UndoLog) -> None:
        self._undo = undo
        self.written: dict[TensorVariable, None] = {}
        """The inputs that are changed in place."""
        self._bytes = 0
        self._random_devices: tuple[torch.device, ...] = ()
        self.exposed = 0
        """How many of `written` are changed ahead of an operator that may fail."""
        self.saved_random_devices: tuple[torch.device, ...] = ()
        self.can_rerun = True
        self.is_handled = False
        """Whether an `except` clause waits for an operator that may fail."""
        self.must_rerun = False
        """Whether the graph checks a condition of the program's, whose error only plain Python can raise."""
        self._has_exchanged = False
        self.lines_before_failure: int | None = None
        """How many lines the epilogue had at the first operator that may fail."""

    def note_write(self, tensor: TensorVariable) -> None:
        if tensor not in self.written:
            self._undo.store(self.written, tensor, None)
            with torch._C.DisableTorchFunction():
                self._undo.assign(self, "_bytes", self._bytes + tensor.value.nbytes + _BYTES_PER_COPY)

    def note_random(self, device: torch.device) -> None:
        if device not in self._random_devices and device.type != "meta":
            self._undo.assign(self, "_random_devices", (*self._random_devices, device))

    def note_exchange(self) -> None:
        """The graph talks to other processes, which nothing can take back."""
        self._undo.assign(self, "_has_exchanged", True)

    @property
    def can_save(self) -> bool:
        return self._bytes <= _MOST_BYTES_TO_SAVE and not self._has_exchanged

    def note_possible_failure(self, lines: int) -> None:
        if self.lines_before_failure is None:
            self._undo.assign(self, "lines_before_failure", lines)
        self._undo.assign(self, "saved_random_devices", self._random_devices)
        self._undo.assign(self, "can_rerun", self.can_save)
        self._undo.assign(self, "exposed", len(self.written) if self.can_save else 0)
