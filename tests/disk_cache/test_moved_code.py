"""Code that has moved, to other lines or to another folder, keeps its segments, and they show its new place."""

import traceback

import pytest
import quick_inductor
import torch
from quick_inductor import outcomes

import tracer

PROGRAM = """
import torch, tracer

def helper(x):
    return (lambda y: y.sin())(x)

def step(x, index):
    y = helper(x)
    tracer.graph_break()
    return y[index]
"""


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    quick_inductor.install(monkeypatch.setattr)


def step_of(source, file="/old/program.py"):
    tracer.reset()
    namespace = {"__name__": "program"}
    exec(compile(source, file, "exec"), namespace)
    return namespace["step"]


MOVES = {
    "a comment": (PROGRAM.replace("def helper", "# Note.\n\ndef helper"), "/old/program.py"),
    "a blank line inside": (PROGRAM.replace("    return y[", "\n\n    return y["), "/old/program.py"),
    "another folder": (PROGRAM, "/new/program.py"),
}


@pytest.mark.parametrize("move", MOVES)
def test_a_move_compiles_nothing_and_reports_the_new_place(move, monkeypatch):
    def observe():
        step, x = step_of(*MOVES[move]), torch.arange(3.0)
        with tracer.record() as report:
            result, storage = outcomes(tracer.trace(step), x, torch.tensor([1]))
            torch.testing.assert_close(result, step(x, torch.tensor([1])))
        return storage, ([each.listing() for each in report.graphs], [each.stack for each in report.breaks])

    tracer.trace(step_of(PROGRAM))(torch.ones(3), torch.tensor([0]))
    storage, loaded = observe()
    assert storage == ["loaded", "loaded"]
    monkeypatch.setenv("TRACER_CACHE_DIR", "off")
    assert loaded == observe()[1]


@pytest.mark.parametrize("move", MOVES)
def test_a_traceback_shows_the_new_line(move):
    def last_frame(function):
        with pytest.raises(IndexError) as caught:
            function(torch.ones(3), torch.tensor([7]))
        return tuple(traceback.extract_tb(caught.tb)[-1])[:3]

    tracer.trace(step_of(PROGRAM))(torch.ones(3), torch.tensor([0]))
    step = step_of(*MOVES[move])
    traced = tracer.trace(step)
    assert outcomes(traced, torch.ones(3), torch.tensor([0]))[1] == ["loaded", "loaded"]
    assert last_frame(traced) == last_frame(step)


@pytest.mark.parametrize(
    "reading",
    [
        "return x + helper.__code__.co_firstlineno",
        "return x + len(helper.__code__.co_filename)",
        "try: raise KeyError\n    except KeyError as error: return x + error.__traceback__.tb_lineno",
    ],
)
def test_a_trace_that_has_read_its_place_is_not_moved(reading):
    source = f"def helper(): pass\ndef step(x):\n    {reading}\n"
    x = torch.ones(2)
    for moved, file, expected in (
        (source, "a.py", "stored"),
        (source, "a.py", "loaded"),
        (f"\n{source}", "bb.py", "stored"),
    ):
        step = step_of(moved, file)
        result, storage = outcomes(tracer.trace(step, fullgraph=True), x)
        assert storage == [expected] and torch.equal(result, step(x))


def test_an_edit_is_not_taken_for_a_move():
    x, index = torch.ones(3), torch.tensor([0])
    tracer.trace(step_of(PROGRAM))(x, index)
    step = step_of("\n" + PROGRAM.replace("sin", "cos"))
    result, storage = outcomes(tracer.trace(step), x, index)
    assert storage == ["stored", "loaded"] and torch.equal(result, step(x, index))
