import functools
import re
import runpy
import tempfile

import pytest
import torch
import torch.nn.functional as F
from jobs import assert_runs_like, call, compiled

from tracer.errors import VerificationError


@pytest.fixture(autouse=True)
def private(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(tempfile, "mkstemp", functools.partial(tempfile.mkstemp, dir=tmp_path))


def swapping(right, wrong):
    """A backend that does `wrong` in place of `right`."""

    def backend(module, inputs):
        for node in module.graph.nodes:
            if node.target == right:
                node.target = wrong
        module.recompile()
        return module

    return backend


def faithful(module, inputs):
    return module


def program(x, total):
    hidden = F.dropout(x * 2, 0.5)
    bent = torch.sin(hidden)
    total.add_(bent.max(0)[0])
    return bent + 1


def test_a_right_backend_has_each_effect_once():
    run = compiled(program, torch.randn(4, 3), torch.zeros(3), backend=faithful, verify=True).run
    for seed in range(5):
        x, observed = torch.randn(4, 3), []
        for function in (program, lambda *inputs: run(*inputs)[0]):
            torch.manual_seed(seed)
            observed.append((function(x, total := torch.zeros(3)), total, total._version, torch.rand(1)))
        torch.testing.assert_close(*observed, rtol=0, atol=0)


@pytest.mark.parametrize(
    "right, wrong, what, line",
    [
        (torch.sin, torch.cos, "result 0", "bent = torch.sin(hidden)"),
        ("add_", "sub_", "the input `x1` afterwards", "total.add_(bent.max(0)[0])"),
        ("max", "min", "the input `x1` afterwards", "total.add_(bent.max(0)[0])"),
    ],
)
def test_a_wrong_backend_is_caught_at_its_operator(right, wrong, what, line):
    x, total = torch.randn(4, 3), torch.zeros(3)
    run = compiled(program, x, total, backend=swapping(right, wrong), verify=True).run
    state = torch.get_rng_state()
    with pytest.raises(VerificationError) as caught:
        run(x, total)
    assert not total.any() and torch.equal(torch.get_rng_state(), state)
    message = str(caught.value)
    assert what in message and line in message and f"{__file__}:" in message
    assert re.search(f"first operator that differs is `.*{getattr(right, '__name__', right)}\\(", message)
    script = runpy.run_path(message.rpartition("script: ")[2])
    assert script["run"](script["forward"])[0][0].shape == (4, 3)


def test_a_wrong_gradient_is_caught():
    def sin_with_a_wrong_gradient(x):
        return x.sin().detach() + (x - x.detach())

    x = torch.randn(3, requires_grad=True)
    backend = swapping(torch.sin, sin_with_a_wrong_gradient)
    with pytest.raises(VerificationError, match=r"(?s)the gradient of `x0`.*torch\.sin"):
        compiled(lambda x: torch.sin(x * 2) + 1, x, backend=backend, verify=True).run(x)
    assert x.grad is None


def test_checking_calls_no_hook_and_leaves_the_history_usable():
    leaf, calls = torch.randn(3, requires_grad=True), []
    x = leaf.exp()
    x.register_hook(calls.append)
    (result,) = compiled(lambda x: x.clone().mul_(2), x, backend=faithful, verify=True).run(x)
    assert not calls
    result.sum().backward()
    torch.testing.assert_close(leaf.grad, 2 * leaf.exp())


def test_a_backend_may_have_a_random_stream_of_its_own():
    def other_stream(module, inputs):
        return lambda *inputs: (torch.rand(7), module(*inputs))[1]

    def noisy(x, state):
        state[1:].add_(torch.rand_like(x[1:]))
        return state * 2, torch.sin(x), torch.empty_like(x)

    inputs = torch.randn(4), torch.zeros(4)
    assert len(compiled(noisy, *inputs, backend=other_stream, verify=True).run(*inputs)) == 3
    with pytest.raises(VerificationError, match="result 1"):
        backend = lambda module, inputs: other_stream(swapping(torch.sin, torch.cos)(module, inputs), inputs)
        compiled(noisy, *inputs, backend=backend, verify=True).run(*inputs)


def test_rounding_that_a_graph_magnifies_is_no_mismatch():
    def in_double(module, inputs):
        return lambda x: [result.float() for result in module(x.double())]

    def cancelling(x):
        return (x * 3 + 1000) - 1000 - x * 3

    x = torch.randn(500) * 300
    assert cancelling(x).any()
    assert compiled(cancelling, x, backend=in_double, verify=True).run(x)[0].abs().max() < 1e-9


def test_a_fault_in_a_training_step_is_found_among_its_mode_switches():
    def step(weight, x):
        (gradient,) = call(torch.autograd.grad, (x @ weight).tanh().sum(), [weight])
        call(torch._C._set_grad_enabled, False)
        weight.sub_(gradient.sign())
        call(torch._C._set_grad_enabled, True)
        return ()

    inputs = torch.randn(3, 3, requires_grad=True), torch.randn(2, 3)
    with pytest.raises(VerificationError, match=r"differs is `sign = "):
        compiled(step, *inputs, backend=swapping("sign", "abs"), verify=True).run(*inputs)
    assert torch.is_grad_enabled()


def test_a_fault_in_one_of_inductors_passes_is_found():
    def blend(x, a):
        blended = x.add(a @ a, alpha=0.5)
        return blended.t()

    inputs = torch.randn(4, 4), torch.randn(4, 4)
    assert_runs_like(blend, compiled(blend, *inputs, verify=True).run, *inputs)

    def drop_alpha(graph):
        for node in graph.find_nodes(op="call_function", target=torch.ops.aten.mul.Tensor):
            node.replace_all_uses_with(node.args[0])

    with pytest.raises(VerificationError, match="alpha=0.5"):
        compiled(blend, *inputs, verify=True, options=(("post_grad_custom_pre_pass", drop_alpha),)).run(*inputs)
