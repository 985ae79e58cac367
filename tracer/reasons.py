"""The catalogue of reasons why code runs outside a graph. Messages, reports and the reference page come from it."""

from __future__ import annotations

import linecache
import os
import re
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tracer import events
from tracer.errors import GraphBreakError
from tracer.events import Stack, with_user_callers

CATALOGUE: dict[str, Reason] = {}


@dataclass(frozen=True)
class Reason:
    """One cause of graph breaks or fallbacks, in the user's words. Making one adds it to the catalogue."""

    slug: str
    what: str
    """The message for one occurrence, as a format string."""
    why: str
    hint: str
    traces_callbacks: bool = False
    """Whether Python functions that the native call runs are traced in their turn."""
    is_expected: bool = False
    """Whether the user needs to change nothing, so that reports don't say to start there."""

    def __post_init__(self) -> None:
        CATALOGUE[self.slug] = self


class _Interruption(Exception):
    def __init__(self, reason: Reason, /, message: str = "", **details: object) -> None:
        super().__init__(message or reason.what.format(**details))
        self.reason = reason


class GraphBreak(_Interruption):
    """Raised while tracing, by whatever can't model the current call exactly. That call then runs natively."""

    skips_callees = False
    """Whether nothing below the call may be traced either, as in a function that `vmap` or `checkpoint` runs."""


class AbortTrace(_Interruption):
    """Raised while tracing, to discard the trace and run the rest of the frames natively."""


def hint_at(hint: str, stack: Stack) -> str:
    """The hint, unless it would have users edit a library. A break in torch's code counts as one at its call."""
    if hint and any(span.in_library and f"{os.sep}torch{os.sep}" not in span.file for span in stack[-1:]):
        return "This is in a library that you can't edit. Look for an argument that avoids it, or don't trace the call."
    return hint


def explain(reason: Reason, what: str, stack: Stack) -> str:
    """The text of an error: the message, the user's stack, why it matters and how to avoid it."""
    lines = [f"{what} [{reason.slug}]"]
    for span in with_user_callers(stack):
        lines.append(f'  File "{span.file}", line {span.line}, in {span.function}')
        if source := linecache.getline(span.file, span.line).strip():
            lines.append(f"    {source}")
    return "\n".join([*lines, f"Why: {reason.why}", f"Hint: {hint_at(reason.hint, stack)}"])


def fullgraph_error(reason: Reason, what: str, stack: Stack) -> GraphBreakError:
    """Makes the error for `fullgraph=True`, and emits an event so that reports show the break that ended the run."""
    events.emit(events.Refused(events.Break(reason.slug, what, stack)))
    return GraphBreakError(explain(reason, what, stack))


def title_of(function: Callable[..., Any] | types.CodeType) -> str:
    """The name by which messages refer to a function, as users would write it."""
    if isinstance(function, types.CodeType):
        return function.co_qualname
    name = getattr(function, "__qualname__", None) or str(function)
    module = getattr(function, "__module__", None)
    name = re.sub(r"(pybind11_\w+|PyCapsule)\.", "", name)
    name = name.replace("_VariableFunctionsClass.", "").replace("TensorBase.", "Tensor.")
    module = {"posix": "os", "nt": "os", "_operator": "operator"}.get(module, module)  # type: ignore[arg-type]
    return name if module in (None, "builtins") or name.startswith(("aten", f"{module}.")) else f"{module}.{name}"


# Graph breaks

