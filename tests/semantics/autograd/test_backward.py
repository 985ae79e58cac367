"""`backward()` inside traced code leaves `.grad` as eager does, or else runs in torch's own engine."""

import pytest
import torch
from torch import nn

from differential import compare_scenario, compare_with_eager

pytestmark = pytest.mark.parametrize("backend", [{}, {"backend": "aot_eager"}], ids=["graph", "aot"])


def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))


def batch():
    return torch.linspace(-1, 1, 18).view(6, 3)


def leaf(*shape):
    return torch.linspace(-1, 2, torch.Size(shape).numel()).view(shape).requires_grad_()


def assert_in_graph(capture):
    assert not capture.breaks and not capture.fallbacks, capture


def assert_in_engine(capture):
    assert "real-backward" in capture.breaks and not capture.fallbacks, capture


@pytest.mark.parametrize("set_to_none", [True, False])
def test_micro_batches_accumulate(backend, set_to_none):
    def step(model, x):
        model.zero_grad(set_to_none=set_to_none)
        total = 0.0
        for part in x.chunk(3):
            loss = model(part).square().mean() / 3
            loss.backward()
            total += loss.item()
        return total

    assert_in_graph(compare_with_eager(step, mlp(), batch(), calls=3, **backend))


def test_an_existing_gradient_is_added_to_in_place(backend):
    def scenario(jit):
        weight = leaf(3)
        held = weight.grad = torch.ones(3)
        jit(lambda: weight.square().sum().backward())()
        return held, weight.grad is held

    assert_in_graph(compare_scenario(scenario, **backend))


def test_tied_frozen_and_unused_weights(backend):
    model = nn.ModuleDict({name: nn.Linear(3, 3) for name in ("first", "tied", "frozen", "unused")})
    model.tied.weight = model.first.weight
    model.frozen.requires_grad_(False)

    def step(model, x):
        model.tied(model.frozen(model.first(x))).sum().backward()
        return model.unused.weight.grad is None

    assert_in_graph(compare_with_eager(step, model, batch(), calls=2, **backend))


def test_gradients_never_share_memory(backend):
    def step(a, b, seed):
        (a + b).backward(seed)
        a.grad.mul_(2)
        return a.grad.stride(), b.grad.stride()

    a, b = leaf(2, 3), leaf(3, 2).detach().T.requires_grad_()
    assert_in_graph(compare_with_eager(step, a, b, torch.ones(2, 3), **backend))


def test_an_expanded_gradient_is_made_dense(backend):
    def step(a):
        a.sum().backward()
        a.grad[0] = 5

    assert_in_graph(compare_with_eager(step, leaf(3), **backend))


def test_a_retained_graph_is_used_twice(backend):
    def step(model, x):
        output = model(x)
        output[:, 0].sum().backward(retain_graph=True)
        first = model[0].weight.grad.clone()
        output[:, 1].sum().backward(inputs=[model[0].weight])
        return first

    assert_in_graph(compare_with_eager(step, mlp(), batch(), calls=2, **backend))


def test_a_freed_graph_is_not(backend):
    def step(weight):
        loss = weight.sin().sum()
        loss.backward()
        loss.backward()

    capture = compare_with_eager(step, leaf(3), raises=RuntimeError, **backend)
    assert "second time" in str(capture.result["results"][0])


def test_a_returned_loss_has_spent_its_history(backend):
    def scenario(jit):
        @jit
        def step(weight):
            loss = weight.sin().sum()
            loss.backward()
            return loss

        loss = step(leaf(3))
        with pytest.raises(RuntimeError, match="second time"):
            loss.backward()
        return loss, loss.is_leaf

    assert_in_graph(compare_scenario(scenario, **backend))


def test_a_history_that_is_still_needed_survives(backend):
    def scenario(jit):
        generator, critic = nn.Linear(3, 3), mlp()

        @jit
        def critic_step(x):
            fake = generator(x)
            critic(fake.detach()).mean().backward()
            return fake

        critic(critic_step(batch())).mean().backward()
        return generator, critic

    assert_in_graph(compare_scenario(scenario, **backend))


def test_a_gradient_penalty_in_the_step(backend):
    def step(model, x):
        output = model(x).sum()
        gradients = torch.autograd.grad(output, list(model.parameters()), create_graph=True)
        (output + sum(gradient.square().sum() for gradient in gradients)).backward()

    assert_in_graph(compare_with_eager(step, mlp(), batch(), calls=2, **backend))


