"""Optimizers and schedulers are traced as ordinary Python, and stop compiling however long they run."""

import copy
import inspect
import io
import math

import pytest
import torch
from torch import nn, optim
from torch.optim import lr_scheduler

import tracer
from differential import Capture, compare_scenario
from examples.gpt import GPT, Training, sample_batch
from examples.shampoo import Shampoo

DENSE = [
    cls
    for cls in vars(optim).values()
    if isinstance(cls, type) and cls not in (optim.Optimizer, optim.SparseAdam, optim.LBFGS)
]
FORMS = [
    pytest.param(cls, {form: True} if form else {}, id=f"{cls.__name__}-{form or 'loop'}")
    for cls in DENSE
    for form in ("", "foreach", "fused")
    if not form or form in inspect.signature(cls).parameters
]


def parameters():
    return [nn.Parameter(torch.randn(3, 4)), nn.Parameter(torch.randn(2, 2))]


def descend(step, optimizer, count, between=lambda: None):
    for _ in range(count):
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                parameter.grad = torch.randn_like(parameter)
        step()
        between()
    return [group["params"] for group in optimizer.param_groups], optimizer


@pytest.mark.parametrize(("cls", "form"), FORMS)
def test_every_dense_optimizer_under_a_changing_rate(cls, form):
    def scenario(jit):
        optimizer = cls(parameters(), lr=0.01, **form)
        scheduler = lr_scheduler.ExponentialLR(optimizer, 0.9)
        return descend(jit(optimizer.step), optimizer, 10, scheduler.step)

    capture = compare_scenario(scenario)
    assert capture.is_whole and capture.compilations <= 3, capture


SCHEDULES = {
    "step": lambda o: lr_scheduler.StepLR(o, 3),
    "multi-step": lambda o: lr_scheduler.MultiStepLR(o, [4, 9]),
    "linear": lambda o: lr_scheduler.LinearLR(o, total_iters=8),
    "polynomial": lambda o: lr_scheduler.PolynomialLR(o, 30, power=2),
    "lambda": lambda o: lr_scheduler.LambdaLR(o, lambda step: min((step + 1) / 5, (step + 1) ** -0.5)),
    "cosine": lambda o: lr_scheduler.CosineAnnealingLR(o, 40),
    "restarts": lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 6),
    "cyclic": lambda o: lr_scheduler.CyclicLR(o, 0.01, 0.1, step_size_up=4),
    "one cycle": lambda o: lr_scheduler.OneCycleLR(o, 0.1, total_steps=40),
    "sequential": lambda o: lr_scheduler.SequentialLR(
        o, [lr_scheduler.LinearLR(o, total_iters=5), lr_scheduler.CosineAnnealingLR(o, 40)], [5]
    ),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedulers_inside_the_step(name):
    def scenario(jit):
        optimizer = optim.SGD(parameters(), lr=0.1, momentum=0.9)
        scheduler = SCHEDULES[name](optimizer)

        @jit
        def step():
            optimizer.step()
            scheduler.step()

        return descend(step, optimizer, 30), scheduler.get_last_lr(), scheduler.last_epoch

    capture = compare_scenario(scenario)
    assert capture.is_whole and capture.compilations <= 7, capture


def test_state_hooks_and_groups_that_come_later():
    def scenario(jit):
        optimizer, seen = optim.Adam(parameters(), lr=0.1), []
        step = jit(optimizer.step)
        descend(step, optimizer, 2)
        saved = copy.deepcopy(optimizer.state_dict())
        optimizer.register_step_pre_hook(lambda *_: seen.append("before"))
        descend(step, optimizer, 2)
        optimizer.load_state_dict(saved)
        optimizer.register_step_post_hook(lambda *_: seen.append("after"))
        optimizer.add_param_group({"params": parameters(), "lr": 0.5, "amsgrad": True})
        return descend(step, optimizer, 3), seen

    assert compare_scenario(scenario).is_whole


@pytest.mark.parametrize("cls", [optim.SGD, optim.LBFGS])
def test_closures(cls):
    def scenario(jit):
        weight = nn.Parameter(torch.randn(3))
        optimizer = cls([weight], lr=0.1, **({"max_iter": 3} if cls is optim.LBFGS else {}))

        def closure():
            optimizer.zero_grad()
            loss = (weight - 1).pow(4).sum()
            loss.backward()
            return loss

        step = jit(optimizer.step)
        return [step(closure) for _ in range(3)], weight

    capture = compare_scenario(scenario)
    assert capture.is_whole if cls is optim.SGD else set(capture.breaks) == {"tensor-branch"}, capture


