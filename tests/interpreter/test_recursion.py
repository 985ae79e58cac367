"""A break in a recursion or a long loop costs a fixed number of segments, and the stack stays flat."""

import inspect
import sys

import pytest
import torch
from pieces import fold, outcome, vec

import tracer
from differential import case, compare_with_eager, probe


def descend(x, depth):
    if depth == 0:
        return x
    tracer.graph_break()
    return probe(descend(probe(x) + 1, depth - 1)) * 0.5


def test_a_deeper_recursion_compiles_no_more():
    shallow, deep = (compare_with_eager(descend, vec(), depth) for depth in (35, 603))
    assert not deep.probes_outside_graphs and not deep.fallbacks
    assert deep.compilations == shallow.compilations


def test_a_longer_loop_compiles_no_more_and_keeps_the_stack_flat():
    depths = set()
    note_depth = tracer.disable(lambda: depths.add(len(inspect.stack(0))))

    def loop(x, steps):
        for step in range(steps):
            x = probe(x).sin()
            tracer.graph_break()
            if step % 1000 == 1:
                note_depth()
        return x

    short, long = (compare_with_eager(loop, vec(), steps) for steps in (5, 5000))
    assert long.compilations == short.compilations
    depths.clear()
    tracer.trace(loop, backend="eager")(vec(), 3000)
    assert len(depths) == 1


@case(compiles=30)
def test_tree_recursion_with_a_break_at_each_node(jit):
    def total(x, height):
        x = fold(x)
        return x if height == 0 else probe(total(x, height - 1)) - total(-x, height - 1)

    return jit(total)(vec(), 6)


@case(breaks=["deep-return", "explicit", "native-call"])
def test_exception_comes_back_through_parked_frames(jit):
    def dive(x, depth, log):
        tracer.graph_break()
        if depth == 0:
            raise KeyError("bottom")
        try:
            return dive(probe(x) + 1, depth - 1, log)
        except KeyError as error:
            if depth < 12:
                raise
            return probe(x), [entry.lineno for entry in inspect.getinnerframes(error.__traceback__, 0)]
        finally:
            log.append(depth)

    log = []
    return jit(dive)(vec(), 14, log), outcome(jit(dive), vec(), 6, log), log


@case(breaks=["deep-return", "tensor-branch"])
def test_recursive_generator_with_breaks(jit):
    def walk(x, depth):
        yield fold(x)
        if depth:
            yield from walk(x + 1, depth - 1)
            yield probe(x)

    return jit(lambda x: list(walk(x, 5)))(vec())


@case(breaks=["explicit"])
def test_recursion_inside_a_handler_sees_its_exception(jit):
    def dive(x, depth):
        tracer.graph_break()
        if depth == 3:
            try:
                raise KeyError(depth)
            except KeyError:
                return dive(x, depth - 1)
        return dive(probe(x), depth - 1) if depth else (x, sys.exception())

    return jit(dive)(vec(), 8)


def test_endless_recursion_with_a_break_ends_in_recursion_error():
    with pytest.warns(tracer.TracerWarning, match="nested calls"), pytest.raises(RecursionError):
        tracer.trace(descend, backend="eager")(torch.ones(1), -1)


def test_parked_frames_are_finished_natively_when_a_graph_fails():
    def dive(x, depth, index):
        tracer.graph_break()
        try:
            return dive(x, depth - 1, index) + 1 if depth else x[index]
        except IndexError:
            if depth < 4:
                raise
            return x

    capture = compare_with_eager(dive, vec(), 7, torch.tensor([9]))
    assert capture.fallbacks == ["graph-failed"]
