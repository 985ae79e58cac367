"""The switches of `torch.compile` steer the tracer, and `install` routes `torch.compile` to it."""

import pickle
import subprocess
import sys
import warnings

import pytest
import torch
from torch import nn
from torch.profiler import profile, record_function

import tracer
from differential import Capture, compare_scenario, probe

X = torch.arange(4.0)


def sine(x):
    return x.sin()


def with_break(x):
    return x + 1 if x.sum() > 0 else x


@pytest.fixture
def installed():
    tracer.install()
    yield
    tracer.uninstall()


def test_install_routes_every_way_of_compiling_and_uninstall_undoes_it():
    before, capture, layers = torch.compile, Capture(), [nn.Linear(4, 4) for _ in range(3)]
    tracer.install()
    tracer.install()
    imported_by_name = torch.compile
    functions = [torch.compile(sine, backend=capture), torch.compiler.compile(backend=capture)(sine)]
    whole = torch.compile(layers[0], backend=capture, dynamic=False)
    for layer in layers[1:]:
        layer.compile(backend=capture)
    tracer.uninstall()
    assert torch.compile is before and not tracer.is_traced(imported_by_name(sine, backend="eager"))
    assert all(map(tracer.is_traced, [*functions, whole, *layers[1:]])) and whole._orig_mod is layers[0]
    assert all(torch.equal(each(X), X.sin()) for each in functions)
    assert all(torch.equal(each(X), each.forward(X)) for each in layers[1:])
    assert (capture.compilations, capture.runs) == (2, 4)


def test_arguments_of_torch_compile(installed):
    assert torch.compile(sine, disable=True) is sine
    with pytest.warns(tracer.TracerWarning, match="ignores `guard_filter_fn`"):
        torch.compile(sine, options={"guard_filter_fn": print})
    with pytest.warns(tracer.TracerWarning, match="ignores `backend='onnxrt'`"):
        torch.compile(sine, backend="onnxrt")
    with pytest.raises(TypeError, match="nonsense"):
        torch.compile(sine, nonsense=1)


def test_compiling_inside_traced_code(installed):
    traced = tracer.trace(lambda x: torch.compile(sine, backend="eager")(x + 1) * 2, backend="eager")
    assert all(torch.equal(traced(X), (X + 1).sin() * 2) for _ in range(3))


def test_name_and_recompile_limit():
    traced = tracer.trace(sine, backend="eager", name="wave", recompile_limit=1)
    with tracer.record() as report, pytest.warns(tracer.TracerWarning, match="`wave` runs as plain Python"):
        assert torch.equal(traced(X), X.sin()) and torch.equal(traced(X.double()), X.double().sin())
    assert [each.reason for each in report.fallbacks] == ["recompile-limit"]


