"""One segment's recording: its parts, put together."""

from __future__ import annotations

from tracer.recording.epilogue import Epilogue
from tracer.recording.gradients import Gradients
from tracer.recording.graph import GraphBuilder
from tracer.recording.guard_log import GuardLog
from tracer.recording.modes import ModeTracker
from tracer.recording.reconstruction import Builder
from tracer.recording.rollback import RollbackPlanner
from tracer.recording.shape_inference import ShapeInference
from tracer.recording.sizes import Sizes
from tracer.recording.tensor_inputs import TensorInputs
from tracer.recording.undo import UndoLog
from tracer.recording.value_profile import ValueProfile
from tracer.recording.variable_builder import VariableBuilder
from tracer.variables import LazyVariable, Site


class Recording:
    def __init__(self, profile: ValueProfile, dynamic: bool | None) -> None:
        self.undo = UndoLog()
        self.guards = GuardLog(self.site)
        self.sizes = Sizes(self.guards)
        self.modes = ModeTracker(self.guards, self.undo)
        self.variable_builder = VariableBuilder(
            self.guards, TensorInputs(self.guards, self.sizes, profile, dynamic), profile, dynamic
        )
        self.inference = ShapeInference(self.sizes, self.modes)
        self.graph = GraphBuilder(self.undo, self.sizes, self.modes, self.site)
        self.gradients = Gradients(self.graph, self.inference, self.modes, self.undo)
        self.rollback = RollbackPlanner(self.undo, self.graph.graph, self.sizes.hint)
        self.epilogue = Epilogue(self.undo)
        self.builder = Builder(self.epilogue, self.undo)
        self.arguments: list[LazyVariable] = []
        """The values that the segment starts from."""
        self.profile = profile
        self.dynamic = dynamic

    def release(self) -> None:
        """Lets go of the real values at once. The parts refer to each other, and would wait for the collector."""
        for variable in [*self.arguments, *self.variable_builder.seen.values()]:
            vars(variable).clear()
        vars(self.variable_builder).clear()
        vars(self).clear()

    def site(self) -> Site | None:
        """Where the traced code is now."""
        raise NotImplementedError
