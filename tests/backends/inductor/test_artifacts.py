import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from jobs import assert_runs_like, call, compiled, reloaded

from tracer.backends import environment_key
from tracer.disk_cache import artifacts
from tracer.settings import Settings

LOAD = """
import sys, torch
from tracer.backends import check_settings, environment_key
from tracer.disk_cache import artifacts
from tracer.settings import Settings

check_settings(Settings())
data, inputs, key = torch.load(sys.argv[1], weights_only=False)
assert environment_key(Settings()) == key, environment_key(Settings())
results = artifacts.loads(data).load()(*inputs)
heavy = [name for name in ("torch._inductor", "torch._dynamo", "sympy") if name in sys.modules]
torch.save((results, inputs, heavy), sys.argv[1])
"""


def step(n, x, weight, rate):
    hidden = F.linear(x, weight).sort()[0]
    loss = (hidden * call(torch.tensor, [float(i * i) for i in range(12)])).tanh().sum() / n
    (gradient,) = call(torch.autograd.grad, loss, [weight])
    call(torch._C._set_grad_enabled, False)
    weight.add_(gradient, alpha=-rate)
    call(torch._C._set_grad_enabled, True)
    return loss.item(), hidden.detach().nonzero()


def step_inputs(n, rate):
    torch.manual_seed(n)
    return n, torch.randn(n, 4) / 50, torch.randn(12, 4, requires_grad=True), rate


def test_a_training_step_loads_in_another_process_without_any_compiler(tmp_path):
    graph = compiled(step, *step_inputs(5, 0.1))
    path = tmp_path / "message"
    torch.save((artifacts.dumps(graph.save()), step_inputs(9, 0.3), environment_key(Settings())), path)
    environment = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "empty")}
    subprocess.run([sys.executable, "-c", LOAD, path], check=True, env=environment)
    results, inputs, heavy = torch.load(path, weights_only=False)
    expected_inputs = step_inputs(9, 0.3)
    expected = step(*expected_inputs)
    torch.testing.assert_close((results, inputs), (expected, expected_inputs), rtol=1e-4, atol=1e-5)
    assert heavy == []
    assert not (tmp_path / "empty").exists()


def test_loaded_code_raises_versions_and_leaves_the_environment_alone():
    graph = compiled(step, *step_inputs(5, 0.1))
    variables = dict(os.environ)
    run = reloaded(graph)
    inputs = step_inputs(6, 0.2)
    run(*inputs)
    assert inputs[2]._version > 0 and torch.is_grad_enabled()
    assert os.environ == variables


@pytest.mark.parametrize("attempt", ["first", "from torch's cache"])
def test_a_graph_with_a_backward_is_stored_whole(attempt):
    def program(n, x, scale):
        return x.sin() * scale, x[1]

    run = reloaded(compiled(program, 5, torch.randn(5, requires_grad=True), 2.0))
    x = torch.randn(8, requires_grad=True)
    assert_runs_like(program, run, 8, x, 3.0)
    result, view = run(8, x, 3.0)
    for _ in range(2):
        torch.testing.assert_close(torch.autograd.grad(result.sum(), x, retain_graph=True)[0], 3 * x.cos())
    assert view._base is x


def test_a_graph_that_depends_on_a_users_pass_is_not_stored():
    assert compiled(lambda x: x + 1, torch.ones(4), options=(("post_grad_custom_pre_pass", id),)).save is None


def test_the_key_follows_what_code_depends_on(monkeypatch):
    from torch._inductor import config

    keys = [environment_key(Settings())]
    keys.append(environment_key(Settings(mode="max-autotune")))
    keys.append(environment_key(Settings(options=(("fallback_random", True),))))
    with config.patch({"cpp.simdlen": 1}):
        keys.append(environment_key(Settings()))
    with torch.backends.mkldnn.flags(enabled=False):
        keys.append(environment_key(Settings()))
    with monkeypatch.context() as patch:
        patch.setenv("TORCHINDUCTOR_FREEZING", "1")
        keys.append(environment_key(Settings()))
    assert len(set(keys)) == len(keys)
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", "elsewhere")
    assert environment_key(Settings()) == keys[0]
