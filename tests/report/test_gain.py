"""Calls take turns with plain Python, and the figures agree with what the programs measure themselves."""

import functools
import random
import time

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import tracer
from tracer.events import Called, GeneratedCode, Returned, SourceSpan, Timed
from tracer.report import kernels, summary
from tracer.report.timings import Median

X = torch.ones(4)
PAUSE = 0.01
eager = functools.partial(tracer.trace, backend="eager")


def slowed(module, inputs):
    return lambda *inputs: (time.sleep(PAUSE), module(*inputs))[1]


def timed(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def test_results_and_effects_are_those_of_plain_python():
    def program(x, seen):
        seen.append(x.add_(torch.rand(4)).sum().item())

    def run(function):
        torch.manual_seed(0)
        x, seen = X.clone(), []
        for _ in range(150):
            function(x, seen)
        return seen

    with tracer.record(measure_gain=True) as report:
        actual = run(eager(program))
    (function,) = report.functions
    assert actual == run(program) and (function.calls, function.eager_calls) == (150, 50)
    assert report.graphs[0].runs == 100 and "1 graph a call" in str(report)


def test_without_the_option_every_call_is_traced():
    with tracer.record() as report:
        list(map(eager(torch.nn.Tanh()), [X] * 6))
    (function,) = report.functions
    assert (function.eager_calls, function.settled.samples, function.settled.eager_seconds) == (0, 5, None)


def test_a_slower_function_never_pays():
    function = tracer.trace(lambda x: x + 1, backend=slowed)
    with tracer.record(measure_gain=True) as report:
        first, *later = [timed(function, X) for _ in range(12)]
    settled = report.functions[0].settled
    assert settled.eager_seconds < PAUSE < settled.seconds <= max(later) and report.functions[0].wait_seconds < first
    assert "is slower" in str(report) and "Pays after never" in " ".join(str(report).split())


def test_no_recompilation_hides_in_an_eager_turn():
    names = ["sin", "sin", "cos", "sin", "tan", "sin", "sin", "exp", "cos", "cos", "abs"]
    function = eager(lambda x, name: getattr(x, name)())
    with tracer.record(measure_gain=True) as report:
        for name in names:
            function(X, name)
    assert len(report.recompiles) == 4 and report.functions[0].eager_calls > 0


def test_no_recompilation_for_a_new_size_hides_after_a_break():
    @eager
    def function(batch):
        tracer.graph_break()
        return batch[0].sin()

    def causes(measure_gain):
        tracer.reset()
        with tracer.record(measure_gain=measure_gain) as report:
            for length in (4, 4, 9, 6, 7, 8, 5):
                function([torch.ones(length)])
        return [recompile.cause for recompile in report.recompiles], report.functions[0].eager_calls

    (plain, _), (measured, eager_calls) = causes(False), causes(True)
    assert plain == measured and len(plain) == 1 and eager_calls > 0


def test_an_eager_turn_is_eager_throughout():
    inner = eager(lambda x: x.sin())
    outer = eager(lambda x: inner(x).cos())
    with tracer.record(measure_gain=True) as report:
        list(map(outer, [X] * 6))
    assert len(report.graphs) == len(report.functions) == 1 and report.functions[0].eager_calls == 2


class SlowBackward(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, gradient: (time.sleep(PAUSE), gradient)[1])


class Result:
    def __init__(self, loss):
        self.loss, self.itself = loss, self


def test_the_backward_pass_of_what_came_before_a_call_is_not_its_time():
    weight, function = torch.ones(4, requires_grad=True), eager(lambda x: x.square().sum())
    with tracer.record(measure_gain=True) as report:
        seconds = [timed(lambda: function(SlowBackward.apply(weight)).backward()) for _ in range(8)]
    settled = report.functions[0].settled
    assert settled.has_backward and settled.seconds < max(seconds[1:]) - PAUSE


def test_generators_and_calls_that_raise_have_no_settled_time():
    @eager
    def halves(x):
        yield x / 2
        yield x / 4

    with tracer.record(measure_gain=True) as report:
        for _ in range(6):
            list(halves(X))
            with pytest.raises(ZeroDivisionError):
                eager(lambda x: 1 // 0)(X)
    assert [each.settled for each in report.functions] == [None, None] and not report.recompiles


@pytest.mark.parametrize("sizes, verdict", [((1, 9, 5), "2.0 times as fast"), (range(1, 99), "no clear gain")])
def test_calls_are_compared_by_size_and_a_wide_spread_gives_no_verdict(sizes, verdict):
    called, report, generator = Called("step", SourceSpan("step.py", "step", 1)), tracer.Report(), random.Random(1)
    for turn in range(12 if len(sizes) > 3 else 40):
        size, is_eager = generator.choice(sizes), turn % 2 == 1
        seconds = size * (2 if is_eager and len(sizes) == 3 else 1)
        for event in (called, Returned(called, None, 0, is_eager), Timed(called, None, ((size,),), seconds, is_eager)):
            report.add(event)
    assert verdict in summary.verdict(report).gains[0].headline


def test_a_backward_pass_outside_the_function_is_part_of_its_time():
    weight, function = torch.ones(4, requires_grad=True), eager(lambda x: Result(SlowBackward.apply(x).square().sum()))
    with tracer.record(measure_gain=True) as report:
        seconds = [timed(lambda: function(weight).loss.backward()) for _ in range(8)]
    settled = report.functions[0].settled
    assert settled.has_backward and PAUSE < min(settled.seconds, settled.eager_seconds) < max(seconds[1:])
    assert weight.grad.tolist() == [16.0] * 4


def test_a_checkpoint_runs_the_same_code_both_times():
    weight, function = torch.ones(4, requires_grad=True), tracer.trace(lambda x: x.sin().cos(), backend="aot_eager")
    with tracer.record(measure_gain=True) as report:
        for _ in range(6):
            checkpoint(function, weight, use_reentrant=False).sum().backward()
    assert (report.functions[0].calls, report.functions[0].eager_calls) == (12, 0)


def test_the_stages_share_out_the_whole_time_and_count_none_twice():
    inner = tracer.trace(lambda x: x + 1, backend=slowed)

    @tracer.disable
    def native(x):
        time.sleep(PAUSE)
        return inner(x)

    function = tracer.trace(lambda x: native(x * 2) * 3, backend=slowed)
    function(X)
    with tracer.record() as report:
        outside = sum(timed(function, X) for _ in range(3))
    stages = {stage.name: stage.seconds for stage in summary.verdict(report).totals["Running, in all"]}
    assert stages["graphs"] > 9 * PAUSE and stages["native"] > 3 * PAUSE and sum(stages.values()) < outside


def test_a_median_leaves_out_the_first_time_and_keeps_few():
    times = Median()
    values = [(times.add(seconds), times.value)[1] for seconds in (9, 1, 3, 50, *[2] * 1000)]
    assert values[:4] == [9, 1, 2, 3] and values[-1] == 2 and len(times._sorted) < 200


def test_a_triton_kernel_is_found_with_the_nodes_of_each_repeat():
    text = """
triton_poi_fused_sin_0 = async_compile.triton('triton_poi_fused_sin_0', '''
def triton_poi_fused_sin_0(in_ptr0): ...
''', device_str='cuda')
def call(args):
    # Kernel triton_poi_fused_sin_0 computes the nodes [1]
    stream0 = get_raw_stream(0)
    triton_poi_fused_sin_0.run(arg0_1, stream=stream0)
"""
    modules = [GeneratedCode("def run(): ..."), GeneratedCode(text, (("x", "sin"), ("y", "sin_1")))]
    code, (kernel,) = kernels.joined(modules, kernels.KernelTimes())
    assert (kernel.language, kernel.nodes, kernel.calls, kernel.seconds) == ("Triton", ["sin", "sin_1"], 2, None)
    assert code.split("\n")[kernel.line - 1 : kernel.end_line] == ["def triton_poi_fused_sin_0(in_ptr0): ..."]


def test_the_kernels_of_a_later_backward_pass_lead_to_the_forwards_nodes():
    weight, function = torch.ones(8, 8, requires_grad=True), tracer.trace(lambda x: (x @ x).tanh().exp())
    with tracer.record(measure_gain=True) as report:
        outside = timed(lambda: function(weight).sum().backward())
    found = report.graphs[0].listing().kernels
    assert [kernel.nodes for kernel in found if kernel.language == "C++"][:2] == [["tanh", "exp"]] * 2
    assert [kernel.nodes for kernel in found if kernel.name == "mm"] == [["matmul"]] * 2
    assert all(kernel.seconds for kernel in found) and sum(kernel.seconds for kernel in found) < outside


@pytest.mark.parametrize("count", [1, 2])
def test_too_few_calls_give_no_gain(count):
    with tracer.record(measure_gain=True) as report:
        list(map(eager(torch.nn.Tanh()), [X] * count))
    assert not any(gain.headline for gain in summary.verdict(report).gains)
