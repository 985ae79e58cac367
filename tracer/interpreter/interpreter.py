"""Runs instructions on an explicit stack of frames, until the outermost frame ends or a call must run natively."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from tracer import reasons
from tracer.cpython.flow import is_delegating
from tracer.cpython.instructions import Op
from tracer.interpreter.handlers import Call, Leave, Reraised
from tracer.interpreter.lifetimes import Lifetimes
from tracer.interpreter.plans import plan_of
from tracer.interpreter.state import TraceState
from tracer.ir.value_profile import ValueProfile
from tracer.limits import Limits
from tracer.reasons import AbortTrace, GraphBreak
from tracer.semantics import calls, catalogue
from tracer.semantics.builtins.exceptions import set_context
from tracer.semantics.builtins.generators import leaving_generator, set_state
from tracer.semantics.protocol import keys, long_loops
from tracer.semantics.protocol.operators import is_identical
from tracer.semantics.protocol.tracebacks import extend_traceback, keep_with_traceback
from tracer.semantics.space import (
    NO_KEYWORDS,
    NotModelled,
    Outcome,
    Raised,
)
from tracer.semantics.tensors.symbolic_scalars import compute_symbolic
from tracer.variables import NONE, Frame, Site, VariableTracker

_INSTRUCTIONS_OF_A_CALL = 30


class Suspended(Exception):
    """Stops the interpreter at a graph break. The call has been undone, and the frames wait for its result."""

    def __init__(self, cause: GraphBreak, site: Site | None, call: Call | None, is_nested: bool) -> None:
        self.cause, self.site, self.call = cause, site, call
        """If `call` is None, the break comes before the top frame's instruction."""
        self.is_nested = is_nested
        """Whether the cause lies in Python code that the call runs."""


