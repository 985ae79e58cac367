"""Graphs are found by their structure, and only a graph that computes the same is."""

import pytest
import torch
import torch.nn.functional as F
from jobs import call, make_job

from tracer.backends import eager
from tracer.disk_cache.graphs import load_or_compile


def compiles(function, *inputs, assume=None):
    """Whether the backend is asked, and the job with its guards."""
    job, asked = make_job(function, *inputs), []

    def compile_jobs(jobs):
        asked.append(assume is None or bool(assume(next(iter(job.module.graph.nodes)).meta["value"])))
        return [eager.uncompiled(each, storable=True) for each in jobs]

    (graph,) = load_or_compile("environment", [job], compile_jobs)
    torch.testing.assert_close(graph.run(*inputs)[0], function(*inputs))
    return bool(asked), job


@pytest.mark.parametrize(
    "first, second",
    [
        (lambda x: x * 0.0, lambda x: x * -0.0),
        (lambda x: x * 1, lambda x: x * True),
        (lambda x: x - x.sin(), lambda x: x.sin() - x),
        (lambda x: x[:, :2], lambda x: x[:, 2:]),
        (lambda x: call(F.max_pool1d, x, 2), lambda x: call(F.adaptive_max_pool1d, x, 2)),
    ],
)
def test_graphs_that_are_nearly_equal_are_told_apart(first, second):
    x = torch.randn(3, 4)
    assert [compiles(each, x)[0] for each in (first, second, first, second)] == [True, True, False, False]


def test_what_the_backend_has_assumed_of_sizes_is_checked_and_guarded_again():
    def attempt(rows):
        return compiles(lambda n, x: x.sin(), rows, torch.ones(rows), assume=lambda n: n > 10)

    assert attempt(20)[0]
    is_compiled, job = attempt(30)
    assert not is_compiled and [str(guard.expr).partition(" ")[2] for guard in job.shape_env.guards] == [">= 11"]
    assert attempt(5)[0]
