"""Generated programs behave as in plain Python. For a long run: `pytest tests/fuzz --programs 20000`."""

import functools

import hypothesis
import pytest
from observing import observe
from programs import programs, write_program

import tracer
from differential import compare_scenario


def check(program):
    tracer.reset()
    capture = compare_scenario(functools.partial(observe, program))
    # Plain Python takes over where an index is out of range, or a dict is given other keys under its iterator.
    assert set(capture.fallbacks) <= {"graph-failed", "unsupported-arguments"}
    assert capture.fallbacks or not capture.probes_outside_graphs
    assert program.may_break or set(capture.breaks) <= {"pending-output", "finaliser"}


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_generated_programs(request):
    @hypothesis.seed(request.config.getoption("--programs-seed"))
    @hypothesis.settings(
        max_examples=request.config.getoption("--programs"),
        # To explain a failure Hypothesis watches lines, and under such a tool nothing is traced.
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        deadline=None,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(programs)
    @hypothesis.example(write_program([2532325246], ["pass", "pass"], False))  # Its traceback holds a generator.
    def run(program):
        check(program)

    run()
