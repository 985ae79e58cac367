"""`requires_grad`, `.data`, `detach_`, `retain_grad`, versions and storages, changed and read inside traced code."""

import pytest
import torch
from torch import nn

from differential import compare_scenario, compare_with_eager, probe

pytestmark = pytest.mark.parametrize("backend", [{}, {"backend": "aot_eager"}], ids=["graph", "aot"])


def vec():
    return torch.tensor([1.0, -2.0, 3.0])


def reasons(capture):
    assert not capture.fallbacks, capture
    return set(capture.breaks)


def test_an_input_comes_to_require_grad_for_a_backward_pass_inside(backend):
    def saliency(x, weight):
        x.requires_grad_()
        (x * weight).sin().sum().backward()
        return x.grad.abs()

    assert not reasons(compare_with_eager(saliency, vec(), vec().requires_grad_(), calls=3, **backend))


def test_gradient_descent_on_a_leaf_made_inside(backend):
    def attack(x):
        delta = torch.zeros_like(x, requires_grad=True)
        for _ in range(3):
            (x + delta).square().sum().backward()
            with torch.no_grad():
                delta -= 0.1 * delta.grad
            delta.grad = None
        return delta

    capture = compare_with_eager(attack, vec(), **backend)
    assert not reasons(capture) and capture.result["results"][0].is_leaf


def test_a_leaf_made_inside_gets_its_gradient_from_a_backward_pass_outside(backend):
    def scenario(jit):
        @jit
        def f(x):
            leaf = torch.ones(3, requires_grad=True)
            return leaf, (leaf * x).square().sum()

        leaf, loss = f(vec())
        loss.backward()
        return leaf.grad

    assert reasons(compare_scenario(scenario, **backend)) == {"tensor-state"}


def test_a_penalty_on_a_gradient_is_differentiated_outside(backend):
    def scenario(jit):
        net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))

        @jit
        def penalty(x):
            x = x.detach().requires_grad_()
            (slope,) = torch.autograd.grad(net(x).sum(), x, create_graph=True)
            return slope.square().mean()

        penalty(torch.randn(5, 3)).backward()
        return net

    assert not reasons(compare_scenario(scenario, **backend))


def test_a_module_is_frozen_for_one_backward_pass(backend):
    def step(generator, critic, x):
        critic.requires_grad_(False)
        critic(generator(x)).mean().backward()
        critic.requires_grad_(True)
        critic(x).square().mean().backward()

    assert not reasons(compare_with_eager(step, nn.Linear(3, 3), nn.Linear(3, 1), vec(), calls=3, **backend))


def test_a_leaf_frozen_after_the_forward_pass_gets_no_gradient(backend):
    def f(a, b):
        loss = (a * b).sum()
        a.requires_grad = False
        loss.backward()

    assert not reasons(compare_with_eager(f, vec().requires_grad_(), vec().requires_grad_(), **backend))


def test_replacing_data_as_hand_written_optimizers_do(backend):
    def step(layer, x):
        layer.zero_grad()
        layer(x).square().sum().backward()
        for parameter in layer.parameters():
            parameter.data = parameter.data - 0.1 * parameter.grad.data
        layer(x).sum().backward()
        layer.bias.data.mul_(2)

    assert not reasons(compare_with_eager(step, nn.Linear(3, 2), vec(), calls=3, **backend))


def test_replaced_data_leaves_views_behind_and_shares_memory_with_its_origin(backend):
    def f(x, other):
        view = x[:2]
        x.data = other
        x.add_(1)
        return view * 1, x * 1, x.shape, x.dtype

    assert not reasons(compare_with_eager(f, vec(), torch.zeros(2, 2, dtype=torch.float64), **backend))


def test_data_replaced_between_forward_and_backward(backend):
    def f(weight):
        loss = weight.square().sum()
        weight.data = weight.data * 10
        loss.backward()

    assert reasons(compare_with_eager(f, vec().requires_grad_(), **backend))


def test_truncating_a_history_in_place(backend):
    def scenario(jit):
        weight = vec().requires_grad_()
        state = weight * 2
        jit(lambda state: (state.detach_() * weight).sum().backward())(state)
        return state, weight

    assert not reasons(compare_scenario(scenario, **backend))


def test_retained_gradients(backend):
    def f(weight):
        hidden = weight.sin()
        hidden.retain_grad()
        hidden.square().sum().backward(retain_graph=True)
        hidden.sum().backward()
        return hidden.grad, hidden.retains_grad

    assert not reasons(compare_with_eager(f, vec().requires_grad_(), **backend))


def test_a_gradient_retained_for_a_backward_pass_outside(backend):
    def scenario(jit):
        @jit
        def f(weight):
            hidden = weight.sin()
            hidden.retain_grad()
            return hidden, hidden.square().sum()

        hidden, loss = f(vec().requires_grad_())
        loss.backward()
        return hidden.grad

    assert reasons(compare_scenario(scenario, **backend)) == {"tensor-state"}


def test_a_hook_with_effects_costs_one_break(backend):
    def f(weight):
        hidden = weight.sin()
        hidden.register_hook(lambda grad: print(grad) or grad * 10)
        hidden.sum().backward()

    assert compare_with_eager(f, vec().requires_grad_(), **backend).breaks == ["tensor-state", "real-backward"]


def test_versions_and_bases(backend):
    def f(x):
        y, before = x * 2, x._version
        y[0].add_(1)
        x.mul_(2)
        return y, y._version, x._version - before, y[1:]._base is y, x[0]._base is x, y._base, x._is_view()

    assert not reasons(compare_with_eager(f, vec(), calls=3, **backend))


def test_the_base_of_a_view_from_outside(backend):
    def scenario(jit):
        f, base = jit(lambda x, base: (x + 1, x[0]._base is base, x.grad_fn is None)), vec().requires_grad_()
        return f(base[1:], base), f(base[1:].clone(), base)

    assert not reasons(compare_scenario(scenario, **backend))


def test_addresses_tell_which_inputs_overlap(backend):
    def scenario(jit):
        @jit
        def f(a, b):
            same_storage = a.untyped_storage().data_ptr() == b.untyped_storage().data_ptr()
            return a * 2 if a[1:].data_ptr() == b.data_ptr() else a, same_storage, b.untyped_storage().nbytes()

        x = torch.arange(6.0)
        return [f(x[i : i + 2], x[j : j + 2]) for i, j in ((0, 1), (2, 3), (2, 4), (1, 1))], f(x[:2], torch.ones(2))

    capture = compare_scenario(scenario, **backend)
    assert not reasons(capture) and capture.compilations <= 3


def test_addresses_of_intermediates(backend):
    def f(x):
        y = probe(x)
        return (
            y[2].data_ptr() - y.data_ptr(),
            y.untyped_storage().nbytes(),
            y.untyped_storage() is y[0].untyped_storage(),
        )

    assert not reasons(compare_with_eager(f, vec(), **backend))


def test_resizing_an_intermediate(backend):
    def f(x):
        y = x.new_empty(0)
        y.resize_(x.shape).copy_(x)
        return y, torch.empty(0).resize_as_(x).fill_(2)

    assert not reasons(compare_with_eager(f, vec(), **backend))