class Lookahead(optim.Optimizer):
    """In the manner of older third-party optimizers: Python counters, `.data`, `.item()` and a periodic branch."""

    def __init__(self, params):
        super().__init__(params, {"lr": 0.1})

    def step(self):
        for group in self.param_groups:
            for p in group["params"]:
                state = self.state[p]
                if not state:
                    state.update(step=0, squares=torch.zeros_like(p.data), slow=p.data.clone())
                state["step"] += 1
                state["squares"].mul_(0.99).addcmul_(p.grad.data, p.grad.data, value=0.01)
                rate = group["lr"] * math.sqrt(1 - math.pow(0.99, state["step"])) / state["step"] ** 0.25
                rate *= min(1.0, p.data.norm().item() / max(p.grad.norm().item(), 1e-6))
                p.data.addcdiv_(p.grad.data, state["squares"].sqrt().add_(1e-8), value=-rate)
                if state["step"] % 4 == 0:
                    p.data = state["slow"].lerp_(p.data, 0.5).clone()


@pytest.mark.parametrize("backend", [{}, {"backend": "aot_eager"}], ids=["graph", "aot"])
@pytest.mark.parametrize("make", [Lookahead, lambda params: Shampoo(params, lr=0.01, block=2, frequency=3)])
def test_a_hand_written_optimizer_costs_a_segment_for_each_side_of_a_branch(make, backend):
    def scenario(jit):
        optimizer = make(parameters()[1:])
        return descend(jit(optimizer.step), optimizer, 14)

    capture = compare_scenario(scenario, tolerance=1e-4, **backend)
    assert not capture.breaks and not capture.fallbacks and len(capture.recompiles) <= 3, capture


def test_200_steps_follow_eagers_loss_curve_across_a_checkpoint():
    text = torch.arange(400) * 7 % 31

    def train(wrap):
        torch.manual_seed(0)
        losses, saved = [], None
        for _ in range(2):
            training = Training(GPT(vocabulary=31, width=16, depth=1), steps=200)
            parts = training.model, training.optimizer, training.scheduler
            for part, state in zip(parts, torch.load(io.BytesIO(saved)) if saved else ()):
                part.load_state_dict(state)
            step = wrap(training.step)
            for _ in range(100):
                step(*sample_batch(text, batch=4, length=8))
            torch.save([part.state_dict() for part in parts], file := io.BytesIO())
            losses, saved = losses + training.losses, file.getvalue()
        return torch.tensor(losses)

    capture, expected = Capture(), train(lambda step: step)
    assert expected[-1] < expected[0] - 0.5
    torch.testing.assert_close(train(tracer.trace(backend=capture, fullgraph=True)), expected)
    assert capture.runs == 200 and capture.compilations <= 3
    torch.testing.assert_close(train(tracer.trace(backend="aot_eager", fullgraph=True)), expected, rtol=1e-3, atol=1e-3)


def test_a_python_counter_is_an_input_from_the_first_time_that_it_is_added_to():
    def scenario(jit):
        state = {"step": 0}

        @jit
        def step(x):
            state["step"] += 1
            return x / (1 - 0.9 ** state["step"])

        return [step(torch.ones(2)) for _ in range(5)], state

    assert compare_scenario(scenario).compilations == 1


def test_helpers_under_torch_compile_join_the_graph():
    def scenario(jit):
        normalise, layer = torch.compile(lambda x: x / x.norm(), backend="eager"), nn.Linear(2, 2)
        compiled = torch.compile(layer, backend="eager")
        return jit(lambda x: compiled(normalise(x + 1)) * 2)(torch.ones(2))

    assert compare_scenario(scenario).is_whole


@pytest.mark.parametrize("form", [{}, {"fused": True}])
def test_an_optimizer_is_whole_after_torch_compile_has_patched_it(form):
    torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))

    def scenario(jit):
        optimizer = optim.Adam(parameters(), **form)
        return descend(jit(optimizer.step), optimizer, 3)

    assert compare_scenario(scenario).is_whole
