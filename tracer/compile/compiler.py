"""Makes a segment: traces, hands the graph to the backend, and turns guards and epilogue into code."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Callable
from typing import Any

import torch

from tracer import backends, events, reasons
from tracer.compile import progress
from tracer.compile.listing import lister
from tracer.errors import BackendError, TracerError, TracerWarning
from tracer.events import FellBack, SegmentInfo, Stack, innermost_user_span
from tracer.interpreter.interpreter import Interpreter
from tracer.interpreter.segments import trace_segment
from tracer.ir.aliasing import share_memory
from tracer.ir.continuation import BreakSite, Ending
from tracer.ir.guards.predicates import Equal, Guard, Unshared
from tracer.ir.guards.program import flatten
from tracer.ir.guards.sources import Computed, Literal, is_passed_in
from tracer.ir.modes import GRAD
from tracer.reasons import AbortTrace, GraphBreak, explain, refusal
from tracer.recording.gradients import NeedsRealBackward
from tracer.recording.guard_log import source_of
from tracer.recording.user_stacks import UserStacks
from tracer.recording.views import inference_lines, relating_lines, separating_lines
from tracer.runtime.segment import CompiledSegment, CompileRequest, RecordedGuards, RollbackPlan, new_segment_id
from tracer.settings import Settings
from tracer.support.epilogues import compile_epilogue, epilogue_source
from tracer.support.objects import pack
from tracer.support.results import with_spent_history
from tracer.support.tensors import PLAIN_TENSORS
from tracer.torch_compat.modes import current_modes
from tracer.variables import TensorVariable


class Compilation:
    def __init__(self, request: CompileRequest) -> None:
        self._request, self._settings, self._name, self._start = request, request.settings, request.name, request.start
        self._space = self._new_space()
        self.module: torch.fx.GraphModule | None = None
        self.inputs: list[Any] = []
        self.compiled: backends.CompiledGraph | None = None

    def release(self) -> None:
        """So that the values of the first call die when they would in plain Python."""
        self._space.release()
        self.inputs = []

    def _new_space(self) -> Interpreter:
        space = Interpreter(self._request.profile, self._settings.dynamic, self._request.limits)
        space.may_break = not self._settings.fullgraph
        return space

    @property
    def guards(self) -> list[Guard]:
        return self._space.guards.guards

    @property
    def stack(self) -> Stack:
        """Where the trace has got to."""
        return self._space.graph.user_stacks.of(self._space.site()).stack

    def run(self) -> CompiledSegment:
        began = time.perf_counter()
        ending, stop, outputs = self._trace_until_done()
        space = self._space
        module = self.module = space.graph.finish(outputs) if space.graph.operators or outputs else None
        inputs = list(space.graph.inputs.values()) if module is not None else []
        self.inputs = [each.value for each in inputs]
        traced = time.perf_counter()
        plainly = self._meets_torch_function(inputs)
        with torch._C.DisableTorchFunction() if plainly else contextlib.nullcontext():
            compiled = self.compiled = None if module is None else self._compile(module, inputs)
        compile_seconds = time.perf_counter() - traced
        space.sizes.add_guards()
        space.guards.add_distinctness(list(space.variable_builder.seen.values()))
        gathered, first_input = [*space.epilogue.given, *map(source_of, inputs)], len(space.epilogue.given)
        program = flatten(self.guards, gathered)
        text = epilogue_source([*space.epilogue.opening, *space.epilogue.lines])
        info = SegmentInfo(
            new_segment_id(),
            self._name,
            self._start,
            stop and stop.event,
            space.graph.operators,
            backends.backend_name(self._settings),
            time.perf_counter() - began - compile_seconds,
            compile_seconds,
            lister(module, compiled, self.guards, gathered, first_input, text),
            check="" if compiled is None else compiled.check,
        )
        recorded_guards = RecordedGuards(self.guards, _origin_of(space.guards.sites))
        return CompiledSegment(
            program=program,
            graph=None if compiled is None else compiled.run,
            disables_torch_function=plainly,
            first_input=first_input,
            epilogue=compile_epilogue(text, space.epilogue.namespace),
            ending=ending,
            stop=stop,
            rollback=None if compiled is None else self._recovery(inputs),
            info=info,
            recorded_guards=lambda: recorded_guards,
        )

    def _trace_until_done(self) -> tuple[Ending, BreakSite | None, list[Any]]:
        """A second trace starts outside any handler, since traced code can see the exception that is handled."""
        with contextlib.suppress(NeedsRealBackward), torch._C.DisableTorchFunction():
            return self._trace()
        self._space = self._new_space()
        self._space.gradients.must_be_real = True
        with torch._C.DisableTorchFunction():
            return self._trace()

    def _meets_torch_function(self, inputs: list[Any]) -> bool:
        tensors = (each for each in inputs if isinstance(each, TensorVariable))
        return current_modes().function_modes > 0 or any(type(each.value) not in PLAIN_TENSORS for each in tensors)

    def _trace(self) -> tuple[Ending, BreakSite | None, list[Any]]:
        space = self._space
        try:
            ending, stop = trace_segment(space, self._request.point.continuation, self._request.values)
        except GraphBreak as cause:
            if self._settings.fullgraph:
                raise refusal(cause.reason, str(cause), self._start) from None
            raise AbortTrace(cause.reason, str(cause)) from None
        except RecursionError:
            raise AbortTrace(
                reasons.TRACE_LIMIT, limit="the recursion limit's", things="nested special methods"
            ) from None
        if stop is not None and self._settings.fullgraph:
            raise refusal(reasons.CATALOGUE[stop.reason], stop.event.what, stop.event.stack or self._start)
        space.rollback.mark_journaled_calls()
        outputs = list(space.epilogue.outputs)
        spent = space.gradients.detach_outputs(outputs)
        mending = [f"out[{i}] = {space.epilogue.call(with_spent_history, f'out[{i}]')}" for i in spent]
        mending += separating_lines(space.epilogue)
        if not space.modes.at_entry.inference:
            mending += inference_lines(space.epilogue)
        if space.modes.at_entry.grad or space.modes.read(GRAD):
            mending += relating_lines(space.epilogue)
        space.epilogue.opening = ["out = list(out)", *mending] if mending else []
        return ending, stop, outputs

    def _compile(self, module: torch.fx.GraphModule, inputs: list[Any]) -> backends.CompiledGraph:
        space, settings = self._space, self._settings
        tensors = {index: each for index, each in enumerate(inputs) if isinstance(each, TensorVariable)}
        written = frozenset(index for index, tensor in tensors.items() if tensor in space.rollback.written)
        static = frozenset(index for index, tensor in tensors.items() if _keeps_its_address(tensor))
        job = backends.Job(module, self.inputs, space.sizes.env_if_used, written, static)
        if written and settings.backend != "eager" and self._shares_memory(list(tensors.values())):
            if isinstance(settings.backend, str):
                reason = reasons.SHARED_MEMORY
                events.emit(FellBack(self._name, reason.slug, reason.what, self._start))
                return _uncompiled(job)
        progress.note(f"compiling {space.graph.operators:,} operators with {backends.backend_name(settings)}")
        try:
            return backends.compile_graph(job, settings, _complainer(self._request))
        except (TracerError, TracerWarning):
            raise
        except Exception as error:
            reason = reasons.BACKEND_FAILED
            cause = f"{type(error).__name__}: {str(error).strip()[:1000]}"
            what = reason.what.format(error=cause) + _script_note(module)
            if settings.fullgraph:
                raise BackendError(explain(reason, what, self._start)) from error
            events.emit(FellBack(self._name, reason.slug, what, self._start))
            self._request.complain(reason, f"A graph of `{self._name}` runs uncompiled: {what}", self._start, error)
            return _uncompiled(job)

    def _shares_memory(self, tensors: list[TensorVariable]) -> bool:
        """Guards the answer."""
        changed = self._space.rollback.written
        groups = [[tensor for tensor in tensors if (tensor in changed) is wanted] for wanted in (True, False)]
        sources = [tuple(map(source_of, group)) for group in groups]
        shares = share_memory(*(tuple(tensor.value for tensor in group) for group in groups))
        packed = tuple(Computed(pack, (Literal(tuple), *group)) for group in sources)
        self._space.guards.add(Equal(Computed(share_memory, packed), True) if shares else Unshared(*sources))
        return shares

    def _recovery(self, inputs: list[Any]) -> RollbackPlan:
        space, rollback = self._space, self._space.rollback
        exposed = set(itertools.islice(rollback.written, rollback.exposed))
        expects_failure = rollback.lines_before_failure is not None
        can_rerun = rollback.can_rerun if expects_failure else not rollback.written
        early = None
        if expects_failure and not can_rerun:
            lines = itertools.takewhile(
                lambda line: "out[" not in line, space.epilogue.lines[: rollback.lines_before_failure]
            )
            early = compile_epilogue(epilogue_source([*lines, "return None"]), space.epilogue.namespace)
        return RollbackPlan(
            modes={switch: value for switch, value in space.modes.initial.items() if switch.in_graph},
            saved=tuple(index for index, each in enumerate(inputs) if each in exposed),
            random_devices=rollback.saved_random_devices if can_rerun else (),
            can_rerun=can_rerun,
            writes=bool(rollback.written),
            early_effects=early,
            assumes=rollback.must_rerun,
        )


def _complainer(request: CompileRequest) -> Callable[[str, Stack], None]:
    """For the check of a compiled graph, which may come later. So it holds no value of this call."""
    name, start, complain = request.name, request.start, request.complain

    def on_mismatch(difference: str, stack: Stack) -> None:
        reason, stack = reasons.WRONG_RESULT, stack or start
        what = reason.what.format(difference=difference)
        events.emit(FellBack(name, reason.slug, what, stack))
        complain(reason, f"A graph of `{name}` runs uncompiled: from {innermost_user_span(stack)} on, {what}", stack)

    return on_mismatch


def _uncompiled(job: backends.Job) -> backends.CompiledGraph:
    return backends.compile_graph(job, Settings(backend="eager"))


def _keeps_its_address(tensor: TensorVariable) -> bool:
    return isinstance(tensor.value, torch.nn.Parameter) or not is_passed_in(source_of(tensor))


def _script_note(module: torch.fx.GraphModule) -> str:
    try:
        return f" (the graph is saved as {backends.save_script(module)})"
    except OSError:
        return ""


def _origin_of(sites: list[Any]) -> Callable[[int], Stack]:
    origins = UserStacks()
    return lambda index: origins.of(sites[index]).stack
