"""Generated tensor programs agree with eager mode through Inductor, and the check of new graphs never has to step in.

Starting the compilers costs more than a program does, so several programs share one graph. For a long run:
`pytest tests/fuzz/test_through_inductor.py -n auto --inductor-programs 2000 --programs-seed 1`.
"""

import functools
import random

import pytest
import torch
from tensor_programs import write_tensor_program

import tracer
from differential import compare_scenario

BATCH = 8


def pytest_generate_tests(metafunc):
    count, seed = metafunc.config.getoption("--inductor-programs"), metafunc.config.getoption("--programs-seed")
    metafunc.parametrize("seed", range(seed * 10_000, seed * 10_000 + count // BATCH))


def observe(sources, size, trains, jit):
    programs = []
    for source in sources:
        names = {"torch": torch, "F": torch.nn.functional}
        exec(source, names)
        programs.append(names["program"])

    def batch(all_arguments):
        results = [program(*arguments) for program, arguments in zip(programs, all_arguments)]
        if not trains:
            return results, None
        loss = sum(result.tanh().sum() for group in results for result in group)
        return [[result.detach() for result in group] for group in results], loss

    all_arguments = []
    for _ in programs:
        torch.manual_seed(0)
        a, b, w = (torch.randn(size, size, dtype=torch.float64) for _ in range(3))
        all_arguments.append((a, b.t(), w.requires_grad_(trains), 0.5, 1, torch.randperm(size)))
    results, loss = jit(batch)(all_arguments)
    if trains and loss.requires_grad:
        loss.backward()
    return results, [(a.detach(), b.detach(), w) for a, b, w, *_ in all_arguments]


def write_program_that_runs(choices, size, trains):
    """With no graph break, which would leave Inductor less to fuse."""
    while True:
        source = write_tensor_program([choices.getrandbits(32) for _ in range(choices.randint(2, 4))])
        if "graph_break" in source or "sum() > 0" in source:
            continue
        scenario = functools.partial(observe, [source], size, trains)
        try:
            scenario(lambda function: function)
        except RuntimeError:
            continue
        if compare_scenario(scenario, 1e-7).is_whole:
            return source


def test_a_batch_of_programs(seed, monkeypatch):
    monkeypatch.setattr("tracer.backends.verify.first_run._MOST_OPERATORS_TO_BISECT", 0)
    choices = random.Random(seed)
    size, trains, dynamic = choices.choice([4, 5, 9, 19]), seed % 3 == 1, seed % 4 == 2
    sources = [write_program_that_runs(choices, size, trains) for _ in range(BATCH)]

    def compare(sources):
        tracer.reset()
        capture = compare_scenario(
            functools.partial(observe, sources, size, trains), 1e-7, backend="inductor", dynamic=dynamic, fullgraph=True
        )
        assert capture.is_whole, capture

    try:
        compare(sources)
    except (AssertionError, tracer.TracerError, tracer.TracerWarning) as together:
        for source in sources:
            try:
                compare([source])
            except (AssertionError, tracer.TracerError, tracer.TracerWarning) as error:
                pytest.fail(f"{size=}, {trains=}, {dynamic=}\n{source}{error}", pytrace=False)
        pytest.fail(f"{size=}, {trains=}, {dynamic=}, only together\n{''.join(sources)}{together}", pytrace=False)
