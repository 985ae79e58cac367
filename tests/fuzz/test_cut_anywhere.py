"""Generated tensor programs agree with eager mode wherever they are cut, as they might be at a repeat."""

import functools
import random

from test_through_inductor import observe, write_program_that_runs

from differential import compare_scenario
from tracer.backends.parts import repeat_plan, repeats


def pytest_generate_tests(metafunc):
    count, seed = metafunc.config.getoption("--inductor-programs"), metafunc.config.getoption("--programs-seed")
    metafunc.parametrize("seed", range(seed * 10_000, seed * 10_000 + count // 2))


def test_two_programs_in_random_parts(seed, monkeypatch):
    choices = random.Random(seed)
    size, trains, dynamic = choices.choice([4, 5]), seed % 2 == 1, seed % 5 == 2
    sources = [write_program_that_runs(choices, size, trains) for _ in range(2)]

    def random_cuts(module):
        nodes = repeats.computing_nodes(module)
        alive = repeats._values_alive(nodes)
        return [at for at in range(1, len(nodes)) if alive[at] < len(nodes) and choices.random() < 0.15]

    monkeypatch.setattr(repeat_plan, "find_cuts", random_cuts)
    monkeypatch.setattr(repeat_plan, "_saves_enough", lambda whole, left: True)
    scenario = functools.partial(observe, sources, size, trains)
    capture = compare_scenario(scenario, 1e-7, backend="aot_eager", dynamic=dynamic, fullgraph=True)
    assert capture.is_whole, capture
