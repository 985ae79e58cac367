import random
import threading

import pytest
import torch
import torch.nn.functional as F
from jobs import assert_runs_like, call, compiled, make_job

import tracer
from tracer.backends import compile_graph
from tracer.settings import Settings
from tracer.torch_compat.modes import current_modes

both = pytest.mark.parametrize("backend", ["inductor", "aot_eager"])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def train_step(weight, momentum, x, rate):
    loss = F.linear(x, weight).tanh().sum()
    (gradient,) = call(torch.autograd.grad, loss, [weight])
    call(torch._C._set_grad_enabled, False)
    momentum.mul_(0.9).add_(gradient)
    weight.add_(momentum, alpha=-rate)
    call(torch._C._set_grad_enabled, True)
    return loss.detach(), gradient.detach(), loss.item() * 2


def training_inputs(rate=0.1):
    return torch.randn(3, 4, requires_grad=True), torch.randn(3, 4), torch.randn(5, 4), rate


@pytest.mark.parametrize("backend", ["inductor", "aot_eager", "eager"])
def test_a_training_step_with_a_changing_rate(backend):
    run = compiled(train_step, *training_inputs(), backend=backend).run
    for rate in (0.1, 0.37):
        assert_runs_like(train_step, run, *training_inputs(rate), rtol=1e-5, atol=1e-5)
        assert torch.is_grad_enabled()


@pytest.mark.parametrize("attempt", ["first", "from torch's cache"])
def test_a_bare_call_raises_versions_and_shows_its_code(attempt):
    graph = compiled(train_step, *training_inputs())
    weight, momentum, x, rate = training_inputs()
    stale = (weight * weight).sum()
    graph.run(weight, momentum, x, rate)
    assert weight._version > 0 and momentum._version > 0 and x._version == 0
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()
    assert graph.run.__globals__["call"].__qualname__ == "call"
    assert "def call(" in graph.code()


def test_compiling_leaves_the_job_and_the_process_as_they_were():
    def program(x, weight):
        x.t_()
        return F.dropout(x @ weight, 0.5) + torch.rand_like(x)

    x, weight = torch.randn(4, 4), torch.randn(4, 4)
    job = make_job(program, x, weight)
    before = str(job.module.graph), [dict(node.meta) for node in job.module.graph.nodes], current_modes()
    state, python_state = torch.get_rng_state(), random.getstate()
    compile_graph(job, Settings())
    assert (str(job.module.graph), [node.meta for node in job.module.graph.nodes], current_modes()) == before
    assert torch.equal(torch.get_rng_state(), state) and random.getstate() == python_state
    assert x.stride() == (4, 1)


def test_other_threads_keep_their_random_stream_and_are_not_compiling():
    drawn, compiling = [], []

    def draw():
        drawn.append(torch.rand(()).item())
        compiling.append(torch.compiler.is_compiling())

    def draw_on_another_thread(graph):
        go.set()
        thread.join()

    go = threading.Event()
    thread = threading.Thread(target=lambda: go.wait(120) and draw())
    thread.start()
    compiled(lambda x: x + 1, torch.ones(4), options=(("post_grad_custom_pre_pass", draw_on_another_thread),))
    draw()
    torch.manual_seed(0)
    assert drawn == [torch.rand(()).item(), torch.rand(()).item()]
    assert compiling == [False, False]


@both
@pytest.mark.parametrize("attempt", ["first", "from torch's cache"])
def test_gradients_flow_and_a_graph_can_be_retained(backend, attempt):
    def program(x, weight, scale):
        return F.linear(x, weight).sin() * scale

    x, weight = torch.randn(5, 4), torch.randn(3, 4, requires_grad=True)
    graph = compiled(program, x, weight, 2.0, backend=backend)
    (result,) = graph.run(x, weight, 3.0)
    expected = torch.autograd.grad(program(x, weight, 3.0).sum(), weight)
    for _ in range(2):
        torch.testing.assert_close(torch.autograd.grad(result.sum(), weight, retain_graph=True), expected)
    assert "cos" in graph.code()


