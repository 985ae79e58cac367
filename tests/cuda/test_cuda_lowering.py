"""Captured graphs, compiled for an H100 that isn't there: `make test-cuda-lowering`.

The tracer runs on CPU tensors, and each graph is handed to the Inductor backend as if its tensors were on the GPU.
"""

import re
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import tracer
from differential import compare_scenario
from examples.clippy import Clippy, recommender_parameters
from examples.gpt import GPT, Training

if not torch.backends.cuda.is_built():
    pytest.skip("needs the CUDA build of torch: run `make test-cuda-lowering`", allow_module_level=True)

from simulated_gpu import SimulatedGpu


@pytest.fixture
def gpu():
    # Choosing another attention kernel takes a real device.
    with SimulatedGpu().installed() as gpu, sdpa_kernel(SDPBackend.MATH):
        yield gpu


def compare(gpu, scenario, **options):
    """Gives the last graph's code, without its kernels and comments."""
    capture = compare_scenario(scenario, tolerance=1e-4, backend="inductor", fullgraph=True, **options)
    assert not capture.fallbacks
    assert gpu.cubins and all(".target sm_90" in kernel.asm["ptx"] and kernel.asm["cubin"] for kernel in gpu.cubins)
    return re.sub(r"(?s)'''.*?'''|#[^\n]*|def get_args.*", "", gpu.sources[-1])


def launches(code):
    """Triton kernels, torch's operators and transfers."""
    return len(re.findall(r"\.run\(|= torch\.ops\.\S+\(|extern_kernels\.|\.copy_\(", code))


def stepping(make_optimizer, shapes, schedule):
    def scenario(jit):
        parameters = [nn.Parameter(torch.randn(shape)) for shape in shapes]
        optimizer = make_optimizer(parameters)
        for step in range(3):
            for parameter in parameters:
                parameter.grad = torch.randn_like(parameter)
            (jit(optimizer.step) if step else optimizer.step)()
            optimizer.param_groups[0]["lr"] *= schedule
        return parameters, optimizer

    return scenario


def test_the_clippy_step_takes_a_few_launches_for_79_tensors(gpu):
    # The interpreter takes a block at a time, so the tensors are made smaller.
    shapes = [[-(-size // 64) for size in parameter.shape] for parameter in recommender_parameters("meta")]
    code = compare(gpu, stepping(lambda parameters: Clippy(parameters, lr=0.01), shapes, schedule=0.9))
    assert len(shapes) == 79 and launches(code) <= 12
    assert ".item()" not in code and ".copy_(" not in code


def test_adamw_sends_its_changing_numbers_in_two_transfers(gpu):
    shapes = [(3 + index, 5) for index in range(24)]
    code = compare(gpu, stepping(lambda parameters: torch.optim.AdamW(parameters, foreach=True), shapes, schedule=0.9))
    assert len(gpu.sources) == 2 and launches(code) <= 6 and code.count(".copy_(") == 2
    assert not waits_for_gpu(code)


def test_no_item_of_a_foreach_kernel_reads_what_another_writes(gpu):
    def program(x, skipped):
        counts = [x[0].clone(), x[1].clone()]
        shared = skipped + 1
        torch._foreach_sub_(counts, [shared, shared])
        return counts, shared

    compare(gpu, lambda jit: jit(program)(torch.randn(2), torch.randn(())))


def waits_for_gpu(code):
    copies_back = re.search(r"\.copy_\(.*, False\)", code)
    return copies_back or any(
        f"{name} = empty_strided_cpu" not in code for name in re.findall(r"(\w+)\.item\(\)", code)
    )


def test_a_transformer_forward_with_symbolic_sizes(gpu):
    @torch.no_grad()
    def scenario(jit):
        model = jit(GPT(vocabulary=20, width=16, depth=1))
        return [model(torch.randint(20, shape)) for shape in ((2, 7), (3, 5))]

    code = compare(gpu, scenario, dynamic=True)
    assert len(gpu.sources) == 1 and launches(code) <= 20


def test_a_training_step_is_ready_for_cuda_graphs(gpu):
    def scenario(jit):
        training = Training(GPT(vocabulary=20, width=16, depth=1))
        training.optimizer.param_groups[0]["foreach"] = True  # As it is by default on a GPU.
        for step in range(2):
            (jit(training.step) if step else training.step)(torch.randint(20, (2, 8)), torch.randint(20, (2, 8)))
        return training.model, training.losses

    recorded = []

    def cudagraphify(function, static_input_idxs, **options):
        recorded.append((static_input_idxs, options["mutated_input_idxs"]))
        return function

    with mock.patch("torch._inductor.compile_fx.cudagraphify", cudagraphify):
        code = compare(gpu, scenario, mode="reduce-overhead")
    assert launches(code) <= 60 and not waits_for_gpu(code)
    ((static, written),) = recorded
    parameters = 15
    assert len(written) == 3 * parameters and set(written) <= set(static)


def test_a_report_leads_from_a_node_to_its_triton_kernel(gpu):
    with tracer.record() as report:
        compare(gpu, lambda jit: jit(lambda x: (x @ x).sin().sum(0))(torch.randn(8, 8)))
    listing = report.graphs[0].listing()
    assert [(each.language, each.nodes) for each in listing.kernels] == [
        ("library", ["matmul"]),
        ("Triton", ["sin", "sum_1"]),
    ]
    assert "@triton.jit" in listing.backend_code.split("\n")[listing.kernels[1].line - 1 : listing.kernels[1].end_line]
