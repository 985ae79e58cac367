"""Puts together the parts that record one segment, and turns what they hold into a `Trace`."""

from __future__ import annotations

from typing import Any

import torch

from tracer.events import Stack
from tracer.ir.continuation import BreakSite, Ending
from tracer.ir.graph import all_nodes, is_operator
from tracer.ir.guards.sources import is_passed_in
from tracer.ir.modes import GRAD
from tracer.ir.side_effects import Expression
from tracer.ir.trace import Trace, TracedGraph
from tracer.ir.value_profile import ValueProfile
from tracer.recording.aliasing import AliasTracker, aliasing_of
from tracer.recording.gradients import Gradients
from tracer.recording.graph import GraphBuilder
from tracer.recording.guard_log import GuardLog, source_of
from tracer.recording.modes import ModeTracker
from tracer.recording.rollback import RollbackPlanner
from tracer.recording.shape_inference import ShapeInference
from tracer.recording.side_effects import SideEffects
from tracer.recording.sizes import Sizes
from tracer.recording.tensor_inputs import TensorInputs
from tracer.recording.undo import UndoLog
from tracer.recording.variable_builder import VariableBuilder
from tracer.support.streams import draw_from_copy
from tracer.support.tensors import PLAIN_TENSORS
from tracer.variables import LazyVariable, Site, TensorVariable


class Recording:
    """A trace under construction. The interpreter derives from it, and models see its parts through their `space`."""

    def __init__(self, profile: ValueProfile, dynamic: bool | None) -> None:
        self.undo = UndoLog()
        self.guards = GuardLog(self.site)
        self.sizes = Sizes(self.site)
        self.modes = ModeTracker(self.guards, self.undo)
        self.variable_builder = VariableBuilder(
            self.guards, TensorInputs(self.guards, self.sizes, profile, dynamic), profile, dynamic
        )
        self.inference = ShapeInference(self.sizes, self.modes)
        self.graph = GraphBuilder(self.undo, self.sizes, self.modes, self.site)
        self.gradients = Gradients(self.graph, self.inference, self.modes, self.undo)
        self.rollback = RollbackPlanner(self.undo, self.graph.graph, self.sizes.hint)
        self.aliasing = AliasTracker(self.undo, self.guards)
        self.side_effects = SideEffects(self.undo)
        self.arguments: list[LazyVariable] = []
        """The values that the segment starts from."""
        self.profile = profile
        self.dynamic = dynamic

    def finish(self, ending: Ending, break_site: BreakSite | None, result: Expression) -> tuple[Trace, list[Any]]:
        """The trace, and the inputs that its graph has on this call. It may raise NeedsRealBackward."""
        graph = self._finish_graph() if self.graph.operators or self.side_effects.results else None
        self.guards.add_distinctness(list(self.variable_builder.seen.values()))
        epilogue = self.side_effects.finish(result)
        trace = Trace(self.guards.recorded(), self.sizes.symbols(), graph, epilogue, ending, break_site, self.stack())
        return trace, [each.value for each in self.graph.inputs.values()] if graph else []

    def _finish_graph(self) -> TracedGraph:
        effects, modes = self.side_effects, self.modes
        results = list(effects.results)
        self.gradients.require_private_hooks(results)
        self.gradients.require_wrappers_on_their_paths(results)
        spent = self.gradients.detach_outputs(results)
        module = self.graph.finish(results)
        inputs = list(self.graph.inputs.values())
        tensors = {at: each for at, each in enumerate(inputs) if isinstance(each, TensorVariable)}
        has_subclass = any(type(tensor.value) not in PLAIN_TENSORS for tensor in tensors.values())
        return TracedGraph(
            module=module,
            operators=sum(map(is_operator, all_nodes(module))),
            inputs=tuple(map(source_of, inputs)),
            static=frozenset(at for at, tensor in tensors.items() if _keeps_its_address(tensor)),
            aliasing=aliasing_of(inputs, self.rollback.written, effects.materialised, effects.results),
            spent=tuple(spent),
            rollback=self.rollback.plan(
                inputs, {flag: value for flag, value in modes.initial.items() if flag.in_graph}
            ),
            disables_torch_function=modes.at_entry.function_modes > 0 or has_subclass,
            starts_in_inference_mode=modes.at_entry.inference,
            has_grad_mode=modes.at_entry.grad or modes.read(GRAD),
        )

    def stack(self) -> Stack:
        """The user's frames, as far as the trace has got."""
        return self.graph.user_stacks.of(self.site()).stack

    def release(self) -> None:
        """Lets go of the real values at once. The parts refer to each other, and would wait for the collector."""
        for variable in [*self.arguments, *self.variable_builder.seen.values()]:
            vars(variable).clear()
        vars(self.variable_builder).clear()
        vars(self).clear()

    def site(self) -> Site | None:
        """Where the traced code is now."""
        raise NotImplementedError


def _keeps_its_address(tensor: TensorVariable) -> bool:
    if getattr(getattr(tensor.source, "base", None), "function", None) is draw_from_copy:
        return False
    return isinstance(tensor.value, torch.nn.Parameter) or not is_passed_in(source_of(tensor))
