"""The driver's loop in C, on segments that are made by hand."""

import gc
import sys
import types
import weakref

import pytest

from tracer import _native
from tracer.ir.guards.predicates import Equal
from tracer.ir.guards.sources import Argument
from tracer.runtime.segment import Segment
from tracer.support.checker import make_checker

FIRST = Argument(0, "first")


def function(first):
    return "ran natively"


def point(*candidates):
    return types.SimpleNamespace(candidates=list(candidates))


def segment(epilogue, guards=(), **fields):
    return Segment(make_checker(guards, [FIRST]), epilogue=epilogue, **fields)


class Loop(_native.Loop):
    """Each method that the loop asks gives its own name, and the exception if there is one."""

    def __init__(self, start, listening=False):
        super().__init__({}, [None] * listening)
        self.start, self.notes = start, []

    def __call__(self, value):
        return self.enter(function, (value,), None)

    def start_of(self, code):
        return self.start

    def resolve(self, point, values):
        raise LookupError("no segment")

    def fall_back(self, point, values, segment):
        return _native.RUN_UNHOOKED

    def interrupted(self, point, values, error):
        return "interrupted", type(error)

    def graph_failed(self, point, values, error, segment, given, backup):
        return "graph_failed", type(error), given, backup

    def on_callback(self, function, values):
        return _native.RUN_FRAME

    def native_call_failed(self, error):
        return error

    def note_call(self, args, kwargs):
        self.notes.append("call")

    def note_return(self, result, seconds):
        self.notes.append(("return", type(result), seconds >= 0))

    def graph_to_run(self, segment):
        return segment.graph

    def note_run(self, segment, previous, seconds):
        self.notes.append((segment.info, previous and previous.info, min(seconds) >= 0))


def inverting():
    """A break at `1 / first`, after a graph that doubles."""
    return segment(
        lambda given, out, call: ([], divmod, (1, out[0]), {}),
        graph=lambda first: (2 * first,),
        after_return=point(segment(lambda given, out, call: given[0], info="returned")),
        after_throw=point(segment(lambda given, out, call: given[0], raises=True, info="raised")),
        info="start",
    )


def test_a_break_leads_to_the_result_or_the_exception_of_its_call():
    loop = Loop(point(inverting()), listening=True)
    assert loop(0.25) == (2, 0)
    with pytest.raises(ZeroDivisionError):
        loop(0)
    start = ["call", ("start", None, True)]
    returned, raised = (
        [("returned", "start", True), ("return", tuple, True)],
        [("raised", "start", True), ("return", ZeroDivisionError, True)],
    )
    assert loop.notes == [*start, *returned, *start, *raised]


def test_a_listener_may_replace_a_graph_or_have_the_frame_or_the_call_run_natively():
    loop = Loop(point(inverting()), listening=True)
    loop.graph_to_run = lambda segment: segment.graph and (lambda first: (1,))
    assert loop(0.25) == (1, 0)
    loop.graph_to_run = lambda segment: _native.RUN_UNHOOKED
    assert loop(0.25) == "ran natively"
    loop.note_call, loop.graph_to_run = lambda *call: True, fail
    assert loop(0.25) == "ran natively"


def test_a_cycle_of_segments_takes_no_stack():
    counting = point(segment(lambda given, out, call: "done", [Equal(FIRST, 0)]))
    counting.candidates.append(segment(lambda given, out, call: ([], abs, (given[0] - 1,), {}), after_return=counting))
    assert Loop(counting)(100_000) == "done"


def test_an_epilogue_can_call_under_the_tracer():
    start = point(
        segment(lambda given, out, call: "traced", [Equal(FIRST, 0)]),
        segment(lambda given, out, call: call(function, 0)),
    )
    assert Loop(start)(1) == "traced"


def fail(*arguments):
    raise OverflowError


ENDINGS = [
    (point(), ("interrupted", LookupError)),
    (point(segment(None)), "ran natively"),
    (point(segment(fail, graph=fail, back_up=lambda first: first + 1)), ("graph_failed", OverflowError, (1,), 2)),
    (point(segment(fail, graph=fail, back_up=fail)), ("interrupted", OverflowError)),
    (object(), ("interrupted", AttributeError)),
    (point(None), ("interrupted", TypeError)),
    (point((make_checker([], []),)), ("interrupted", TypeError)),
]
MALFORMED = [
    segment(lambda *_: "no exception", raises=True),
    segment(lambda *_: None, after_return=point()),
    segment(lambda *_: ((), abs, (), {}), after_return=point()),
    segment(lambda *_: ([], abs, [], {}), after_return=point()),
    segment(fail, graph=fail, first_input=2),
    segment(fail, graph=fail, first_input="0"),
]


@pytest.mark.parametrize(("start", "expected"), ENDINGS)
def test_the_subclass_decides_what_is_unusual(start, expected):
    assert Loop(start)(1) == expected


@pytest.mark.parametrize("malformed", MALFORMED)
def test_a_malformed_segment_is_an_error(malformed):
    with pytest.raises(TypeError, match="doesn't have the form"):
        Loop(point(malformed))(1)


@pytest.mark.parametrize("answer", [None, (), (None, ()), (segment(fail), [])])
def test_a_malformed_answer_to_a_miss(answer):
    loop = Loop(point())
    loop.resolve = lambda point, values: answer
    assert loop(1) == ("interrupted", TypeError)


@pytest.mark.parametrize(
    "method", ["start_of", "note_call", "note_return", "graph_to_run", "note_run", "native_call_failed"]
)
def test_a_method_that_raises_ends_the_call(method):
    loop = Loop(point(inverting()), listening=True)
    setattr(loop, method, fail)
    with pytest.raises(OverflowError):
        loop(0)


def test_no_way_through_the_loop_leaks():
    starts = [start for start, _ in ENDINGS] + [point(each) for each in (*MALFORMED, inverting(), segment(fail))]
    loops, value = [Loop(start, listening=True) for start in starts], float("0")

    def counts():
        for loop in loops * 20:
            try:
                loop(value)
            except Exception:
                pass
            loop.notes.clear()
        gc.collect()
        segments = [each for start in starts for each in getattr(start, "candidates", ()) if each]
        return [sys.getrefcount(each) for each in (value, function, *starts, *loops, *segments)]

    assert counts() == counts()


def test_a_loop_is_collected():
    loop = weakref.ref(Loop(point()))
    gc.collect()
    assert loop() is None


def test_wrong_calls():
    loop, blank = Loop(point()), Loop.__new__(Loop)
    calls = [
        *(loop.enter, loop.call, lambda: loop.enter(function, [], None), lambda: loop.run_frame(len, [])),
        *(lambda: loop.run_frame(function, ()), lambda: loop.__init__(None), lambda: _native.Loop([], [])),
        *(lambda: loop.run_from(point(), ()), lambda: blank.run_from(point(), [])),
        *(lambda: blank(1), lambda: blank.call(function, 1), lambda: blank.run_frame(function, [])),
    ]
    for call in calls:
        with pytest.raises(TypeError):
            call()
    with pytest.raises(AttributeError, match="on_callback"):
        _native.Loop({}, [])
