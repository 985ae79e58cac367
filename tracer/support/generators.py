"""The run-time form of generators that outlive a segment.

CPython can't make a generator that is half run. So the frame is kept as data in a SuspendedGenerator, and the program
holds a real generator, its proxy, which passes on whatever is sent or thrown. A later trace finds the frame behind the
proxy and carries on with it.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Generator
from types import CodeType, GeneratorType
from typing import Any

from tracer.cpython.decode import decode
from tracer.cpython.frames import BEFORE_START, add_traceback, generator_is_started
from tracer.cpython.reentry import Yielded, reraise, resume

_PRIME = object()
_STATES: weakref.WeakKeyDictionary[Any, Callable[[], SuspendedGenerator | None]] = weakref.WeakKeyDictionary()
"""The state of each proxy, held weakly: the frame in the state may refer back to the proxy."""


class SuspendedGenerator:
    """The state of a traced generator between segments.

    `frame` is (globals, handled exception, slots..., stack...), or None while it runs and once it has finished.
    """

    __slots__ = ("__weakref__", "code", "frame", "pc", "proxy", "running", "started")
    proxy: Callable[[], Any]
    code: CodeType | None
    frame: tuple[Any, ...] | None

    def __init__(self) -> None:
        self.code, self.pc, self.frame, self.started, self.running = None, 0, None, False, False
        self.proxy = lambda: None

    def store(
        self, code: CodeType | None, pc: int, frame: tuple[Any, ...] | None, started: bool, running: bool
    ) -> None:
        self.code, self.pc, self.frame, self.started, self.running = code, pc, frame, started, running
        proxy = self.proxy()
        if proxy is None or proxy.gi_running:
            return
        if frame is None and not running:
            proxy.close()
        elif started and not generator_is_started(proxy):
            self.running, running = _PRIME, self.running  # type: ignore[assignment]
            next(proxy)
            self.running = running

    def send(self, value: Any) -> Any:
        """Runs the frame natively. Under the tracer this and `throw` are modelled instead."""
        return self._advance(value, None)

    def throw(self, exception: BaseException) -> Any:
        return self._advance(None, exception)

    def _advance(self, sent: Any, thrown: BaseException | None) -> Any:
        if self.running:
            raise ValueError("generator already executing")
        if thrown is not None and not self.started and self.code is not None and self.frame is not None:
            add_traceback(thrown, decode(self.code), BEFORE_START, self.frame[0])
            self.store(None, 0, None, True, False)
        if self.frame is None or self.code is None:
            return reraise(StopIteration() if thrown is None else thrown)
        routine, pc = decode(self.code), self.pc
        globals_, handled, *values = self.frame
        slots, stack = values[: len(routine.slot_names)], values[len(routine.slot_names) :]
        del values
        if self.started and thrown is None:
            pc += 1
            stack.append(sent)
        self.store(None, 0, None, True, True)
        return self.finish(routine.code, globals_, lambda: resume(routine, globals_, pc, slots, stack, handled, thrown))

    def finish(self, code: CodeType, globals_: dict[str, Any], run: Callable[[], Any]) -> Any:
        """Advances the frame natively by `run`, and then stores it or raises, as a generator's `send` does."""
        try:
            outcome = run()
        except BaseException as error:
            self.store(None, 0, None, True, False)
            if isinstance(error, StopIteration):
                raise RuntimeError("generator raised StopIteration") from error
            raise
        if isinstance(outcome, Yielded):
            self.store(code, outcome.pc, (globals_, outcome.handled, *outcome.slots, *outcome.stack), True, False)
            return outcome.value
        self.store(None, 0, None, True, False)
        raise StopIteration(*(() if outcome.value is None else (outcome.value,)))


FINISHED = SuspendedGenerator()
FINISHED.started = True


def new_generator_proxy(call: Callable[..., Any], name: str, qualname: str) -> Any:
    """Makes a proxy with an empty state. `call(function, *args)` is how the driver runs a function under the tracer."""
    state = SuspendedGenerator()
    proxy: Any = _proxy(state, call)
    proxy.__name__, proxy.__qualname__ = name, qualname
    state.proxy = weakref.ref(proxy)
    _STATES[proxy] = weakref.ref(state)
    return proxy


def _proxy(state: SuspendedGenerator, call: Callable[..., Any]) -> Generator[Any, Any, Any]:
    step: Callable[[SuspendedGenerator, Any], Any] = _send
    given = None
    while True:
        try:
            # A list, so that this frame doesn't keep the item alive while it waits.
            item = [None if state.running is _PRIME else call(step, state, given)]
        except StopIteration as stop:
            return stop.value
        try:
            step, given = _send, (yield item.pop())
        except BaseException as error:
            if state.frame is None:
                raise
            step, given = _throw, error


def _send(state: SuspendedGenerator, value: Any) -> Any:
    return state.send(value)


def _throw(state: SuspendedGenerator, exception: BaseException) -> Any:
    return state.throw(exception)


def state_of(generator: Any) -> SuspendedGenerator | None:
    """The state behind a proxy, or None for an ordinary generator. A state is returned as it is."""
    if type(generator) is not GeneratorType:
        return generator
    if (reference := _STATES.get(generator)) is None:
        return None
    return FINISHED if generator.gi_frame is None else reference()


def store_frame(generator: Any, *state: Any) -> None:
    state_of(generator).store(*state)  # type: ignore[union-attr]
