"""Hooks on temporaries, selective checkpointing, and gradients that come and go."""

import functools

import pytest
import torch
from every_backend import whole
from torch import nn
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts

from differential import case, compare_scenario, probe

ADDMM = torch.ops.aten.addmm.default


def clipped(weight):
    hidden = weight * 3
    hidden.register_hook(lambda grad: grad.clamp(-0.1, 0.1))
    return hidden, hidden.square().sum() + hidden.add(1).sum()


@whole
def test_a_hook_that_only_computes(jit):
    weight = torch.randn(4, requires_grad=True)
    jit(lambda: clipped(weight)[1])().backward()
    jit(lambda: clipped(weight)[1].backward())()
    return weight.grad


@case(breaks=["tensor-state"])
def test_a_hooked_tensor_that_escapes_gets_the_real_hook(jit):
    hidden, loss = jit(clipped)(torch.randn(4, requires_grad=True))
    return torch.autograd.grad(loss, hidden)


@case(breaks=["tensor-state"])
def test_a_hook_with_effects_or_a_handle_is_a_break(jit):
    weight, seen = torch.randn(4, requires_grad=True), []

    @jit
    def loss():
        first, second = weight * 2, weight * 3
        first.register_hook(seen.append)
        handle = second.register_hook(torch.neg)
        handle.remove()
        return probe(first * second).sum()

    loss().backward()
    return weight.grad, seen


@case(breaks=["tensor-state"])
def test_second_derivatives_go_through_the_hook_on_a_result_that_its_operator_saves(jit):
    @jit
    def penalty(x):
        y = x.tanh()
        y.register_hook(lambda grad: grad / 2)
        return y.square().sum()

    x = torch.randn(4, requires_grad=True)
    torch.autograd.grad(penalty(x), x, create_graph=True)[0].square().sum().backward()
    return x.grad


@case(whole=True)
def test_a_hook_on_the_result_of_a_custom_operator_that_saves_nothing(jit):
    weight = torch.randn(4, requires_grad=True)

    @jit
    def loss():
        hidden = probe(weight * 2)
        hidden.register_hook(torch.neg)
        return hidden.square().sum()

    loss().backward()
    return weight.grad


@torch.library.custom_op("tests::saving_exp", mutates_args=())
def saving_exp(x: torch.Tensor) -> torch.Tensor:
    return x.exp()


saving_exp.register_fake(torch.empty_like)
saving_exp.register_autograd(
    lambda ctx, grad: grad * ctx.saved_tensors[0],
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(output),
)


@case(breaks=["tensor-state"])
def test_a_hook_on_a_result_that_a_custom_operator_saves(jit):
    @jit
    def penalty(x):
        y = saving_exp(x)
        y.register_hook(lambda grad: grad / 2)
        return y.square().sum()

    x = torch.randn(4, requires_grad=True)
    torch.autograd.grad(penalty(x), x, create_graph=True)[0].square().sum().backward()
    return x.grad


def keep_products(context, op, *args, **kwargs):
    return CheckpointPolicy.MUST_SAVE if op == ADDMM else CheckpointPolicy.PREFER_RECOMPUTE


@pytest.mark.parametrize("policy", [[ADDMM], keep_products], ids=["list", "function"])
def test_a_selective_checkpoint_keeps_what_its_policy_names(policy):
    def scenario(jit):
        block = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 4))
        contexts = functools.partial(create_selective_checkpoint_contexts, policy)
        jit(lambda x: checkpoint(block, x, use_reentrant=False, context_fn=contexts).sum())(
            torch.randn(3, 4)
        ).backward()
        return block

    capture = compare_scenario(scenario)
    tags = [node.meta["recompute"].name for node in capture.graphs[0].graph.nodes if "recompute" in node.meta]
    assert capture.is_whole and tags == ["MUST_SAVE", "PREFER_RECOMPUTE", "MUST_SAVE"]
    assert compare_scenario(scenario, backend="aot_eager").is_whole


def test_a_step_in_which_other_parameters_have_a_gradient_each_time():
    def run(steps):
        def scenario(jit):
            parameters = [nn.Parameter(torch.randn(3, 2 + index % 2)) for index in range(10)]
            optimizer = torch.optim.AdamW(parameters)
            step = jit(optimizer.step)
            for _ in range(steps):
                for each in parameters:
                    each.grad = torch.randn_like(each) if torch.rand(()) < 0.6 else None
                step()
            return parameters, optimizer

        return compare_scenario(scenario)

    capture = run(50)
    assert capture.compilations <= 14 and not capture.fallbacks, capture


def test_accumulating_gradients_stays_one_graph_however_often_it_recompiles():
    def scenario(jit):
        layer = nn.Linear(3, 1)
        accumulate = jit(lambda x: layer(x.float()).sum().backward())
        for dtype in (torch.float32, torch.float64, torch.int64, torch.int32):
            layer.zero_grad()
            for _ in range(2):
                accumulate(torch.ones(2, 3, dtype=dtype))
        return layer

    assert compare_scenario(scenario).is_whole


@case(breaks=["tensor-state"])
def test_two_hooks_run_in_their_order(jit):
    weight = torch.randn(4, requires_grad=True)

    @jit
    def loss():
        hidden = weight * 2
        hidden.register_hook(lambda grad: grad + 1)
        hidden.register_hook(lambda grad: grad * 3)
        return probe(hidden).square().sum()

    loss().backward()
    return weight.grad


@case(whole=True, compiles=1)
def test_equal_blocks_that_each_have_their_own_hook_share_a_graph(jit):
    def block():
        layer = nn.Linear(4, 4)
        layer.register_forward_hook(lambda module, args, result: result + layer.bias)
        return layer

    return [jit(block())(torch.ones(4)) for _ in range(4)]


@whole
def test_whether_a_temporary_has_a_history(jit):
    def program(x):
        y = x * 2
        return (y + 1 if y.grad_fn is not None else y - 1), (y if y.grad_fn else -y), y.detach().grad_fn is None

    return [jit(program)(torch.ones(2, requires_grad=flag)) for flag in (True, False)]
