"""Whole programs through `trace` and Inductor. Each runs on the CPU, and on a GPU where there is one."""

import contextlib

import pytest
import torch
from torch import nn

import tracer
from differential import compare_scenario
from examples.clippy import Clippy
from examples.gpt import Training
from tracer import events

needs_gpu = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no GPU")]
on_each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
in_each_mode = pytest.mark.parametrize(
    "device, mode",
    [
        ("cpu", "reduce-overhead"),
        *(pytest.param("cuda", mode, marks=needs_gpu) for mode in (None, "reduce-overhead", "max-autotune")),
    ],
)


def compare(scenario, graphs, tolerance=1e-4, **options):
    """Each of the scenario's calls runs as one graph, and it compiles just so many."""
    seen = []
    with events.listening(seen.append):
        capture = compare_scenario(scenario, tolerance, backend="inductor", fullgraph=True, **options)
    assert not capture.fallbacks
    assert sum(isinstance(event, events.Compiled) for event in seen) == graphs


def small_model(device):
    return nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 4)).to(device)


@contextlib.contextmanager
def no_waiting(device):
    """Makes it an error to wait for the GPU."""
    set_mode = torch.cuda.set_sync_debug_mode if device == "cuda" else lambda mode: None
    set_mode("error")
    try:
        yield
    finally:
        set_mode("default")


@in_each_mode
def test_inference_with_changing_sizes_keeps_every_result(device, mode):
    @torch.no_grad()
    def scenario(jit):
        model = jit(small_model(device))
        return [model(torch.randn(rows, 8, device=device)) for rows in (3, 3, 3, 3, 5, 9, 9, 9)]

    compare(scenario, graphs=1, mode=mode, dynamic=True)


@in_each_mode
def test_a_whole_training_step(device, mode):
    def scenario(jit):
        training = Training(small_model(device))
        for step in range(6):
            batch = torch.randn(5, 8, device=device), torch.randint(4, (5,), device=device)
            (jit(training.step) if step else training.step)(*batch)
        return training.model, training.optimizer, training.losses

    compare(scenario, graphs=2, mode=mode)


@in_each_mode
def test_gradients_accumulate_over_calls(device, mode):
    def scenario(jit):
        model = small_model(device)
        for _ in range(5):
            jit(model)(torch.randn(5, 8, device=device)).square().sum().backward()
        return model

    compare(scenario, graphs=1, mode=mode)


@in_each_mode
def test_an_optimizer_step(device, mode):
    def scenario(jit):
        model = small_model(device)
        step = jit(Clippy(model.parameters(), lr=0.01).step)
        for _ in range(5):
            for parameter in model.parameters():
                parameter.grad = torch.randn_like(parameter)
            step()
        return model

    compare(scenario, graphs=1, mode=mode)


@on_each_device
def test_a_fused_optimizer_skips_a_first_step_that_overflows(device):
    def scenario(jit):
        parameters = [nn.Parameter(torch.randn(size, device=device)) for size in (3, 4)]
        optimizer, scaler = torch.optim.AdamW(parameters, fused=True), torch.amp.GradScaler(device)
        scaler.scale(torch.ones((), device=device))
        for parameter in parameters:
            parameter.grad = torch.full_like(parameter, torch.inf)
        jit(lambda: (scaler.unscale_(optimizer), scaler.step(optimizer), scaler.update()))()
        return parameters, optimizer, scaler.get_scale()

    # The scaler tells optimizers apart by `id`, so the number of compilations depends on addresses.
    assert not compare_scenario(scenario, 1e-4, backend="inductor", fullgraph=True).fallbacks


@on_each_device
def test_a_selection_may_be_empty(device):
    def scenario(jit):
        x = torch.rand(40, 32, device=device)
        traced = jit(lambda x: x[x[:, 0] > 0].t().contiguous() + 1)
        return traced(x), traced(-x)

    compare(scenario, graphs=1)


@on_each_device
def test_changing_numbers_and_cpu_scalars_reach_the_device_without_a_wait(device):
    def program(x, scale, rate, count):
        return x * scale * rate + count

    traced, x = tracer.trace(program, fullgraph=True), torch.randn(4, device=device)
    for step in range(1, 6):
        numbers = torch.tensor(step / 3), 0.1 * step, step + 5
        with no_waiting(device) if step > 2 else contextlib.nullcontext():
            result = traced(x, *numbers)
        torch.testing.assert_close(result, program(x, *numbers))


@on_each_device
def test_autocast_in_both_precisions(device):
    def program(x):
        with torch.autocast(device, torch.bfloat16):
            inner = x @ x
        return inner, x @ x

    def scenario(jit):
        with torch.autocast(device, torch.float16):
            return jit(program)(torch.rand(8, 8, device=device))

    compare(scenario, graphs=1, tolerance=2e-2)


@on_each_device
def test_a_change_of_matmul_precision_is_noticed(device):
    def scenario(jit):
        x, results = torch.rand(8, 8, device=device), []
        for precision in ("high", "highest"):
            torch.set_float32_matmul_precision(precision)
            results.append(jit(torch.nn.functional.linear)(x, x))
        return results

    compare(scenario, graphs=2, tolerance=1e-2)


@on_each_device
def test_streams_and_synchronisation_keep_their_order(device):
    module = torch.get_device_module(device)

    def program(x):
        stream = module.Stream()
        x = x + 1
        stream.wait_stream(module.current_stream())
        with module.stream(stream):
            y = x * 2
        module.synchronize()
        return y - 1

    capture = compare_scenario(lambda jit: jit(program)(torch.randn(4, device=device)))
    assert capture.runs and not capture.fallbacks


@on_each_device
def test_a_stored_graph_serves_after_a_reset(device):
    model, x = small_model(device).requires_grad_(False), torch.randn(3, 8, device=device)
    for storage in ("stored", "loaded"):
        tracer.reset()
        seen = []
        with events.listening(seen.append):
            torch.testing.assert_close(tracer.trace(model, dynamic=True)(x), model(x))
        assert [event.segment.storage for event in seen if isinstance(event, events.Compiled)] == [storage]