TENSOR_BRANCH = Reason(
    slug="tensor-branch",
    what="a condition depends on the values inside a tensor",
    why="A graph is built from shapes and dtypes, so it cannot tell which way this goes.",
    hint="Compute both sides and pick with `torch.where`. If that is costly, use `torch.cond` or `torch.while_loop`.",
)
NEW_OBJECT = Reason(
    slug="new-object",
    what="a condition depends on the text or the address of an object",
    why="Objects get their `repr` and their `id` from the real interpreter, after the graph has run.",
    hint="Compare the objects themselves, or their attributes.",
)
TENSOR_VALUE = Reason(
    slug="tensor-value",
    what="Python needs {value}, which depends on the values inside a tensor",
    why="Such a value can go on into operators, strings and results, but Python can't look at it until the graph ran.",
    hint="Keep the value in a tensor, as in `table[index]` with a tensor `table`, or use it after the traced function.",
)
DATA_DEPENDENT_SHAPE = Reason(
    slug="data-dependent-shape",
    what="`{operator}` must know something about a size that depends on the values inside a tensor",
    why="The shape of the result differs from case to case, and which case holds is known only once the graph runs.",
    hint="State what you know with `torch._check(size > 0)`, or keep the shape fixed by masking with `torch.where`.",
)
CHANGING_VALUE = Reason(
    slug="changing-value",
    what="Python needs {value}, which keeps changing",
    why="Each new value would compile the whole graph again, so this one step runs outside it.",
    hint="Keep what changes in a tensor and work on it with arithmetic, or do this step after the traced function.",
)
LONG_LOOP = Reason(
    slug="long-loop",
    what="this loop isn't unrolled, because {cause}",
    why="The graph would grow with the number of turns. One compiled turn is run again and again instead.",
    hint="This costs a few microseconds a turn, and needs no change. `fullgraph=True` unrolls the loop.",
)
EXPLICIT = Reason(
    slug="explicit",
    what="the code asks for a graph break",
    why="`graph_break()` ends the graph on purpose.",
    hint="Remove the call if it was a workaround for another compiler.",
)
PROFILER_RANGE = Reason(
    slug="profiler-range",
    what="a `record_function` range starts or ends while a profiler is on",
    why="The profiler can time a range only if the graph is cut at both its ends.",
    hint="Give the profiler a warm-up step, in which this compiles. Without a profiler there is no break.",
)
DISABLED = Reason(
    slug="disabled",
    what="`{function}` is marked with `disable`",
    why="A disabled function and all that it calls run as plain Python.",
    hint="Make the call at the end of the traced function or outside it, where a break costs least.",
)
NATIVE_CALL = Reason(
    slug="native-call",
    what="`{function}` is native code that the tracer has no model of",
    why="It may read or change anything, so all that comes before it must really have run.",
    hint="Move the call out of the traced function and pass its result in, or wrap it in `torch.library.custom_op`.",
    traces_callbacks=True,
)
UNSUPPORTED_ARGUMENTS = Reason(
    slug="unsupported-arguments",
    what="`{function}` is not modelled for {arguments}",
    why="The tracer knows this function, but can't be sure what it does with these arguments.",
    hint="Make this call before the traced function and pass its result in, or give it plainer arguments.",
    traces_callbacks=True,
)
UNTRACEABLE_CODE = Reason(
    slug="untraceable-code",
    what="`{function}` is a coroutine or other code that the tracer doesn't interpret",
    why="Coroutines and asynchronous generators are driven by an event loop, which a graph can't hold.",
    hint="Put the tensor work in a plain function, and trace that.",
)
IMPORT = Reason(
    slug="import",
    what="`{module}` is imported for the first time",
    why="Importing a module runs its code.",
    hint="Import it at the top of the file.",
)
FRAME_ACCESS = Reason(
    slug="frame-access",
    what="`{function}` looks at the running frame",
    why="A traced frame doesn't exist at run time, so one is made for this call.",
    hint="Pass the values that it needs as arguments.",
)
OPERATOR_FAILED = Reason(
    slug="operator-failed",
    what="`{operator}` failed on tensors of these shapes: {error}",
    why="The real operator is run in its place, so that any error is exactly eager's.",
    hint="If it works in eager mode, torch can't infer its shapes: move it out of the traced function.",
)
NO_FAKE_KERNEL = Reason(
    slug="no-fake-kernel",
    what="`{operator}` has no fake kernel",
    why="Without one, the shape of its result is unknown until it runs.",
    hint="Describe its result with `torch.library.register_fake`.",
)
UNSUPPORTED_TENSOR = Reason(
    slug="unsupported-tensor",
    what="this works on a {kind} tensor",
    why="Graphs hold dense tensors. Sparse, nested, quantized and wrapper tensors are passed through untouched.",
    hint="Convert it to a dense tensor before the traced function, or group such operators so that one break serves.",
)
NUMPY = Reason(
    slug="numpy",
    what="`{function}` runs in NumPy itself, because {cause}",
    why="Array code goes into the graph only where torch's operators give just what NumPy gives.",
    hint="Write this step with tensors, or move it out of the traced function.",
)
COLLECTIVE = Reason(
    slug="collective",
    what="`{function}` talks to other processes, and {cause}",
    why="All ranks must make such calls in the same order, so all that comes before this one really runs first.",
    hint="Use a blocking collective on tensors, such as `all_reduce`, or move the call out of the traced function.",
)
DATA_PARALLEL = Reason(
    slug="data-parallel",
    what="`{function}` coordinates the ranks",
    why="DDP and FSDP exchange buffers, parameters and gradients around a module's forward, which is still captured.",
    hint="Nothing needs to change. To see no such breaks, trace the module before you wrap it in DDP.",
    is_expected=True,
)
TENSOR_STATE = Reason(
    slug="tensor-state",
    what="the real tensor is needed: {action}",
    why="A compiled graph computes values. It can't stand in for a tensor's own storage, layout or autograd state.",
    hint="Do this before or after the traced function, or use the out-of-place form of the operator.",
)
REAL_BACKWARD = Reason(
    slug="real-backward",
    what="the backward pass runs in torch's own engine, because {cause}",
    why="A backward pass inside the graph would skip hooks and history that lie outside it.",
    hint="Trace the whole step, from the inputs to `backward()`, with no break between them and no gradient hooks.",
)
CUSTOM_FUNCTION = Reason(
    slug="custom-function",
    what="`{function}.apply` runs in torch's own engine, because {cause}",
    why="A graph fixes the backward pass when the forward pass runs, so that pass must depend on `ctx` alone.",
    hint="Put what `backward` needs on `ctx` in `forward`, and move effects such as logging into a tensor hook.",
    traces_callbacks=True,
)
INNER_FUNCTION = Reason(
    slug="inner-function",
    what="the function that is given to `{operator}` {cause}",
    why="Such a function may run twice, never, or on stand-ins for its tensors, which a graph can't do to Python.",
    hint="Let it compute its results from tensors and return them, and do the rest outside it.",
)
MODE_CHANGE = Reason(
    slug="mode-change",
    what="`{function}` changes {state}",
    why="A graph is compiled for the settings that hold when it starts, and it draws its random numbers as a whole.",
    hint="Make the change before the traced function is called.",
)
MAY_FAIL = Reason(
    slug="may-fail",
    what="`{operator}` may fail, after the graph has done what it can't cheaply take back",
    why="After a failure, large tensors that were changed in place, other processes and custom operators must have "
    "seen what they see in eager mode, and a fused graph can't promise that.",
    hint="Move this operator ahead of the in-place changes, or pass its indices in as an argument.",
)
PENDING_ARITHMETIC = Reason(
    slug="pending-arithmetic",
    what="`{operator}` changes a tensor after arithmetic on a tensor's value that may fail",
    why="Functions such as `math.log` are applied after the graph has run, and an error there must stop the change.",
    hint="Do the arithmetic on the tensor, as in `loss.log().item()`, or after the change.",
)
EAGER_KERNEL = Reason(
    slug="eager-kernel",
    what="`{operator}` runs on its own, because {cause}",
    why="Compiled code would give another result here than eager's kernel does.",
    hint="Nothing needs to change. To save the break, move this operator out of the traced function.",
    is_expected=True,
)
PENDING_OUTPUT = Reason(
    slug="pending-output",
    what="`{operator}` changes a tensor that an earlier `print` or log call may show",
    why="Output is written after the graph has run, and must show the tensor as it was.",
    hint="Print a value that is computed from the tensor, such as `x.sum()`, or print after the change.",
)
FINALISER = Reason(
    slug="finaliser",
    what="the last use of {thing} ends here, and it has code to run when it is dropped",
    why="It outlived an earlier break, so Python itself must close it, before anything else happens.",
    hint="Call its `close()` yourself, or remove the earlier break.",
)
DEEP_RETURN = Reason(
    slug="deep-return",
    what="a recursion with a break in it returns through many calls",
    why="The way back is cut into equal pieces, so that the same graphs serve every depth.",
    hint="Remove the break inside the recursion.",
)

