import gc
import inspect
import itertools
import sys
import traceback
import weakref

import pytest
from stepping import Stepper, Stop, from_start, new_slots
from syntax_samples import SAMPLES, Point

from tracer.cpython.decode import decode
from tracer.cpython.instructions import Marker, Op
from tracer.cpython.liveness import live_slots
from tracer.cpython.reentry import Returned, resume

GENERATORS = [each for each in SAMPLES if inspect.isgeneratorfunction(each)]
FUNCTIONS = [each for each in SAMPLES if each not in GENERATORS]


def describe(error):
    if error is None:
        return None
    return repr(error), describe(error.__cause__), describe(error.__context__), error.__suppress_context__


def places(error, function):
    entries = traceback.extract_tb(error.__traceback__)
    own = [entry for entry in entries if entry.filename == function.__code__.co_filename]
    return [(entry.name, entry.lineno, entry.end_lineno, entry.colno, entry.end_colno) for entry in own]


def outcome(run, function=None):
    log = []
    try:
        return repr(run(log)), log
    except BaseException as error:
        return describe(error), function and places(error, function), log


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda each: each.__name__)
def test_running_from_the_start_is_like_cpython(function):
    assert outcome(lambda log: from_start(function, log).value, function) == outcome(function, function)


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda each: each.__name__)
def test_the_callers_exception_shows_through(function):
    if sys.version_info < (3, 12) and "multiple values" in str(outcome(function)):
        pytest.skip("CPython 3.11 lets an inner KeyError out here")
    try:
        raise EOFError("caller's")
    except EOFError as callers:
        assert outcome(lambda log: from_start(function, log).value) == outcome(function)
        assert sys.exception() is callers
    assert sys.exception() is None


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda each: each.__name__)
def test_resuming_in_the_middle_without_the_dead_variables_is_like_cpython(function):
    routine = decode(function.__code__)
    expected = outcome(function)
    finished = False

    def run(log):
        nonlocal finished
        frame, thrown = Stepper(routine, function, (log,)), None
        try:
            for _ in range(steps):
                if (thrown := frame.step()) is not None:
                    raise Stop
        except Stop:
            finished = True
        live = live_slots(routine, frame.pc)
        slots = [content if slot in live else Marker.UNBOUND for slot, content in enumerate(frame.slots)]
        frame.slots.clear()
        return resume(routine, frame.globals, frame.pc, slots, frame.stack, frame.handled, thrown).value

    for steps in itertools.count(1, 1 + len(routine.instructions) // 12):
        assert outcome(run) == expected, steps
        if finished:
            break


class Driven:
    """A generator that `resume` runs."""

    def __init__(self, function, log):
        self.function, self.state, self.log = function, None, log

    def step(self, sent=None, thrown=None):
        state, routine = self.state, decode(self.function.__code__)
        if state is None:
            state = from_start(self.function, self.log)
        else:
            pc, stack = (state.pc, state.stack) if thrown else (state.pc + 1, [*state.stack, sent])
            state = resume(routine, self.function.__globals__, pc, state.slots, stack, state.handled, thrown)
        if isinstance(state, Returned):
            raise StopIteration(*[] if state.value is None else [state.value])
        assert routine.instructions[state.pc].op is Op.YIELD
        self.state = state
        return state.value

    def send(self, value):
        return self.step(sent=value)

    def throw(self, error):
        return self.step(thrown=error)


@pytest.mark.parametrize("function", GENERATORS, ids=lambda each: each.__name__)
def test_generators_answer_every_sequence_of_requests_like_cpython(function):
    def play(make, log):
        generator = make(log)
        log.append(generator.send(None))
        for request in requests:
            log.append(generator.throw(request()) if callable(request) else generator.send(request))
            assert sys.exception() is None
        generator.throw(EOFError())

    for requests in itertools.product([None, "sent", KeyError, GeneratorExit], repeat=4):
        ours = outcome(lambda log: play(lambda log: Driven(function, log), log))
        assert ours == outcome(lambda log: play(function, log)), requests


def test_a_thrown_exception_is_raised_by_the_instruction():
    def program():
        try:
            return len("a")
        except KeyError as error:
            return error.__traceback__.tb_lineno - program.__code__.co_firstlineno

    routine = decode(program.__code__)
    pc = next(pc for pc, each in enumerate(routine.instructions) if each.op is Op.CALL)
    assert resume(routine, globals(), pc, new_slots(routine, program, ()), [], None, KeyError()).value == 2


def test_nothing_outlives_a_failed_frame():
    def program(point):
        [point, point.x or 1, point.missing]

    routine = decode(program.__code__)
    slots = [Point(1, 2)]
    reference = weakref.ref(slots[0])
    gc.disable()
    try:
        try:
            resume(routine, globals(), 0, slots, [], None)
        except AttributeError:
            assert reference() is not None
        assert slots == [] and reference() is None
    finally:
        gc.enable()


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs type parameters")
def test_annotation_scopes_see_their_class():
    namespace = {}
    exec("def make(free):\n class Box:\n  size = 3\n  type Inner = (size, int, free)\n return Box", namespace)
    alias = namespace["make"](5).Inner
    (evaluate,) = filter(inspect.isfunction, gc.get_referents(alias))
    assert from_start(evaluate).value == alias.__value__ == (3, int, 5)
