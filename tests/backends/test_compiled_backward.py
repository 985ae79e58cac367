"""Backward passes from outside, through the single autograd node that a compiled graph is."""

import gc
import weakref

import pytest
import torch
from jobs import compiled
from torch import nn

import tracer
from differential import compare_scenario
from tracer.backends import load_graph

both = pytest.mark.parametrize("backend", ["aot_eager", "inductor"])


def compare(scenario, backend="aot_eager"):
    capture = compare_scenario(scenario, tolerance=1e-5, backend=backend)
    assert not capture.fallbacks and not capture.breaks, capture
    return capture.result


def error_of(call):
    with pytest.raises(RuntimeError) as caught:
        call()
    return str(caught.value)[:50]


@pytest.mark.parametrize("used", [0, 1, 2])
def test_an_input_that_no_gradient_reaches_gets_none(used):
    def scenario(jit):
        trunk, left, right = (nn.Linear(3, 3) for _ in range(3))

        def heads(x):
            hidden = trunk(x).tanh()
            both = right(hidden)
            return left(hidden), both[0], both[1]

        jit(heads)(torch.randn(2, 3))[used].sum().backward()
        return trunk, left, right

    _, left, right = compare(scenario)
    assert (left.weight.grad is None, right.weight.grad is None) == (used > 0, used == 0)


def test_an_input_with_a_history_that_no_gradient_reaches_passes_none_on():
    def scenario(jit):
        a, b = (torch.randn(3, requires_grad=True) for _ in range(2))
        jit(lambda x, y: (x.sin(), y.cos() * x.detach()))(a * 2, b.unbind()[1])[1].sum().backward()
        return a, b

    assert compare(scenario)[0].grad is None


def adversaries(jit):
    generator, critic = nn.Sequential(nn.Linear(3, 3), nn.Tanh()), nn.Sequential(nn.Linear(3, 3), nn.Sigmoid())

    def forward(noise):
        fake = generator(noise)
        return fake, critic(fake.detach()).mean()

    return generator, critic, *jit(forward)(torch.randn(2, 3))


@both
def test_results_with_separate_histories_are_differentiated_one_after_the_other(backend):
    def scenario(jit):
        generator, critic, fake, loss = adversaries(jit)
        loss.backward()
        early = generator[0].weight.grad
        torch.optim.SGD(critic.parameters(), lr=0.1).step()
        critic(fake).mean().backward()
        return early, generator, critic, error_of(loss.backward)

    compare(scenario, backend)


def test_a_history_is_used_up_as_in_eager_mode():
    def scenario(jit):
        generator, _, fake, loss = adversaries(jit)
        loss.backward()
        errors = [error_of(loss.backward)]
        x = torch.randn(3, requires_grad=True)
        first, second = jit(lambda x: ((y := x.exp()).sum(), y.prod()))(x)
        first.backward(retain_graph=True)
        first.backward()
        return *errors, error_of(second.backward), x

    compare(scenario)


def test_a_change_between_two_backward_passes_is_noticed():
    def scenario(jit):
        a, b = (torch.randn(3, requires_grad=True) for _ in range(2))
        first, second = jit(lambda a, b: (a.sin().sum(), b.sin().sum()))(a, b)
        first.backward()
        b.detach().zero_()
        return error_of(second.backward)

    compare(scenario)


@both
def test_a_gradient_penalty(backend):
    def scenario(jit):
        critic = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 1))
        x = torch.randn(5, 3, requires_grad=True)
        score = jit(critic)(x).square().sum()
        (slope,) = torch.autograd.grad(score, x, create_graph=True)
        (score + slope.square().sum()).backward()
        return critic, x

    compare(scenario, backend)


def test_third_derivatives_where_one_input_comes_from_another():
    def scenario(jit):
        x = torch.randn(3, requires_grad=True)
        y, _ = jit(lambda a, b, c: ((a * b).sin()[1:], c.cos()))(x, x.exp(), x.sqrt())
        for _ in range(3):
            (y,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        return y

    assert not compare(scenario).isnan().any()


@pytest.mark.parametrize(
    "program", [lambda x, _: torch.dropout(x, 0.5, True).sin(), lambda x, y: (x * y.add_(1)).sin()]
)
def test_a_graph_that_cannot_be_repeated_refuses_a_second_derivative(program):
    x = torch.randn(9, requires_grad=True)
    y = tracer.trace(program, backend="aot_eager")(x, torch.ones(9))
    state = torch.get_rng_state()
    (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    assert torch.equal(torch.get_rng_state(), state)
    with pytest.raises(RuntimeError, match="double backward"):
        slope.sum().backward()


@pytest.mark.parametrize("differentiate", [False, True])
def test_inputs_are_held_no_longer_than_the_history(differentiate):
    weight, x = torch.randn(3, requires_grad=True), torch.randn(3)
    traced = tracer.trace(lambda x: (x + weight).sum(), backend="aot_eager")
    traced(x.clone())
    gc.disable()
    try:
        loss, alive = traced(x), weakref.ref(x)
        del x
        if differentiate:
            loss.backward()
        else:
            del loss
        assert alive() is None
    finally:
        gc.enable()


def test_a_stored_graph_behaves_alike():
    def program(x, y):
        return x.sin().sum(), y.cos().sum()

    x, y = (torch.randn(3, requires_grad=True) for _ in range(2))
    first, _ = load_graph(compiled(program, x, y).save())(x, y)
    slope, unused = torch.autograd.grad(first, (x, y), create_graph=True, allow_unused=True)
    assert unused is None
    torch.testing.assert_close(torch.autograd.grad(slope.sum(), x)[0], -x.sin())


def test_an_lstm_trains_on_an_input_that_needs_no_gradient():
    def scenario(jit):
        lstm = nn.LSTM(2, 3)
        jit(lstm)(torch.randn(2, 1, 2))[0].sum().backward()
        return lstm

    compare(scenario)
