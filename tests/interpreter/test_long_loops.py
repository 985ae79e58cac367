"""A long loop is cut at its head, so that neither the graph nor the number of compilations grows with its turns."""

import pytest
import torch
from torch import nn

from differential import compare_scenario, probe
from tracer.semantics.protocol import long_loops


@pytest.fixture
def low_bound(monkeypatch):
    monkeypatch.setattr(long_loops, "_MOST_OPERATORS", 400)


def operators(capture):
    return sum(len(module.graph.nodes) for module in capture.graphs)


def solve(position, velocity, steps):
    for step in range(steps):
        velocity = velocity - 0.01 * (probe(position).sin() + step * 0.001 * velocity)
        position = position + 0.01 * velocity
    return position, velocity


def test_thousands_of_turns_make_small_graphs():
    capture = compare_scenario(lambda jit: jit(solve)(torch.ones(3), torch.zeros(3), 3_000))
    assert set(capture.breaks) == {"long-loop"} and not capture.fallbacks and not capture.probes_outside_graphs
    assert operators(capture) < 300
    assert capture.runs < 1_100


def test_hundreds_of_turns_are_one_graph():
    assert compare_scenario(lambda jit: jit(solve)(torch.ones(3), torch.zeros(3), 200)).is_whole


def test_a_loop_that_is_left_early_is_one_graph():
    def program(x):
        for step in range(10**9):
            x = probe(x).sin()
            if step == 20:
                return x

    assert compare_scenario(lambda jit: jit(program)(torch.ones(3))).is_whole


def test_fullgraph_unrolls(low_bound):
    assert compare_scenario(lambda jit: jit(solve)(torch.ones(3), torch.zeros(3), 100), fullgraph=True).is_whole


def by_index(cell, xs):
    state, states = xs.new_zeros(2, 4), []
    for step in range(len(xs)):
        state = probe(cell(xs[step], state))
        states.append(state)
    return torch.stack(states)


def by_item(cell, xs):
    state, states = xs.new_zeros(2, 4), []
    for step, x in enumerate(xs):
        state = probe(cell(x, state)) + step
        states.append(state)
    return torch.stack(states)


def trained_on(program, lengths):
    def scenario(jit):
        cell, traced, results = nn.RNNCell(3, 4), jit(program), []
        for length in lengths:
            results.append(traced(cell, torch.randn(length, 2, 3)))
            results[-1].mean().backward()
        return results, cell

    return compare_scenario(scenario)


@pytest.mark.parametrize("program", [by_index, by_item])
def test_more_lengths_compile_nothing(program):
    few, many = trained_on(program, [40, 43, 46]), trained_on(program, [40, 43, 46, *range(47, 52), 5, 2])
    assert many.compilations <= few.compilations + 1  # The short ones are stacked in a graph.
    assert not many.fallbacks and not many.probes_outside_graphs


def test_a_while_loop_is_cut_at_the_bound(low_bound):
    def program(x):
        time = 0.0
        while time < 10:
            x, time = probe(x).cos() * time, time + 0.01
        return x, time

    capture = compare_scenario(lambda jit: jit(program)(torch.ones(3)))
    assert set(capture.breaks) == {"long-loop"} and not capture.probes_outside_graphs
    assert operators(capture) < 700


@pytest.mark.parametrize("walk", [iter, reversed, lambda xs: dict(enumerate(xs)).values(), lambda xs: (x for x in xs)])
def test_effects_and_errors_keep_their_order(low_bound, walk):
    def program(xs, log):
        try:
            for x, number in zip(walk(xs), range(400)):
                log.append(probe(x).add_(number).sum())
                print(1 // (300 - number))
        except ZeroDivisionError as error:
            return error

    def scenario(jit):
        xs, log = [torch.ones(2) for _ in range(400)], []
        return jit(program)(xs, log), xs, log

    capture = compare_scenario(scenario)
    assert "long-loop" in capture.breaks and not capture.fallbacks and not capture.probes_outside_graphs
    assert operators(capture) < 300


def test_an_optimizer_with_very_many_parameters(low_bound):
    def scenario(jit):
        parameters = [nn.Parameter(torch.randn(2 + index % 3, 3)) for index in range(300)]
        optimizer = torch.optim.AdamW(parameters)
        step = jit(optimizer.step)
        for _ in range(3):
            for each in parameters:
                each.grad = torch.randn_like(each)
            step()
        return parameters, optimizer

    capture = compare_scenario(scenario)
    assert "long-loop" in capture.breaks and not capture.fallbacks
    assert operators(capture) < 900


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_recurrent_layers_run_on_eagers_kernel_whatever_the_length(kind):
    def scenario(jit):
        layer = kind(3, 4, batch_first=True)
        traced = jit(lambda xs: probe(layer(probe(xs))[0]).sum())
        for length in range(40, 60):
            traced(torch.randn(2, length, 3)).backward()
        return layer

    capture = compare_scenario(scenario)
    assert set(capture.breaks) == {"eager-kernel"} and not capture.probes_outside_graphs
    assert capture.compilations <= 4


def test_an_lstm_that_is_not_trained_stays_in_the_graph():
    layer = nn.LSTM(3, 4).requires_grad_(False)
    assert compare_scenario(lambda jit: jit(layer)(torch.randn(100, 2, 3))).is_whole


def test_a_changing_loop_without_operators_is_worked_out_while_tracing():
    def program(x, count, weights):
        return probe(x) * sum(step % 3 for step in range(count)) * len([each for each in weights if each])

    assert compare_scenario(lambda jit: [jit(program)(torch.ones(2), n, [1] * n) for n in (200, 300, 200)]).is_whole


def test_unbind_takes_torchs_other_name_for_the_dimension():
    assert compare_scenario(lambda jit: jit(lambda x: x.unbind(axis=1))(torch.randn(2, 3))).is_whole
