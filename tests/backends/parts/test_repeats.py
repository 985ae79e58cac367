"""A repeated block is compiled once, and the chain of parts does what the whole graph would."""

import copy
import functools

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import tracer
from tracer.backends import choice
from tracer.backends.parts.repeats import computing_nodes

pytestmark = pytest.mark.filterwarnings("error::tracer.TracerWarning")


@pytest.fixture
def handed(monkeypatch):
    """The size of each graph that a backend is asked to compile."""
    sizes, find = [], choice._backend_module

    class Counting:
        def __init__(self, name):
            self.backend = find(name)

        def compile_jobs(self, jobs, settings):
            sizes.extend(len(computing_nodes(job.module)) for job in jobs)
            return self.backend.compile_jobs(jobs, settings)

    monkeypatch.setattr(choice, "_backend_module", Counting)
    return sizes


def traced(function, backend="aot_eager", **settings):
    return tracer.trace(function, backend=backend, fullgraph=True, **settings)


class Block(nn.Module):
    def __init__(self, index, dropout):
        super().__init__()
        self.index, self.dropout = index, dropout
        self.norm, self.qkv, self.out = nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(8, 8)
        self.statistics = nn.BatchNorm1d(5)

    def forward(self, x, gates):
        q, k, v = (part.unflatten(-1, (2, -1)).transpose(1, 2) for part in self.qkv(self.norm(x)).chunk(3, -1))
        mixed = (q @ k.mT).softmax(-1) @ v
        mixed = F.dropout(self.out(mixed.transpose(1, 2).flatten(2)), self.dropout)
        return x + self.statistics(mixed) * gates[self.index], k


class Stack(nn.Module):
    def __init__(self, depth, dropout=0.0):
        super().__init__()
        self.blocks = nn.ModuleList(Block(index, dropout) for index in range(depth))
        self.gates = nn.Parameter(torch.rand(depth, 8))
        self.last = torch.tanh

    def forward(self, x, with_keys=False):
        keys = []
        for block in self.blocks:
            x, key = block(x, self.gates)
            keys.append(key)
        return (self.last(x), keys) if with_keys else self.last(x)


def twins(depth, **options):
    torch.manual_seed(0)
    model = Stack(depth, **options).double()
    return model, copy.deepcopy(model), torch.randn(3, 5, 8, dtype=torch.float64)


def state(model):
    return model.state_dict(), [each.grad for each in model.parameters()]


@pytest.mark.parametrize("depth", [8, 9])
def test_layers_that_differ_in_an_index_are_compiled_once(handed, depth):
    ours, theirs, x = twins(depth)
    with torch.no_grad():
        actual, expected = traced(ours)(x, True), theirs(x, True)
    torch.testing.assert_close((actual, state(ours)), (expected, state(theirs)), check_stride=True)
    assert 0 < sum(handed) < 80


def test_backward_through_shared_layers_with_dropout(handed):
    ours, theirs, x = twins(10, dropout=0.25)
    outcomes = []
    for model, run in ((ours, traced(ours, "inductor")), (theirs, theirs)):
        torch.manual_seed(1)
        given = x.clone().requires_grad_()
        run(given).square().sum().backward()
        (slope,) = torch.autograd.grad(run(given).sum(), given, create_graph=True)
        slope.square().sum().backward()
        outcomes.append((given.grad, state(model), torch.rand(1)))
    torch.testing.assert_close(*outcomes)
    assert 0 < sum(handed) < 80


def test_a_whole_step_compiles_one_block_and_its_update(handed):
    def stepper(model):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9, weight_decay=0.1)

        def step(x):
            optimizer.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            optimizer.step()
            return loss

        return step

    ours, theirs, x = twins(10)
    step, plain = traced(stepper(ours)), stepper(theirs)
    for _ in range(2):
        handed.clear()
        torch.testing.assert_close((step(x), state(ours)), (plain(x), state(theirs)), check_stride=True)
        assert 0 < sum(handed) < 160


def test_symbolic_sizes_share_the_block_too(handed):
    ours, theirs, _ = twins(8)
    run = traced(ours.eval(), dynamic=True)
    with torch.no_grad():
        for rows in (3, 7):
            x = torch.randn(rows, 5, 8, dtype=torch.float64)
            torch.testing.assert_close(run(x), theirs.eval()(x))
    assert 0 < sum(handed) < 100


def recurrent(inputs, weight):
    hidden, outputs = torch.zeros_like(inputs[0]), []
    for x in (inputs * 2).unbind():
        hidden = torch.tanh(x + hidden @ weight) * 0.9 + hidden * 0.1
        outputs.append(hidden)
    return (torch.stack(outputs) * 3).sin().sum()


def test_a_hand_written_rnn_with_gradients(handed):
    inputs, weight = torch.randn(101, 2, 4, requires_grad=True), (torch.randn(4, 4) / 4).requires_grad_()
    gradients = [torch.autograd.grad(run(inputs, weight), (inputs, weight)) for run in (traced(recurrent), recurrent)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)
    assert 0 < sum(handed) < 150