def test_run_routes_a_script_and_keeps_its_status(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        "import sys, torch, tracer\n"
        "print(tracer.is_traced(torch.compile(abs)), sys.argv[1:], 'torch._dynamo' in sys.modules)\nsys.exit(3)"
    )
    done = subprocess.run([sys.executable, "-m", "tracer", "run", script, "--json"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (3, "True ['--json'] False\n", "")


@pytest.mark.parametrize("variable", ["TRACER_DISABLE", "TORCH_COMPILE_DISABLE", "TORCHDYNAMO_DISABLE"])
def test_variables_switch_it_off(monkeypatch, variable):
    capture = Capture()
    earlier = tracer.trace(sine, backend=capture)
    monkeypatch.setenv(variable, "1")
    assert tracer.trace(sine) is sine
    with tracer.record() as report:
        assert torch.equal(earlier(X), X.sin())
    assert not capture.graphs and variable in report.fallbacks[0].what


def test_stances():
    capture = Capture()
    traced = tracer.trace(sine, backend=capture)
    with torch.compiler.set_stance("eager_then_compile"):
        assert [(traced(X), capture.runs)[1] for _ in range(2)] == [0, 1]
    with torch.compiler.set_stance("force_eager"):
        assert torch.equal(traced(X), X.sin()) and capture.runs == 1
    with torch.compiler.set_stance("eager_on_recompile"):
        assert torch.equal(traced(X), X.sin()) and torch.equal(traced(X[:2]), X[:2].sin()) and capture.runs == 2
    with torch.compiler.set_stance("fail_on_recompile"):
        traced(X)
        with pytest.raises(RuntimeError, match=r"fail_on_recompile.*float32 -> .*float64"):
            traced(X.double())
    traced(X.double())
    assert (capture.compilations, capture.runs) == (2, 4)


def test_error_on_graph_break():
    strict = torch._dynamo.error_on_graph_break

    def inside(x, is_strict):
        with strict(is_strict):
            return with_break(probe(x))

    def after(x):
        with strict(True):
            x = x.sin()
        return with_break(x)

    traced, lenient = tracer.trace(with_break, backend="eager"), strict(False)(with_break)
    traced(X)
    for call in (
        lambda: strict(True)(traced)(X),
        lambda: tracer.trace(inside, backend="eager")(X, True),
        lambda: tracer.trace(strict(True)(with_break), backend="eager")(X),
    ):
        with pytest.raises(tracer.GraphBreakError, match="tensor-branch"):
            call()
        assert not torch._dynamo.utils._get_error_on_graph_break()
    for program in (strict(True)(lambda x: inside(x, False)), strict(True)(lambda x: lenient(x)), after):
        assert compare_scenario(lambda jit, f=program: jit(f)(X)).breaks == ["tensor-branch"]


def test_the_range_of_a_dynamic_size():
    def marked(rows):
        torch._dynamo.mark_dynamic(x := torch.ones(rows), 0, min=3, max=8)
        return x

    traced = tracer.trace(sine, backend=(capture := Capture()))
    assert [len(traced(marked(rows))) for rows in (3, 8, 5)] == [3, 8, 5] and capture.compilations == 1
    with pytest.raises(tracer.TracerError, match="size 0 of `x` is 9, but is marked with min=3, max=8"):
        traced(marked(9))


@pytest.mark.parametrize("sizes", [(5, 1, 0, 7), (1, 0, 4)])
def test_an_unbacked_size_takes_zero_and_one(sizes):
    def scenario(jit):
        layer, results = nn.Linear(3, 2).requires_grad_(False), []
        traced = jit(lambda x: (layer(x * 2).relu().sum(0), x.cos()))
        for rows in sizes:
            torch._dynamo.decorators.mark_unbacked(x := torch.randn(rows, 3), 0)
            results.append(traced(x))
        return results

    capture = compare_scenario(scenario, backend="inductor")
    assert capture.is_whole and not capture.recompiles


def test_marking_a_step_is_no_break():
    def program(x):
        torch.compiler.cudagraph_mark_step_begin()
        return x.sin()

    assert compare_scenario(lambda jit: jit(program)(X)).is_whole


def test_a_registered_backend(monkeypatch):
    capture = Capture()
    monkeypatch.setitem(torch._dynamo.backends.registry._COMPILER_FNS, "mine", capture)
    assert torch.equal(tracer.trace(sine, backend="mine")(X), X.sin()) and capture.runs == 1


def test_an_assumed_constant_runs_once():
    calls = []

    @torch.compiler.assume_constant_result
    def scale(x, *, factor):
        calls.append(factor)
        return len(calls) * factor

    traced = tracer.trace(lambda x: x * scale(x, factor=3), backend=(capture := Capture()), fullgraph=True)
    assert all(torch.equal(traced(x), x * 3) for x in (X, X + 1, X))
    assert (calls, capture.compilations) == ([3], 1)


def test_fullgraph_is_enforced_while_lines_are_watched():
    program = """if True:
        import sys, torch, tracer
        seen = []
        def watch(frame, event, arg):
            seen.append(frame.f_code.co_name)
        def good(x):
            return x.sin()
        bad = tracer.trace(lambda x: x if x.sum() > 0 else -x, fullgraph=True)
        sys.settrace(watch)
        tracer.trace(good, fullgraph=True)(torch.ones(2))
        assert "good" in seen and sys.gettrace() is watch
        bad(torch.ones(2))
    """
    assert "GraphBreakError" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr


def test_a_debugger_gets_the_real_frame(monkeypatch):
    seen = []

    def hook():
        frame = sys._getframe(1)
        seen.append((frame.f_code, sorted(frame.f_locals)))

    def program(x, stops):
        y = x.sin()
        if stops:
            breakpoint()
        return y * 2

    monkeypatch.setattr(sys, "breakpointhook", hook)
    capture = compare_scenario(lambda jit: [jit(program)(X, stops) for stops in (False, True)])
    assert (capture.runs, capture.fallbacks) == (1, ["debugger"])
    assert seen == [(program.__code__, ["stops", "x", "y"])] * 3


def test_a_profiler_shows_the_region_and_the_users_ranges():
    def program(x):
        with record_function("waves"):
            x = x.sin()
        return x.cos()

    traced = tracer.trace(program, backend="eager", name="step")
    with tracer.record() as report:
        traced(X)
    with warnings.catch_warnings(action="ignore"), profile() as profiler:
        result = traced(X)
    assert torch.equal(result, X.sin().cos())
    parents = {each.name: each.cpu_parent and each.cpu_parent.name for each in profiler.events()}
    assert not report.breaks and (parents["waves"], parents["aten::cos"]) == ("traced: step", "traced: step")
    assert any(each.name == "aten::sin" and each.cpu_parent.name == "waves" for each in profiler.events())


class Learner(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = nn.Linear(4, 1)

    def training_step(self, batch, index):
        return self._loss(batch["x"]) + index

    def _loss(self, x):
        return probe(self.net(x)).square().sum()

    def configure(self):
        return self, torch.optim.SGD(self.net.parameters(), 0.1)


def test_a_method_that_drives_a_submodule_runs_traced():
    def scenario(jit):
        learner = jit(Learner())
        itself, optimizer = learner.configure()
        learner.training_step({"x": X}, 1).backward()
        optimizer.step()
        return itself is learner, learner.net

    assert compare_scenario(scenario).is_whole


def test_original_and_is_traced():
    learner = Learner()
    for target in (sine, learner, learner.training_step):
        traced = tracer.trace(target)
        assert tracer.is_traced(traced) and not tracer.is_traced(target)
        assert tracer.original(traced) == tracer.original(target) == target
    assert tracer.is_traced(pickle.loads(pickle.dumps(tracer.trace(learner))))
