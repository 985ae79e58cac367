"""A second process neither traces nor compiles, and notices each kind of change that a running one does."""

import json
import os
import subprocess
import sys

import changing_programs
import pytest

NAMES = list(changing_programs.PROGRAMS)


def run(folder, *arguments, **variables):
    environment = {**os.environ, "TRACER_CACHE_DIR": str(folder), **variables}
    command = [sys.executable, "-W", "error::UserWarning", *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    seeds = {"cold": "1", "warm": "1", "changed": "2"}
    return {phase: run(folder, changing_programs.__file__, phase, PYTHONHASHSEED=seed) for phase, seed in seeds.items()}


def test_a_warm_process_never_imports_the_interpreter(runs):
    assert runs["cold"]["traced"] and not runs["warm"]["traced"]


@pytest.mark.parametrize("name", NAMES)
def test_an_unchanged_program_is_loaded(runs, name):
    cold, warm = (runs[phase]["programs"][name] for phase in ("cold", "warm"))
    assert set(cold["outcomes"]) == {"stored"}
    assert warm["outcomes"] == ["loaded"] * len(cold["outcomes"])
    assert cold["actual"] == warm["actual"] == warm["expected"]


@pytest.mark.parametrize("name", NAMES)
def test_a_change_is_noticed(runs, name):
    cold, changed = (runs[phase]["programs"][name] for phase in ("cold", "changed"))
    assert changed["expected"] != cold["expected"], "the change has no effect, so this would test nothing"
    assert changed["actual"] == changed["expected"]


TRAINING = """
import json, sys, torch, tracer
from tracer import events

def step(x):
    loss = (x @ weight).relu().sum()
    loss.backward()
    with torch.no_grad():
        weight.sub_(weight.grad, alpha=0.5)
    weight.grad = None
    return loss.item()

weight, outcomes = torch.ones(4, 4, requires_grad=True), []
events.listeners.append(lambda event: isinstance(event, events.Compiled) and outcomes.append(event.segment.storage))
loss = tracer.trace(step)(torch.ones(2, 4))
heavy = [name for name in ("sympy", "torch._dynamo", "torch._inductor.compile_fx", "rich") if name in sys.modules]
print(json.dumps({"result": [loss, weight.sum().item()], "outcomes": outcomes, "heavy": heavy}))
"""


def test_inductors_kernels_run_without_inductor(tmp_path):
    cold = run(tmp_path, "-W", "default", "-c", TRAINING)
    warm = run(tmp_path, "-c", TRAINING, TORCHINDUCTOR_CACHE_DIR=str(tmp_path / "empty"), PATH="")
    assert (cold["result"], cold["outcomes"]) == ([32.0, 0.0], ["stored"])
    assert warm == {"result": [32.0, 0.0], "outcomes": ["loaded"], "heavy": []}


LAYERS = """
import json, sys, torch, tracer
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(*(layer for _ in range(48) for layer in (nn.Linear(4, 4), nn.SiLU())), getattr(nn, sys.argv[1])())
x = torch.ones(2, 4)
gradients = [torch.autograd.grad(run(x).sum(), model[-3].weight) for run in (tracer.trace(model), model)]
print(json.dumps([name for name in ("sympy", "torch._inductor.compile_fx") if name in sys.modules]))
torch.testing.assert_close(*gradients)
"""


def test_a_copied_cache_serves_training_and_another_head_without_a_compiler(tmp_path):
    (first := tmp_path / "first").mkdir()
    assert run(first, "-c", LAYERS, "Tanh") == ["sympy", "torch._inductor.compile_fx"]
    moved, bare = first.rename(tmp_path / "moved"), {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "empty"), "PATH": ""}
    assert run(moved, "-c", LAYERS, "Tanh", **bare) == []
    assert run(moved, "-c", LAYERS, "Sigmoid", **bare) == ["sympy"]


OPERATORS = """
import json, sys, torch, tracer

factor = float(sys.argv[1])
library = torch.library.Library("edited", "DEF")
library.define("composite(Tensor x) -> Tensor")
library.impl("composite", lambda x: x * factor, "CompositeImplicitAutograd")
library.define("opaque(Tensor x) -> Tensor")
library.impl("opaque", torch.clone, "CompositeExplicitAutograd")
torch.library.register_fake("edited::opaque", torch.empty_like)
torch.library.register_autograd("edited::opaque", lambda context, gradient: gradient * factor)

x = torch.ones((), requires_grad=True)
tracer.trace(lambda x: torch.ops.edited.opaque(x) + 1, fullgraph=True)(x).backward()
y = tracer.trace(lambda x: torch.ops.edited.composite(x) + 1, fullgraph=True)(x.detach())
print(json.dumps([x.grad.item(), y.item()]))
"""


def test_an_edit_of_a_custom_operator_is_noticed(tmp_path):
    assert [run(tmp_path, "-W", "default", "-c", OPERATORS, factor) for factor in "23"] == [[2, 3], [3, 4]]