def solve(position, velocity, turns):
    for _ in range(turns):
        velocity.sub_(0.01 * position.sin())
        position = position + 0.01 * velocity
    return position


def test_another_number_of_turns_compiles_nothing(handed):
    for turns in (203, 401):
        handed.clear()
        position, velocity = torch.randn(2, 16).unbind()
        ours, theirs = velocity.clone(), velocity.clone()
        actual = traced(solve, "inductor", dynamic=False)(position, ours, turns)
        torch.testing.assert_close((actual, ours), (solve(position, theirs, turns), theirs), rtol=1e-4, atol=1e-4)
        assert 0 < sum(handed) < 60 if turns == 203 else handed == []


def test_turns_that_differ_in_a_constant_are_not_confused(handed):
    def ramp(x):
        for turn in range(60):
            x = (x * (1.0 if turn != 37 else -1.0)).sin() + (0.0 if turn % 20 else 1)
        return x

    x = torch.randn(4)
    torch.testing.assert_close(traced(ramp)(x), ramp(x))
    assert handed


def test_a_view_that_crosses_the_cuts_stays_one(handed):
    def accumulate(x):
        total = (x + 1).cos().exp()
        first = total[0]
        for _ in range(40):
            total.mul_(0.9).add_(first.sin())
            x = x + total
        return total, first, x

    x = torch.randn(3, 3)
    actual = traced(accumulate)(x)
    torch.testing.assert_close(actual, accumulate(x))
    assert actual[1]._base is actual[0] and handed


def test_a_recurrence_takes_no_exponential_time_to_lower(monkeypatch):
    from torch._inductor.ops_handler import OpCounterCSE

    def mix(a, b):
        for _ in range(14):
            a, b = 0.5 * (a + b), a * b - 0.25
        return a - b

    walks, load = [], OpCounterCSE.load
    monkeypatch.setattr(OpCounterCSE, "load", lambda *args: walks.append(None) or load(*args))
    pair = torch.rand(3, requires_grad=True), torch.rand(3, requires_grad=True)
    torch.testing.assert_close(*(torch.autograd.grad(run(*pair).sum(), pair) for run in (traced(mix, "inductor"), mix)))
    assert len(walks) < 5_000


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_parts_run_under_the_modes_that_traced_code_has_set(handed, mode):
    layers = nn.Sequential(*(layer for _ in range(96) for layer in (nn.Linear(4, 4), nn.SiLU())))

    def run(x):
        with mode():
            return layers(x)

    x = torch.randn(2, 4)
    actual, expected = traced(run)(x), run(x)
    torch.testing.assert_close(actual, expected)
    assert (actual.requires_grad, actual.is_inference()) == (expected.requires_grad, expected.is_inference())
    assert 0 < sum(handed) < 110


@pytest.mark.parametrize(
    "wrap",
    [torch.compiler.nested_compile_region, lambda block: functools.partial(checkpoint, block, use_reentrant=False)],
)
def test_blocks_that_the_program_marks_or_checkpoints(handed, wrap):
    def block(x, weight):
        for _ in range(4):
            x = (x @ weight).sin() + x
        return x

    def run(x, block=wrap(block)):
        for weight in weights:
            x = block(x, weight) * 0.5
        return x.sum()

    weights, x = [(torch.randn(3, 3) / 9).requires_grad_() for _ in range(48)], torch.randn(2, 3)
    torch.testing.assert_close(*(torch.autograd.grad(each(x), weights) for each in (traced(run), run)))
    assert 0 < sum(handed) < 130


def test_blocks_are_equal_wherever_their_source_stands(handed):
    source = "def run(x):\n" + "    x = (x * 0.5).sin() + x.flip(0)\n" * 32 + "    return x"
    namespace, x = {}, torch.randn(4)
    exec(source, namespace)
    torch.testing.assert_close(traced(namespace["run"])(x), namespace["run"](x))
    assert handed == [32]


def test_a_view_stays_behind_a_write_to_its_index(handed):
    def walk(x, rows, index):
        taken = []
        for _ in range(6):
            for _ in range(9):
                x = x.sin() * 2 + 1 - x
            index += 1
            taken.append(rows.narrow(0, index, 1) + x)
        return taken

    x, rows = torch.randn(2), torch.randn(9, 2)
    actual = tracer.trace(walk, backend="aot_eager")(x, rows, torch.tensor(0))
    torch.testing.assert_close(actual, walk(x, rows, torch.tensor(0)))
    assert handed


def test_residual_blocks_of_images_are_compiled_once_and_keep_their_strides(handed):
    class Residual(nn.Module):
        def __init__(self):
            super().__init__()
            self.steps = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.Tanh())

        def forward(self, x):
            return x + self.steps(x)

    torch.manual_seed(0)
    model, x = nn.Sequential(*(Residual() for _ in range(24))).eval(), torch.randn(2, 4, 6, 6)
    with torch.no_grad():
        torch.testing.assert_close(traced(model, "inductor")(x), model(x), check_stride=True, rtol=1e-4, atol=1e-4)
    assert 0 < sum(handed) < 100