class Interpreter(TraceState):
    """Traces one segment. It is the `space` that handlers and models are given."""

    def __init__(self, profile: ValueProfile, dynamic: bool | None, limits: Limits) -> None:
        super().__init__(profile, dynamic)
        self._limits = limits
        self._instructions_left = limits.instructions
        self._nesting = 0
        """How many models are waiting in `run_to_end`."""
        self._break_site: Site | None = None
        self.lifetimes = Lifetimes(self)

    def start_call(
        self,
        callee: VariableTracker,
        args: Sequence[VariableTracker],
        kwargs: Mapping[str, VariableTracker] = NO_KEYWORDS,
    ) -> Outcome:
        return calls.start_call(self, callee, args, kwargs)

    def key_of(self, variable: VariableTracker) -> Hashable:
        return keys.key_of(self, variable)

    def get_native_attribute(self, descriptor: Any, owner: VariableTracker) -> Outcome:
        return catalogue.getter_of(descriptor)(self, (owner,), NO_KEYWORDS)

    def set_native_attribute(self, descriptor: Any, owner: VariableTracker, value: VariableTracker) -> Outcome:
        return catalogue.setter_of(descriptor)(self, (owner, value), NO_KEYWORDS)

    def compute_symbolic(
        self, function: Callable[..., Any], operands: Sequence[VariableTracker]
    ) -> VariableTracker | None:
        return compute_symbolic(self, function, operands)

    def run_to_end(self, outcome: Outcome) -> VariableTracker:
        if type(outcome) is not Frame:
            return outcome  # type: ignore[return-value]
        floor = len(self.frames)
        self._nesting += 1
        try:
            return self.run(floor, self._enter(outcome))
        except GraphBreak:
            self._break_site = self._break_site or self.site()
            raise
        finally:
            self._nesting -= 1
            del self.frames[floor:]

    def run(self, floor: int, raised: Raised | None = None) -> VariableTracker:
        """Runs until only `floor` frames are left, and gives the result of the last to end."""
        while True:
            while raised is not None:
                raised = self._unwind(raised, floor)
            try:
                result = self._run_frame(self.frames[-1])
                if type(result) is Frame:
                    raised = self._enter(result)
                    continue
                value = self._leave(result)  # type: ignore[arg-type]
            except Raised as error:
                raised = error.with_traceback(None)
                continue
            if len(self.frames) == floor:
                return value
            self.deliver(value)

    def deliver(self, value: VariableTracker) -> None:
        """Gives the top frame the result of the call that it waits on."""
        frame = self.frames[-1]
        frame.stack.append(value)
        frame.pc += 1

    def _run_frame(self, frame: Frame) -> Frame | Leave:
        """Runs until the frame calls another or ends."""
        plan, stack, finalisable = plan_of(frame.routine), frame.stack, self.finalisable
        while True:
            if finalisable and not self._nesting:
                self._finalise_dropped()
            handler, arg = plan[frame.pc]
            transfer = handler(frame, self, arg)
            if transfer is None:
                frame.pc += 1
            elif type(transfer) is tuple:
                outcome = self._start(transfer)  # type: ignore[arg-type]
                if type(outcome) is Frame:
                    return outcome
                stack.append(outcome)  # type: ignore[arg-type]
                frame.pc += 1
            elif type(transfer) is int:
                if transfer <= frame.pc:
                    self._jump_back(frame, transfer)
                frame.pc = transfer
            else:
                return transfer  # type: ignore[return-value]

    def _jump_back(self, frame: Frame, head: int) -> None:
        self._spend(frame.pc - head + 1)
        frame.pc = head
        is_for_loop = frame.routine.instructions[frame.pc].op is Op.COPY  # It takes its iterator, which sees further.
        if not (self._nesting or is_for_loop) and (cause := long_loops.at_back_edge(self, (frame, frame.pc))):
            raise Suspended(cause, self.site(), None, False)

    def _finalise_dropped(self) -> None:
        if (dropped := self.lifetimes.finalise_dropped()) is not None:
            kind = dropped.cls.value if dropped.source is None else type(dropped.value)
            raise Suspended(GraphBreak(reasons.FINALISER, thing=f"a `{kind.__name__}`"), self.site(), None, False)

    def _start(self, call: Call) -> Outcome:
        callee, args, kwargs = call
        if self._nesting:
            return calls.start_call(self, callee, args, kwargs)
        self.undo.steps.clear()
        self._break_site = None
        try:
            return calls.start_call(self, callee, args, kwargs)
        except (GraphBreak, NotModelled) as cause:
            if not isinstance(cause, GraphBreak):
                cause = GraphBreak(reasons.UNSUPPORTED_ARGUMENTS, function="this call", arguments="these arguments")
            self.undo.undo_to()
            raise Suspended(cause, self._break_site or self.site(), call, self._break_site is not None) from None

    def _spend(self, instructions: int) -> None:
        """Charges a loop's round or a call against the limits, which is close enough to counting each instruction."""
        limits = self._limits
        self._instructions_left -= instructions
        if self._instructions_left < 0:
            raise AbortTrace(reasons.TRACE_LIMIT, limit=limits.instructions, things="instructions")
        if self.graph.operators > limits.operators:
            raise AbortTrace(reasons.TRACE_LIMIT, limit=limits.operators, things="operators in one graph")
        if len(self.frames) > limits.depth:
            raise AbortTrace(reasons.TRACE_LIMIT, limit=limits.depth, things="nested calls")

    def _enter(self, frame: Frame) -> Raised | None:
        frame.caller = self.site()
        self.frames.append(frame)
        self._spend(_INSTRUCTIONS_OF_A_CALL)
        thrown, frame.thrown = frame.thrown, None
        if thrown is None:
            return None
        if frame.routine.instructions[frame.pc].op is Op.YIELD and self.realise(frame.handled) is not NONE:
            set_context(self, thrown, frame.handled)  # type: ignore[arg-type]
        return (Reraised if is_delegating(frame.routine, frame.pc) else Raised)(thrown)  # type: ignore[arg-type]

    def _leave(self, leave: Leave) -> VariableTracker:
        frame = self.frames.pop()
        generator: Any = self.realise(frame.generator) if frame.routine.is_generator else None
        if generator is not None:
            set_state(self, generator, frame if leave.yields else None)
            if not leave.yields:
                raise self.error(StopIteration, *([] if is_identical(self, leave.value, NONE) else [leave.value]))
        return leave.value

    def _unwind(self, raised: Raised, floor: int) -> Raised | None:
        """Takes an exception to the top frame's handler, or else one frame down."""
        exception = raised.exception
        if len(self.frames) == floor:
            raise Raised(exception)
        frame = self.frames[-1]
        is_users = not frame.routine.is_own
        if is_users and type(raised) is not Reraised:
            extend_traceback(self, exception, frame, frame.pc)
        handler = frame.routine.instructions[frame.pc].handler
        if self.finalisable:
            self.lifetimes.unwound[:0] = frame.stack[handler.depth :] if handler else frame.values()
        if handler is not None:
            frame.stack[handler.depth :] = [NONE, exception] if handler.lasti else [exception]
            frame.pc = handler.target
            return None
        self.frames.pop()
        if is_users and self.finalisable and (kept := list(filter(self.lifetimes.holds_finalisable, frame.slots))):
            keep_with_traceback(self, exception, kept)
        if frame.routine.is_generator:
            set_state(self, self.realise(frame.generator), None)  # type: ignore[arg-type]
            return leaving_generator(self, exception)
        return Raised(exception)
