"""Backward passes from outside, through the autograd nodes of a compiled graph."""

import gc
import weakref

import pytest
import torch
from jobs import compiled, reloaded
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils.checkpoint import checkpoint

import tracer
from differential import compare_scenario

both = pytest.mark.parametrize("backend", ["aot_eager", "inductor"])


def compare(scenario, backend="aot_eager"):
    capture = compare_scenario(scenario, tolerance=1e-5, backend=backend)
    assert capture.is_whole, capture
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


@both
@pytest.mark.parametrize(
    "program",
    [lambda x, _: torch.dropout(x, 0.5, True).sin(), lambda x, y: (x * y.add_(1)).sin()],
    ids=["dropout", "state"],
)
def test_a_second_derivative_sees_the_draws_and_the_state_of_the_call(program, backend):
    def scenario(jit):
        x, state = torch.randn(9, requires_grad=True), torch.ones(9)
        (slope,) = torch.autograd.grad(jit(program)(x, state).sum(), x, create_graph=True)
        slope.sum().backward()
        return x, state, torch.rand(())

    compare(scenario, backend)


def test_a_second_derivative_is_refused_if_the_draws_cannot_be_repeated():
    x = torch.randn(9, requires_grad=True)
    y = tracer.trace(lambda x: torch.dropout(x, 0.5, True).sin(), options={"fallback_random": False})(x)
    (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="double backward"):
        slope.sum().backward()


class Stack(nn.Module):
    """Returns the result of each layer, as transformers do with `output_hidden_states`."""

    def __init__(self, depth=3):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(3, 3) for _ in range(depth))

    def forward(self, x):
        states = []
        for layer in self.layers:
            states.append(x := x + layer(x).tanh().square())
        return states


@both
def test_a_result_that_others_are_computed_from_has_all_its_paths(backend):
    def scenario(jit):
        model = Stack()
        first, second, last = jit(model)(torch.randn(2, 3))
        slope = torch.autograd.grad(last.sum(), first, retain_graph=True)
        first.retain_grad()
        second.register_hook(torch.neg)
        (last.square().sum() + first.sum()).backward()
        return slope, first.grad, model

    compare(scenario, backend)


def test_equal_parts_are_compiled_once():
    with tracer.record() as report:
        tracer.trace(Stack(depth=6))(torch.randn(2, 3, requires_grad=True) * 2)
    code = report.graphs[0].listing().backend_code
    assert code.count("= parts[") == 6 and code.count("def call(") == 2


@both
def test_a_result_that_is_not_differentiated_adds_no_nan(backend):
    def losses(weight):
        errors = (weight * 2 - 2).square()
        return errors.mean(), (errors + 0).sqrt().mean()

    def scenario(jit):
        weight = torch.tensor([1.0, 2.0], requires_grad=True)
        jit(losses)(weight)[0].backward()
        return weight

    assert compare(scenario, backend).grad.isfinite().all()


@both
def test_parts_keep_the_modes_that_their_operators_ran_under(backend):
    def program(x, w):
        with torch.autocast("cpu"):
            low = (x @ w).relu() @ w
            with torch.no_grad():
                scale = (low @ w).float().abs().max()
            lower = (low @ w).relu() @ w
        return low, lower, (lower.float() @ w / scale).sin()

    def scenario(jit):
        w = torch.randn(3, 3, requires_grad=True)
        results = jit(program)(torch.randn(2, 3), w)
        return results, torch.autograd.grad(results[2].sum(), results[0])

    assert compare_scenario(scenario, tolerance=0.05, backend=backend).is_whole


@both
def test_a_result_may_be_written_to_before_the_backward(backend):
    def scenario(jit):
        layer, x = nn.Linear(3, 3), torch.randn(2, 3)
        y = jit(lambda x: nn.functional.gelu(layer(x)))(x)
        y += x
        y.sum().backward()
        return layer

    compare(scenario, backend)


def test_a_history_that_saved_nothing_outlasts_a_backward_inside_the_graph():
    def step(weight):
        total = weight.sum()
        total.backward()
        return total

    def scenario(jit):
        weight = torch.ones(3, requires_grad=True)
        jit(step)(weight).backward()
        return weight

    capture = compare_scenario(scenario)
    assert capture.is_whole and capture.result.grad.tolist() == [2] * 3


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
    first, _ = reloaded(compiled(program, x, y))(x, y)
    slope, unused = torch.autograd.grad(first, (x, y), create_graph=True, allow_unused=True)
    assert unused is None
    torch.testing.assert_close(torch.autograd.grad(slope.sum(), x)[0], -x.sin())


