"""The check that each new graph from Inductor gets. A pass of the user's plays the fault that nobody has found yet."""

import linecache
import warnings

import pytest
import torch
import torch.nn.functional as F

import tracer
from differential import assert_same, compare_scenario
from tracer.backends.verify import first_run
from tracer.backends.workarounds.table import WORKAROUNDS, Stage, Workaround

aten = torch.ops.aten


@pytest.fixture
def sabotage(monkeypatch):
    """Makes Inductor compile one operator as another. The graph can still be stored."""

    def install(right, wrong):
        def swap(graph):
            for node in graph.find_nodes(op="call_function", target=right):
                node.target = wrong

        swap.__name__ = f"{right} as {wrong}"
        monkeypatch.setitem(WORKAROUNDS, "swap", Workaround(Stage.BEFORE_LOWERING, swap, "2", None, None, False))

    return install


def checks_of(scenario, **options):
    """Compares with plain Python. Gives the verdict on each graph, and our warnings."""
    with tracer.record() as report, warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always", tracer.TracerWarning)
        capture = compare_scenario(scenario, backend="inductor", **options)
    assert capture.runs and not capture.breaks, capture
    return [graph.check for graph in report.graphs], [each for each in given if each.category is tracer.TracerWarning]


def update(x, total):
    hidden = F.dropout(x * 2, 0.5)
    bent = hidden.sin()
    total.add_(bent.sum(0))
    return hidden.exp()


def updating(jit):
    total = torch.zeros(3)
    return [jit(update)(torch.randn(4, 3), total) for _ in range(2)], total, torch.rand(())


def test_a_right_graph_passes_and_has_each_effect_once():
    assert checks_of(updating) == (["passed"], [])


@pytest.mark.parametrize(
    "right, what, line",
    [(aten.exp.default, "result 0", "hidden.exp()"), (aten.sin.default, "the input `total`", "hidden.sin()")],
)
def test_a_wrong_graph_gives_eagers_results_and_one_warning_at_its_line(sabotage, right, what, line):
    sabotage(right, aten.neg.default)
    (verdict,), (warning,) = checks_of(updating)
    assert verdict.startswith("failed") and what in verdict and what in str(warning.message)
    assert line in linecache.getline(warning.filename, warning.lineno)


def test_a_wrong_backward_is_found_before_any_gradient_is_asked_for(sabotage):
    def scenario(jit):
        x, seen = torch.randn(3, requires_grad=True), []
        x.register_hook(seen.append)
        jit(lambda x: x.sin() * 2)(x).sum().backward()
        return x, len(seen)

    sabotage(aten.cos.default, aten.neg.default)
    (verdict,), _ = checks_of(scenario)
    assert "the gradient of `x`" in verdict


@pytest.mark.parametrize("is_wrong", [False, True])
def test_the_verdict_is_stored_with_the_graph(sabotage, monkeypatch, is_wrong):
    if is_wrong:
        sabotage(aten.exp.default, aten.neg.default)
    verdicts, _ = checks_of(updating)
    tracer.reset()
    monkeypatch.setattr(first_run, "Comparison", None)
    assert checks_of(updating) == (verdicts, [])


ROUNDING = {
    "cancellation": lambda x: (x * 300 + 1e6) - 1e6 - x * 300,
    "a long sum": lambda x: (x.repeat(50) * 1000 + 0.1).sum() - x.sum() * 50000,
    "a jump": lambda x: ((x.exp().log() - x) * 1e7).floor(),
    "an order": lambda x: (x.tanh().atanh() - x).argsort(),
    "half precision": lambda x: x.bfloat16().softmax(0).cumsum(0).log(),
    "unwritten memory": lambda x: torch.empty_like(x) + 1,
}


@pytest.mark.parametrize("name", ROUNDING)
def test_rounding_never_trips_it(name):
    with tracer.record() as report:
        tracer.trace(ROUNDING[name])(torch.randn(500, generator=torch.Generator().manual_seed(0)))
    assert [graph.check for graph in report.graphs] == ["passed"]


def test_inductors_own_random_numbers_do_not_trip_it():
    with tracer.record() as report:
        tracer.trace(update, options={"fallback_random": False})(torch.randn(4, 3), torch.zeros(3))
    assert [graph.check for graph in report.graphs] == ["passed"]


calls = []


@torch.library.custom_op("first_run::numbered", mutates_args=())
def numbered(x: torch.Tensor) -> torch.Tensor:
    calls.append(x.tolist())
    return x + len(calls)


numbered.register_fake(torch.empty_like)


@pytest.mark.parametrize("is_wrong", [False, True])
def test_a_custom_operator_runs_once_for_each_call(sabotage, is_wrong):
    def scenario(jit):
        calls.clear()
        traced = jit(lambda x: numbered(x + 1).exp())
        return traced(torch.ones(2)), traced(torch.zeros(2)), list(calls)

    if is_wrong:
        sabotage(aten.exp.default, aten.neg.default)
    assert len(checks_of(scenario)[1]) == is_wrong


@pytest.mark.parametrize("tags", [(), (torch.Tag.nondeterministic_seeded,)], ids=["untagged", "tagged"])
def test_a_custom_operator_that_draws_gets_eagers_numbers(tags):
    @torch.library.custom_op(f"first_run::noisy{len(tags)}", mutates_args=(), tags=tags)
    def noisy(x: torch.Tensor) -> torch.Tensor:
        return x + torch.rand_like(x)

    def scenario(jit):
        traced = jit(lambda x, rows: F.dropout(noisy(x), 0.5)[rows])
        results = [traced(torch.ones(9), torch.arange(9)) for _ in range(2)]
        with pytest.raises(IndexError):
            traced(torch.ones(9), torch.arange(9) + 1)
        return results, torch.rand(())

    noisy.register_fake(torch.empty_like)
    assert not checks_of(scenario)[1]


@pytest.mark.filterwarnings("error:Error detected")
def test_anomaly_detection_does_not_see_the_checks_backward():
    with torch.autograd.set_detect_anomaly(True):
        checks = checks_of(lambda jit: jit(lambda x: x.sqrt() + 1)(-torch.ones(2, requires_grad=True)))
    assert checks == (["passed"], [])


def test_a_graph_whose_first_call_fails_is_checked_at_its_next(sabotage):
    def scenario(jit):
        traced = jit(lambda x, rows: x[rows].exp())
        with pytest.raises(IndexError):
            traced(torch.ones(2), torch.tensor([5]))
        return traced(torch.ones(2), torch.tensor([1]))

    sabotage(aten.exp.default, aten.neg.default)
    assert len(checks_of(scenario)[1]) == 1


def test_a_check_that_would_take_too_much_memory_is_skipped_and_says_so(monkeypatch):
    monkeypatch.setattr("tracer.backends.verify.memory._in_use", lambda tensors: 0)
    large = torch.zeros(1 << 24)
    with tracer.record() as report:
        tracer.trace(lambda x: x.add_(1))(large)
    assert report.graphs[0].check.startswith("skipped: it needs about")
    assert_same(large, torch.ones(1 << 24))
