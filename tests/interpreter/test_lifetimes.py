"""Generators are closed, and `__del__` runs, at the moment when plain Python drops the object."""

import contextlib
import gc
import sys
import weakref

import pytest
import torch
from pieces import fold, outcome, vec

import tracer
from differential import case, probe


@pytest.fixture(autouse=True)
def without_the_collector():
    gc.disable()
    yield
    gc.enable()


def rows(x, log):
    try:
        for scale in range(1, 5):
            yield probe(x) * scale
    finally:
        log.append("closed")


class Resource:
    def __init__(self, log):
        self.log = log

    def __del__(self):
        self.log.append("released")


@case(whole=True)
def test_generator_left_by_break_is_closed_at_once(jit):
    @jit
    def f(x, log):
        for row in rows(x, log):
            break
        log.append(len(log))
        return row

    log = []
    return f(vec(), log), log


@case(breaks={"tensor-branch", "finaliser"})
def test_generator_left_after_a_graph_break_is_closed_at_once(jit):
    @jit
    def f(x, log):
        for index, row in enumerate(rows(x, log)):
            log.append(index)
            if row.sum() > 3:
                break
        return probe(row) * len(log)

    log = []
    return f(vec(), log), f(vec(), log), log


@case(breaks=["finaliser", "tensor-branch"])
def test_mode_of_a_dropped_generator_is_restored_in_time(jit):
    def frozen(x):
        with torch.no_grad():
            yield from (x * 2, x * 3)

    @jit
    def f(x):
        for row in frozen(x):
            if row.sum() > 0:
                break
        return row, probe(x) * 2

    return f(vec().requires_grad_()), f(vec().requires_grad_())


@case(breaks={"tensor-branch"})
def test_generator_that_runs_to_its_end_costs_no_further_break(jit):
    @contextlib.contextmanager
    def scope(log):
        try:
            yield
        finally:
            log.append("left")

    @jit
    def f(x, log):
        with scope(log):
            total = sum(fold(row) for row in rows(x, log))
        return probe(total)

    log = []
    return f(vec(), log), log


@case(whole=True)
def test_dropping_a_generator_closes_its_delegate(jit):
    def relay(inner):
        yield from inner

    @jit
    def f(x, log):
        inner = rows(x, log)
        first = next(relay(inner))
        return first, list(log), list(inner)

    return f(vec(), [])


@case(whole=True)
def test_del_runs_when_the_last_holder_lets_go(jit):
    @jit
    def f(x, log):
        first = Resource(log)
        holder = {"resource": first}
        del first
        log.append("held")
        holder.clear()
        return probe(x) * len(log)

    log = []
    return f(vec(), log), log


@case(breaks=["finaliser", "tensor-branch"])
def test_del_runs_in_order_after_a_break(jit):
    @jit
    def f(x, log):
        resource = Resource(log)
        x = fold(x)
        log.append("before")
        resource = None
        log.append(len(log))
        last = Resource(log)
        x = fold(x)
        log.append("end")
        return x

    log = []
    return [(f(vec(), log), list(log)) for _ in range(2)]


@case(whole=True)
def test_object_that_escapes_is_finalised_once_and_later(jit):
    log = []
    _, resource = jit(lambda x: (probe(x), Resource(log)))(vec())
    before = list(log)
    del resource
    return before, log


@case(breaks=["finaliser"])
def test_error_in_del_is_ignored(jit):
    class Faulty:
        def __del__(self):
            raise KeyError("in __del__")

    @jit
    def f(x):
        Faulty()
        return probe(x), len(ignored)

    ignored = []
    hook, sys.unraisablehook = sys.unraisablehook, lambda report: ignored.append(report.exc_type)
    try:
        return f(vec()), ignored
    finally:
        sys.unraisablehook = hook


@case(whole=True)
def test_traceback_keeps_the_locals_of_its_frames_alive(jit):
    def fail(log):
        resource = Resource(log)
        raise ValueError

    @jit
    def f(x, log):
        try:
            fail(log)
        except ValueError:
            log.append("handled")
        return probe(x), list(log)

    return f(vec(), [])


@case(whole=True)
def test_generator_closed_outside_before_it_started(jit):
    stream = jit(lambda x, log: rows(x, log))(vec(), [])
    stream.close()
    return jit(lambda x, stream: next(stream, probe(x)))(vec(), stream)


@case(whole=True)
def test_generator_that_escapes_keeps_its_own_generators_open(jit):
    def outer(x, log):
        for row in rows(x, log):
            yield row

    @jit
    def f(x, log, kept):
        kept.append(outer(x, log))
        return next(kept[-1]), list(log)

    log, kept = [], []
    return f(vec(), log, kept), list(log), len(kept)


@case(breaks=["tensor-branch", "unsupported-arguments"])
def test_local_outlives_the_effects_of_its_last_segment(jit):
    class Entry:
        pass

    @jit
    def f(x, table):
        entry = table["key"] = Entry()
        x = fold(x)
        del table["key"]
        return x

    return f(vec(), weakref.WeakValueDictionary())


@case(breaks=["finaliser", "tensor-branch"])
def test_generator_of_a_parked_frame_is_closed_at_once(jit):
    def descend(x, depth):
        return descend(x, depth - 1) if depth else fold(x)

    @jit
    def f(x, log):
        for row in rows(x, log):
            x = descend(row, 4)
            break
        return x, list(log)

    return f(vec(), [])


def test_generator_that_holds_itself_can_be_collected():
    class Loader:
        def rows(self):
            yield self

    @tracer.trace(backend="eager")
    def start(loader):
        loader.stream = loader.rows()

    loader = Loader()
    start(loader)
    reference = weakref.ref(loader)
    del loader
    gc.collect()
    assert reference() is None


def test_no_temporary_outlives_its_break_even_on_the_first_call():
    references, alive = [], []
    watch = tracer.disable(lambda tensor: references.append(weakref.ref(tensor)))
    look = tracer.disable(lambda: alive.append(references[-1]() is not None))

    @tracer.trace(backend="eager")
    def f(x):
        large = x + 1
        watch(large)
        small = large.sum()
        del large
        look()
        return small + 1

    f(vec()), f(vec())
    assert alive == [False, False]


@case(breaks=["disabled"])
def test_temporary_is_dropped_when_a_native_call_raises(jit):
    @tracer.disable
    def fail(tensor):
        references.append(weakref.ref(tensor))
        raise ValueError

    references = []
    f = jit(lambda x: fail(probe(x) + 1))
    return [(type(outcome(f, vec())), references[-1]() is None) for _ in range(2)]