@both
def test_outputs_that_are_views_of_inputs_stay_so(backend):
    x = torch.zeros(2, 3)
    view, same = compiled(lambda x: (x[1], x), x, backend=backend).run(x)
    assert view._base is x and same is x


@both
def test_one_graph_serves_every_size(backend):
    def program(n, x):
        return (x * n).sum(0), n + 1

    run = compiled(program, 5, torch.randn(5, 3), backend=backend).run
    for n in (5, 9):
        assert_runs_like(program, run, n, torch.randn(n, 3))


@pytest.mark.parametrize("attempt", ["first", "from torch's cache"])
def test_guards_that_inductor_adds_reach_the_shape_environment(attempt):
    job = make_job(lambda n, x: x.sum(), 7, torch.ones(7))
    compile_graph(job, Settings())
    assert any("4096" in str(guard.expr) for guard in job.shape_env.guards)


def test_a_size_that_guards_have_pinned_is_a_constant():
    job = make_job(lambda n, x: x + (n - 3), 4, torch.ones(4))
    (size,) = (node.meta["value"] for node in job.module.graph.nodes if node.name == "x0")
    assert size == 4
    assert compile_graph(job, Settings()).run(4, torch.ones(4))[0].tolist() == [2] * 4


@both
def test_what_is_assumed_about_data_dependent_sizes_is_checked(backend):
    def program(x, y):
        picked = x[x > 0]
        total = (x > 0).sum().item()
        call(torch._check, picked.size(0) == 2)
        return picked + y, total * 2, total > 1, x.max().item() > 0.5

    x, y = torch.tensor([1.0, -1, 2]), torch.ones(2)
    run = compiled(program, x, y, backend=backend).run
    assert_runs_like(program, run, x, y)
    with pytest.raises((RuntimeError, AssertionError)):
        run(torch.ones(3), y)


@both
def test_autocast_inside_and_around_a_graph(backend):
    def program(x):
        low = x @ x
        call(torch.set_autocast_enabled, "cpu", False)
        high = x @ x
        call(torch.set_autocast_enabled, "cpu", True)
        return low, high

    x = torch.randn(4, 4)
    with torch.autocast("cpu"):
        low, high = assert_runs_like(program, compiled(program, x, backend=backend).run, x)
        assert torch.is_autocast_enabled("cpu")
    assert (low.dtype, high.dtype) == (torch.bfloat16, torch.float32)


def test_inference_mode():
    def program(x):
        return x.add_(1) * 2

    with torch.inference_mode():
        x = torch.ones(4)
        (result,) = assert_runs_like(program, compiled(program, x).run, x)
    assert result.is_inference()


def test_a_failure_half_way_leaves_no_mode_switched():
    job = make_job(train_step, *training_inputs())
    (update,) = (node for node in job.module.graph.nodes if node.target == "mul_")
    update.target = "no_such_method"
    with pytest.raises(Exception, match="no_such_method"):
        compile_graph(job, Settings())
    assert torch.is_grad_enabled()


def test_a_fake_kernel_with_wrong_strides_is_still_caught():
    @torch.library.custom_op("backend_tests::transposed", mutates_args=())
    def transposed(x: torch.Tensor) -> torch.Tensor:
        return x.t().contiguous().t()

    transposed.register_fake(torch.empty_like)
    x = torch.ones(2, 3)
    with pytest.warns(tracer.TracerWarning, match="stride"):
        assert tracer.trace(lambda x: transposed(x) + 1)(x).stride() == (1, 2)


def test_modes_and_options_reach_inductor():
    graph = compiled(
        lambda x: torch.rand_like(x), torch.ones(4), mode="reduce-overhead", options=(("fallback-random", False),)
    )
    assert not graph.has_eager_draws and "normalized_rand_cpu" in graph.code()


def test_kernels_are_built_with_a_single_compile_thread():
    run = compiled(lambda x: x + 0.125, torch.ones(2), options=(("compile_threads", 1),)).run
    assert_runs_like(lambda x: x + 0.125, run, torch.ones(2))