# Code that runs natively or uncompiled

RECOMPILE_LIMIT = Reason(
    slug="recompile-limit",
    what="it was compiled {count} times, last because of {cause}",
    why="Compiling without end would cost more than it saves. Calls that match an earlier graph still use it.",
    hint="Pass what changes as a tensor or a number, or raise TRACER_MAX_RECOMPILES.",
)
TRACE_LIMIT = Reason(
    slug="trace-limit",
    what="it needs more than {limit} {things}",
    why="Calls are inlined, and so is a loop that adds few operators, so a very long run would take too long to trace.",
    hint="Trace the body of the loop rather than the loop, or raise the limit (docs/limits.md).",
)
BACKEND_FAILED = Reason(
    slug="backend-failed",
    what="the backend failed: {error}",
    why="The graph runs uncompiled, which gives the right result at eager's speed.",
    hint="Run `tracer doctor` to check the C++ compiler and Triton.",
)
SHARED_MEMORY = Reason(
    slug="shared-memory",
    what="the graph changes an input that shares memory with another",
    why="Compiled kernels assume that their inputs don't overlap, so the graph runs uncompiled.",
    hint="Pass the base tensor and take the views inside the traced function, or clone one of them.",
)
GRAPH_FAILED = Reason(
    slug="graph-failed",
    what="the graph raised {error}",
    why="The code is run again as plain Python, so that the error, its handlers and earlier effects are eager's.",
    hint="If plain Python raises no error here, run with `verify=True` and report the script that it saves.",
)
WRONG_RESULT = Reason(
    slug="wrong-result",
    what="the compiled code gave another result than eager's kernels: {difference}",
    why="Each new graph is checked once. This one runs uncompiled, which gives the right result at eager's speed.",
    hint="Please report it, with the script that `verify=True` saves.",
)
SWITCHED_OFF = Reason(
    slug="switched-off",
    what="{switch} has turned compiling off",
    why="The tracer follows the switches of `torch.compile`.",
    hint="docs/migrating.md lists these switches, and what each does here.",
)
DEBUGGER = Reason(
    slug="debugger",
    what="the code starts a debugger",
    why="A debugger needs the program's real frames, with all their variables.",
    hint="Calls that don't reach this line stay compiled.",
)
FOREIGN_MODE = Reason(
    slug="foreign-mode",
    what="{mode} is active",
    why="It expects to see every operator or line as it runs.",
    hint="Call the traced function outside it, or move the `torch.func` transform inside the traced function.",
)
INTERNAL_ERROR = Reason(
    slug="internal-error",
    what="the tracer has a bug: {error}",
    why="Nothing of the trace was applied, and the code runs as plain Python.",
    hint="Please report it, with the traceback that `fullgraph=True` gives.",
)