@pytest.mark.filterwarnings("ignore:Using backward")
def test_stored_gradients_with_a_history(backend):
    def step(weight):
        weight.pow(3).sum().backward(create_graph=True)
        return torch.autograd.grad(weight.grad.sum(), weight)

    assert_in_engine(compare_with_eager(step, leaf(3), **backend))


def test_unused_inputs_of_grad(backend):
    def f(a, b):
        found = torch.autograd.grad(a.sum(), [a, b], allow_unused=True)
        return found, torch.autograd.grad(a.sum(), [a, b], materialize_grads=True)

    assert_in_graph(compare_with_eager(f, leaf(3), leaf(2), **backend))


def test_batch_norm_and_dropout_under_autocast(backend):
    def step(model, x):
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(x).float().square().mean()
        loss.backward()
        return loss.detach()

    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.5), nn.Linear(4, 2))
    assert_in_graph(compare_with_eager(step, model, batch(), calls=3, tolerance=1e-2, **backend))


@pytest.mark.parametrize("fused", [False, True])
def test_a_gradient_scaler_skips_steps_that_overflow(backend, fused):
    def scenario(jit):
        model, scaler = mlp(), torch.amp.GradScaler("cpu", growth_interval=2)
        optimizer = torch.optim.Adam(model.parameters(), fused=fused)

        @jit
        def step(x):
            optimizer.zero_grad()
            scaler.scale(model(x).square().mean()).backward()
            scaler.step(optimizer)
            scaler.update()

        for size in (1, 1, 1e38, 1, 1, 1):
            step(batch() * size * size)
        return model, optimizer, scaler.state_dict()

    capture = compare_scenario(scenario, tolerance=1e-5, **backend)
    assert set(capture.breaks) == (set() if fused else {"tensor-branch"}) and not capture.fallbacks, capture


HOOKS = {
    "tensor": lambda weight, seen: weight.register_hook(lambda grad: grad * 2),
    "post": lambda weight, seen: weight.register_post_accumulate_grad_hook(lambda p: seen.append(p.grad.clone())),
    "node": lambda weight, seen: hook_accumulator(weight, seen),
}


def hook_accumulator(weight, seen):
    node = torch.autograd.graph.get_gradient_edge(weight).node
    return node, node.register_hook(lambda *gradients: seen.append("accumulated"))


@pytest.mark.parametrize("kind", HOOKS)
def test_a_hook_added_later_is_honoured(backend, kind):
    def scenario(jit):
        weight, seen = leaf(3), []
        step = jit(lambda: weight.square().sum().backward())
        step(), step()
        keep_alive = HOOKS[kind](weight, seen)
        step()
        return weight, seen

    capture = compare_scenario(scenario, **backend)
    assert capture.breaks == ["real-backward"]


def test_an_input_with_a_history_of_its_own(backend):
    def scenario(jit):
        weight, step = leaf(3), jit(lambda x: x.square().sum().backward())
        step(weight), step(weight), step(weight * 2)
        return weight

    assert compare_scenario(scenario, **backend).breaks == ["real-backward"]


def test_sparse_gradients(backend):
    def step(embedding, tokens):
        embedding(tokens).sum().backward()

    assert_in_engine(compare_with_eager(step, nn.Embedding(5, 2, sparse=True), torch.tensor([1, 1, 3]), **backend))


@pytest.mark.filterwarnings("ignore::tracer.TracerWarning")
def test_a_saved_tensor_that_was_overwritten_fails_as_in_eager(backend):
    def step(weight):
        hidden = weight.exp()
        hidden.add_(1)
        try:
            hidden.sum().backward()
        except RuntimeError:
            return "refused"

    capture = compare_with_eager(step, leaf(3), **backend)
    assert capture.result["results"] == ["refused"] and capture.breaks == ["real-backward"]


def test_batches_of_changing_size_settle(backend):
    def scenario(jit):
        model = mlp()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

        @jit
        def step(x):
            loss = model(x)[x[:, 0] > -0.5].square().sum() / len(x)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            return loss.item()

        return [step(torch.randn(size, 3)) for size in range(4, 12)], model

    capture = compare_scenario(scenario, tolerance=1e-5, **backend)
    assert_in_graph(capture)
    assert len(capture.recompiles) == 1