def test_an_lstm_that_returns_its_state_trains():
    def scenario(jit):
        lstm = nn.LSTM(2, 3)
        jit(lstm)(torch.randn(2, 1, 2))[0].sum().backward()
        return lstm

    compare(scenario)


@both
def test_a_result_that_is_filled_by_assignment_is_differentiable(backend):
    def unroll(h, w):
        states = torch.zeros(2, 3)
        for step in range(2):
            states[step] = h = (h @ w).tanh().square()
        return states, h

    def scenario(jit):
        w = torch.randn(3, 3, requires_grad=True)
        states, last = jit(unroll)(torch.randn(3), w)
        through_states = torch.autograd.grad(states.sum(), last, retain_graph=True)
        (slope,) = torch.autograd.grad(jit(lambda w: unroll(w[0], w)[0])(w).sum(), w, create_graph=True)
        return through_states, torch.autograd.grad(slope.sum(), w)

    compare(scenario, backend)


def test_an_output_of_a_function_that_is_not_differentiated_gets_none():
    class Pair(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.set_materialize_grads(False)
            ctx.save_for_backward(x)
            return x * 2, x.sqrt()

        @staticmethod
        def backward(ctx, first, second):
            return first * 2 if second is None else second / (2 * ctx.saved_tensors[0].sqrt())

    def scenario(jit):
        x = torch.zeros(2, requires_grad=True)
        jit(lambda x: Pair.apply(x.sin()))(x)[0].sum().backward()
        return x

    capture = compare_scenario(scenario, backend="aot_eager")
    assert capture.runs and not capture.fallbacks and capture.result.grad.tolist() == [2, 2]


@both
def test_batched_gradients(backend):
    compare(
        lambda jit: torch.autograd.functional.jacobian(jit(lambda x: x.sin() * x), torch.randn(3), vectorize=True),
        backend,
    )


def residual(x, w):
    h = (x @ w).tanh() + 1
    branch = (h.relu() @ w).tanh() * 2
    h += branch
    return branch, (h @ w).tanh() * 2


def normalised(x, w):
    return ((nn.functional.batch_norm(x.log1p_(), torch.zeros(3), torch.ones(3), training=True) @ w).tanh(),)


@pytest.mark.parametrize("program", [residual, normalised])
def test_a_second_derivative_reads_what_was_there_before_a_write(program):
    def scenario(jit):
        w = torch.randn(3, 3, requires_grad=True)
        (slope,) = torch.autograd.grad(jit(program)(torch.rand(5, 3), w)[-1].sum(), w, create_graph=True)
        return slope, torch.autograd.grad(slope.sum(), w)

    compare(scenario)


@pytest.mark.parametrize("has_history", [False, True])
def test_an_input_that_takes_in_the_result_is_freed(has_history):
    w = torch.randn(3, requires_grad=True)
    x = w * 2 if has_history else torch.ones(3)
    x += tracer.trace(lambda x: (x.relu() * w).sin(), backend="aot_eager")(x)
    memory = StorageWeakRef(x.untyped_storage())
    del x
    gc.collect()
    assert memory.expired()


def test_a_checkpoint_around_traced_calls_frees_their_inputs():
    def scenario(jit):
        w, memories = torch.randn(3, 3, requires_grad=True), []
        block = jit(lambda x: (x @ w).tanh() * 2)

        def region(x):
            for _ in range(3):
                memories.append(StorageWeakRef((x := block(x)).untyped_storage()))
            return x.sum()

        loss = checkpoint(region, torch.randn(2, 3), use_reentrant=False)
        gc.collect()
        freed = [each.expired() for each in memories]
        (slope,) = torch.autograd.grad(loss, w, create_graph=True)
        return freed, torch.autograd.grad(slope.sum(), w)

    capture = compare_scenario(scenario, tolerance=1e-5, backend="aot_eager")
    assert capture.runs and capture.result[0] == [True] * 3
