"""The benchmark's own judgement. Nothing here is timed."""

import itertools

import pytest
import torch

import tracer
from benchmarks.speed import calls, tables, worker
from benchmarks.speed.sampling import agrees


def test_a_call_case_counts_the_graphs_that_run():
    clock = itertools.count().__next__
    assert calls.trivial_dispatch(tracer.trace, clock) == pytest.approx(1e6 / 5000)
    with pytest.raises(AssertionError, match="0 graphs ran where 1 should"):
        calls.trivial_dispatch(lambda target, backend: target, clock)


def test_capture_measures_the_share_in_graphs_and_keeps_the_result():
    clock = itertools.count().__next__
    (ours, observed), (eager, expected) = (worker.capture("train_small", name, clock) for name in ("tracer", "eager"))
    assert ours["share"] > 0.95 and eager["share"] == 0
    assert agrees(observed, expected, 1e-5)


@pytest.mark.parametrize(
    "wrong", [[torch.ones(2) + 0.1, 1.0], [torch.ones(2), 1.1], [torch.ones(2), 1], [torch.ones(2)]]
)
def test_a_wrong_result_is_seen(wrong):
    expected = {"result": [torch.ones(2), 1.0]}
    assert agrees({"result": [torch.ones(2), 1.0001]}, expected, 1e-3)
    assert not agrees({"result": wrong}, expected, 1e-3)


def test_capturing_less_is_no_way_to_win():
    theirs = {"value": 8.0, "share": 1.0}
    rows = {
        "whole": {"tracer": {"value": 2.0, "share": 0.99}, "torch.compile": theirs},
        "half": {"tracer": {"value": 1.0, "share": 0.5}, "torch.compile": theirs},
    }
    lines = tables.as_markdown(tables.TABLES["capture"], rows).splitlines()
    assert [line.split(" | ")[-1] for line in lines[-3:]] == ["4.00x |", "no ratio |", "4.00x |"]
