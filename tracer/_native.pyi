"""The C extension. Its sources are in `tracer/runtime/native/`."""

from collections.abc import Callable
from types import CodeType, FrameType, FunctionType
from typing import Any, Final, TypeVar, final

def swap_handled(exception: BaseException | None, /) -> BaseException | None:
    """Set the exception that the running frame or generator is handling, and return the one that it replaces."""

def new_frame(code: CodeType, globals: dict[str, Any], /) -> FrameType:
    """Make a frame that has never run, for a traceback."""

def type_lookup(cls: type, name: str, default: Any, /) -> Any:
    """What `cls`, or the first of its ancestors that has it, holds under `name`. No descriptor is bound."""

def instance_dict(instance: object, /) -> dict[str, Any] | None:
    """The object's own dict, whatever its class says about `__dict__`."""

def referent_of_proxy(proxy: object, /) -> Any:
    """The object behind a `weakref.proxy`. Raises ReferenceError if that has died."""

RUN_FRAME: Final[object]
"""A callback's answer: run the frame as it is, with the hook on for its callees."""
RUN_UNHOOKED: Final[object]
"""A callback's answer: run the frame as it is, with the hook off until it returns."""

def call_hooked(
    callback: Callable[[FunctionType, list[Any]], Any],
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any] | None,
    /,
) -> Any:
    """Call `function`, and offer each fresh frame of a plain function on this thread to `callback`.

    The callback runs with the hook off. It gets the function and the values of its parameters (positional,
    keyword-only, `*args`, `**kwargs`), and gives the frame's result, RUN_FRAME or RUN_UNHOOKED.
    """

def call_unhooked(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any] | None, /) -> Any:
    """Call `function` with the hook off on this thread."""

@final
class Checker:
    """The guard evaluator for one segment: runs a `tracer.ir.guards.program.GuardProgram`."""

    def __new__(
        cls, steps: tuple[Any, ...], constants: tuple[Any, ...], gathered: tuple[int, ...], missing: object, /
    ) -> Checker: ...
    def __call__(self, values: list[Any] | tuple[Any, ...], /) -> tuple[Any, ...] | None:
        """The values of the gathered sources, or None if a guard fails."""

_Candidate = TypeVar("_Candidate", bound=tuple[Any, ...])

def first_match(
    candidates: list[_Candidate], values: list[Any] | tuple[Any, ...], /
) -> tuple[_Candidate, tuple[Any, ...]] | None:
    """The first candidate whose item 0, a Checker, accepts the values, and what that checker gathered."""

class Loop:
    """Runs cached segments, and leaves all else to the methods of its subclass `tracer.runtime.driver.Driver`."""

    def __init__(self, starts: dict[int, Any], listeners: list[Any], /) -> None:
        """`starts` has the EntryPoint at which each code object starts, by the code's address."""

    def enter(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any] | None, /) -> Any:
        """Call a traced function from outside the tracer. The first plain frame that it starts is traced."""

    def call(self, function: Callable[..., Any], /, *args: Any) -> Any:
        """As `enter`, but isn't reported as a call. Generators take their steps this way."""

    def run_frame(self, function: FunctionType, values: list[Any], /) -> Any:
        """The hook's callback: run a frame as segments."""

    def run_from(self, point: Any, values: list[Any], /) -> Any:
        """Run the frames that wait at an entry point."""

def bind_tensors(probes: tuple[Any, ...], shortcuts: tuple[int, ...] | None, /) -> None:
    """Tell all checkers how to look at a tensor: `torch_compat.probes.Probes` and `shortcuts.Shortcuts`."""

def bind_modes(current_modes: Callable[[], Any], readers: tuple[tuple[Any, ...], ...], /) -> None:
    """Tell all checkers how to read torch's modes. The `shortcuts.Reader`s must decide what `current_modes` gives."""
